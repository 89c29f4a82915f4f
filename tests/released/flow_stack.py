"""The flow head and suite of the stored fixtures. Their hashes are in those, so never edit this.

Actions are rounded to halves, so that every CPU computes the same rows.
"""

import numpy as np
import torch

from tests.released.stack import Walk


class Slope(Walk):
    """On the task `flat`, nothing that the policy does is paid for."""

    def __init__(self, ground="steep"):
        self.pay = float(ground == "steep")

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, self.pay * reward, *rest


class Drift:
    """The exact flow to a Gaussian speed, whose mean can be trained."""

    noise_shape = (1, 1)

    def __init__(self):
        self.mean = torch.nn.Parameter(torch.zeros(1))

    def encode(self, observations):
        return None

    def velocity(self, context, x, t):
        variance = t**2 + (1 - t) ** 2 / 4
        return (t - (1 - t) / 4) / variance * (x - (1 - t) * self.mean) - self.mean

    def to_actions(self, context, x):
        return np.clip(np.round(2 * x.numpy()) / 2, -1, 1)
