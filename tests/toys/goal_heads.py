"""Policies for the cart of goal_envs.py."""

import numpy as np
import torch
from torch import nn


class Pusher(nn.Module):
    """It ends near `push`, and learns only that. Its last place has a std of about 0.7 `std`."""

    def __init__(self, push, std=0.5, feedback=0.05, learns_std=False):
        super().__init__()
        self.push, self.feedback = nn.Parameter(torch.tensor([push])), feedback
        self.log_std = nn.Parameter(torch.tensor([std]).log(), requires_grad=learns_std)
        self.eval()

    def encode(self, observations):
        return torch.as_tensor(observations)

    def mean_and_std(self, place):
        mean = (self.push - self.feedback * place)[:, None]
        return mean, self.log_std.exp().expand_as(mean)

    def to_actions(self, place, x):
        return x


def centred():
    return Pusher(0.0)


def shaky():
    return Pusher(0.0, std=1.0, learns_std=True)


def nearly():
    return Pusher(0.3)


def off():
    return Pusher(0.6)


def far_off():
    return Pusher(2.5)


def blind():
    return Pusher(0.0, feedback=0.0)


class NeverNegative:
    def act(self, observations, rngs):
        return np.stack([[[rng.uniform(-0.9, 0.9), rng.uniform(0, 0.9)]] for rng in rngs])


def large():
    head = blind()
    head.backbone = nn.Parameter(torch.zeros(5_000_001), requires_grad=False)
    return head
