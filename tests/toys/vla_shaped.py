"""Heads with a VLA's traits: padded and overlong chunks, frozen layers, and reads that can fail."""

import os
from pathlib import Path

import numpy as np
import torch
from torch import nn

from tests.toys.learnable import LearnsFlow


class PaddedFlow(LearnsFlow):
    """Of its 20 ticks of 32 values, two values of the first tick act. Every one has a parameter."""

    noise_shape = (20, 32)

    def __init__(self):
        self.mean = nn.Parameter(torch.zeros(self.noise_shape))

    def encode(self, observations):
        return self.mean.expand(len(observations), *self.noise_shape)

    def to_actions(self, context, x):
        return x[:, :1, :2]


class UnpaddedFlow(PaddedFlow):
    noise_shape = (1, 2)


class LongFlow(PaddedFlow):
    """All of its ticks would act, if the episode lasted."""

    noise_shape = (200, 2)

    def to_actions(self, context, x):
        return x


class PaddedGaussian(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean = nn.Parameter(torch.zeros(20, 32))

    def encode(self, observations):
        return len(observations)

    def mean_and_std(self, batch):
        mean = self.mean.expand(batch, -1, -1)
        return mean, torch.full_like(mean, 0.1)

    def to_actions(self, batch, x):
        return x[..., :2]


class PaddedTokens(nn.Module):
    """It draws 6 ticks of 8 tokens at once, and two of each tick act."""

    max_tokens, stop_token = 48, None

    def __init__(self):
        super().__init__()
        self.logits = nn.Parameter(torch.zeros(48, 5))

    def encode(self, observations):
        return None

    def next_logits(self, context, tokens):
        return self.logits[tokens.shape[1]].expand(len(tokens), -1)

    def to_actions(self, context, tokens):
        return tokens.view(-1, 6, 8)[..., :2] / 2 - 1, np.ones(len(tokens), bool)


class BehindAFrozenBackbone(PaddedGaussian):
    """Six million weights that only `no_grad` freezes, and a table of which one row is used."""

    def __init__(self):
        super().__init__()
        self.backbone = nn.Parameter(torch.zeros(6_000_000))
        self.words = nn.Parameter(torch.zeros(20_000, 4))

    def mean_and_std(self, batch):
        mean, std = super().mean_and_std(batch)
        return mean + self.backbone[0].detach() + self.words[7, 0], std


class NanGradient(PaddedGaussian):
    def mean_and_std(self, batch):
        mean, std = super().mean_and_std(batch)
        return mean + self.mean.square().sum().sqrt(), std


class ZeroGradient(PaddedGaussian):
    def mean_and_std(self, batch):
        mean, std = super().mean_and_std(batch)
        return 0 * mean, std


class FailsOnCue(UnpaddedFlow):
    """While the file that CUE names exists, one gradient of a read fails, and removes it."""

    def velocity(self, context, x, t):
        is_a_read = torch.is_grad_enabled() and len(x) > 1  # its memory is measured on one call
        if is_a_read and (cue := Path(os.environ["CUE"])).exists():
            cue.unlink()
            raise RuntimeError("a kernel failed")
        return super().velocity(context, x, t)


class SamplesOnlyOnce(UnpaddedFlow):
    context_is_reusable = True

    def encode(self, observations):
        return [super().encode(observations)]

    def velocity(self, context, x, t):
        return super().velocity(context[0], x, t)

    def to_actions(self, context, x):
        context.pop()
        return x


class Counted(UnpaddedFlow):
    """A large head that notes the batch of each encode and forward pass in `seen`."""

    context_is_reusable = True

    def __init__(self):
        super().__init__()
        self.backbone, self.seen = nn.Linear(3000, 2000).requires_grad_(False), []

    def encode(self, observations):
        self.seen.append(("encode", torch.is_grad_enabled(), len(observations)))
        return torch.zeros(len(observations), 1, 2)

    def velocity(self, context, x, t):
        self.seen.append(("forward", torch.is_grad_enabled(), len(x)))
        return super().velocity(context + self.mean, x, t)


class CountedAndSplit(Counted):
    def context_row(self, context, row):
        return context[row].clone()

    def joined_context(self, rows, observations):
        return torch.stack(list(rows))
