"""Sampling from a diagonal Gaussian over an action chunk."""

import math

import torch
from torch import Tensor


def tick_log_probs(x: Tensor, mean: Tensor, std: Tensor, acts: Tensor | None = None) -> Tensor:
    """(batch, ticks) float64 log densities of (batch, ticks, action_dim) samples.

    A value whose std is 0, as a gripper's may be, is not sampled and counts for nothing. Nor does
    one that `acts` leaves out.
    """
    is_sampled = std != 0 if acts is None else (std != 0) & acts
    std = std.double().where(is_sampled, 1.0)
    z = (x.double() - mean.double()) / std
    densities = -0.5 * z.square() - std.log() - 0.5 * math.log(math.tau)
    return torch.where(is_sampled, densities, 0.0).sum(dim=-1)
