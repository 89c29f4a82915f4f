"""Gaussian heads that are large, or that run out of memory."""

import torch
from torch import nn

from grpo_probe.policies.protocols import LighterTraining


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean = nn.Parameter(torch.zeros(2))

    def encode(self, observations):
        return self.mean.expand(len(observations), 1, 2)

    def mean_and_std(self, mean):
        return mean, torch.full_like(mean, 0.3)

    def to_actions(self, mean, x):
        return x


class Large(Small):
    """Its optimiser would take 96 MB, and each call of a gradient keeps 60 MB."""

    def __init__(self):
        super().__init__()
        self.unused = nn.Parameter(torch.zeros(6_000_000))

    def encode(self, observations):
        mean = super().encode(observations)
        if torch.is_grad_enabled():
            kept = torch.empty(len(mean), 15_000_000)[:, None, :2].zero_()
            mean = mean + mean * kept
        return mean

    def lighter_training(self):
        return LighterTraining({"is_lora": True}, 2)


class RunsOut(Small):
    def mean_and_std(self, mean):
        if torch.is_grad_enabled() and len(mean) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return super().mean_and_std(mean)


class Detached(Small):
    def encode(self, observations):
        return super().encode(observations).detach()
