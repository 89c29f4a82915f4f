"""Heads that can learn the one-step Aim env, whose best action is -0.5 at every start."""

import torch
from torch import nn

from tests.toy_policies import Flow, Tokens


class LearnsTokens(Tokens):
    def __init__(self):
        self.logits = nn.Parameter(torch.zeros(2, 5))

    def next_logits(self, context, tokens):
        return self.logits[tokens.shape[1]].expand(len(tokens), -1)

    def to_tokens(self, observations, actions):
        return (actions[:, -1, :, None] - self.speeds).abs().argmin(dim=-1)


class LearnsFlow(Flow):
    noise_shape = (1, 2)
    data_std = 0.1

    def __init__(self):
        self.mean = nn.Linear(1, 2)
        for parameter in self.mean.parameters():
            nn.init.zeros_(parameter)

    def encode(self, observations):
        return self.mean(torch.zeros(len(observations), 1))[:, None]


class ReadsTokens(Tokens):
    to_tokens = LearnsTokens.to_tokens
