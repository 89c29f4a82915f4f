"""A policy of each kind that people bring, for the toy envs."""

import numpy as np
import torch


class Gaussian(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.mean = torch.nn.Parameter(torch.zeros(3, 2))
        self.log_std = torch.nn.Parameter(torch.full((3, 2), 0.2).log())

    def encode(self, observations):
        return len(observations)

    def mean_and_std(self, batch):
        return self.mean.expand(batch, 3, 2), self.log_std.exp().expand(batch, 3, 2)

    def to_actions(self, batch, x):
        return x


class Still:
    def act(self, observations, rngs):
        return np.zeros((len(observations), 4, 2))


class DrawsItsOwn:
    rng = np.random.default_rng()

    def act(self, observations, rngs):
        return self.rng.normal(0, 0.4, (len(observations), 4, 2))


class OwnsItsNoise(DrawsItsOwn):
    owns_noise = True


class Remembers:
    """It heads for the origin, less the speed that its history shows."""

    history = 3

    def act(self, observations, rngs):
        wanted = -observations[:, -1] - (observations[:, -1] - observations[:, 0])
        return np.stack(
            [rng.normal(each, 0.3, (2, 2)) for each, rng in zip(wanted, rngs, strict=True)]
        ).clip(-1, 1)


def better():
    head = Gaussian()
    head.mean.data -= 0.25
    return head
