"""A flow head for slide_env.py.

grpo-probe run --policy examples/flow_head.py:make_policy --env examples/slide_env.py:make_env \
    --effect 0.1
"""

import torch
from torch import nn


class GaussianFlow(nn.Module):
    """The exact flow from noise to a Gaussian chunk. Yours would call a network in `velocity`."""

    noise_shape = (5, 2)  # five ticks of two forces
    std = 0.3

    def __init__(self):
        super().__init__()
        self.gains = nn.Parameter(torch.tensor([0.6, 0.8]))  # what a training would change

    def encode(self, observations):
        """Whatever every step shares: here, the mean chunk, (batch, 1, 2)."""
        position, speed = torch.as_tensor(observations, device=self.gains.device).split(2, dim=1)
        return (-self.gains[0] * position - self.gains[1] * speed)[:, None]

    def velocity(self, mean, x, t):
        """dx/dt, where x is pure noise at t = 1 and the chunk at t = 0."""
        variance = t**2 + ((1 - t) * self.std) ** 2
        return (t - (1 - t) * self.std**2) / variance * (x - (1 - t) * mean) - mean

    def to_actions(self, mean, x):
        return x.clamp(-1, 1)


def make_policy(device="cpu"):
    return GaussianFlow().to(device)
