"""Heads that can learn the one-step Aim env, whose best action is -0.5 at every start."""

import numpy as np
import torch
from torch import nn

from tests.toys.policies import Flow, Tokens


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


class LopsidedTokens(LearnsTokens):
    """One token is far likelier than the rest, so the gradient of its log-prob is skewed."""

    def __init__(self):
        self.logits = nn.Parameter(torch.tensor([[2.5, 0.0, -0.5, -1.0, -2.0]] * 2))

    def to_actions(self, context, tokens):
        actions, decoded = super().to_actions(context, tokens)
        return actions[:, :1], decoded


class SharpTokens(LopsidedTokens):
    """It is so sure of itself that a group holds the same episode several times."""

    def __init__(self):
        self.logits = nn.Parameter(torch.tensor([[3.0, 0.0, -30.0, -30.0, -30.0]] * 2))


class LopsidedFlow(LearnsFlow):
    def to_actions(self, context, x):
        return (8 * x).exp().clamp(max=20)


class LopsidedPlain:
    def act(self, observations, rngs):
        return np.stack([rng.exponential(size=(1, 2)) ** 2 for rng in rngs]).clip(max=20)


class FlowWithoutAGradient(LearnsFlow):
    def velocity(self, context, x, t):
        return super().velocity(context, x, t).detach().numpy()


class LearnsElsewhere(LearnsTokens):
    """Its parameters decide only the second token, which moves the arm by next to nothing."""

    def next_logits(self, context, tokens):
        return super().next_logits(context, tokens) * tokens.shape[1]

    def to_actions(self, context, tokens):
        actions, decoded = super().to_actions(context, tokens[:, [0, 0]])
        return actions + 1e-6 * (tokens[:, 1:, None] == 2), decoded


class LearnsItsSpread(LearnsFlow):
    """Its actions are clamped, so a mean that is thrown far out leaves no spread."""

    def to_actions(self, context, x):
        return x.clamp(-1, 1)


class RareTokens(LopsidedTokens):
    """As in a language model's vocabulary, most tokens are too rare ever to be sampled."""

    speeds = torch.linspace(-1, 1, 300)

    def __init__(self):
        self.logits = nn.Parameter(
            4 * torch.randn(2, 300, generator=torch.Generator().manual_seed(0))
        )


class SmoothFlow(LearnsFlow):
    """Its eight ticks share most of their noise, as those of a real chunk do."""

    noise_shape = (8, 2)

    def __init__(self):
        self.mean = nn.Parameter(torch.zeros(self.noise_shape))

    def encode(self, observations):
        return self.mean

    def velocity(self, context, x, t):
        covariance = 0.3 * torch.ones(8, 8) + 0.05 * torch.eye(8)
        gain = t * torch.eye(8) - (1 - t) * covariance
        spread = t**2 * torch.eye(8) + (1 - t) ** 2 * covariance
        return gain @ spread.inverse() @ (x - (1 - t) * context) - context
