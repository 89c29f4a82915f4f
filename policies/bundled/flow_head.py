"""The bundled flow-matching head, and the one-step student that shares its shape."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from grpo_probe.arrays import Observation
from grpo_probe.policies.bundled import features

_WIDTH = 256
_TIME_FREQUENCIES = 8


class FlowContext(NamedTuple):
    embedding: Tensor  # (batch, width)
    origin: Tensor  # (batch, 1, 6)


class BundledFlowHead(nn.Module):
    """An MLP that predicts the clean chunk, which it learns faster than a 180-wide velocity."""

    noise_shape = features.CHUNK_SHAPE
    one_step = False
    context_is_reusable = True

    def __init__(self) -> None:
        super().__init__()
        size = math.prod(self.noise_shape)
        self.encoder = nn.Sequential(
            nn.Linear(features.FEATURES, _WIDTH), nn.SiLU(), nn.Linear(_WIDTH, _WIDTH)
        )
        self.chunk_in = nn.Linear(size, _WIDTH)
        self.time_in = nn.Linear(_TIME_FREQUENCIES, _WIDTH)
        self.hidden = nn.Linear(_WIDTH, _WIDTH)
        self.chunk_out = nn.Linear(_WIDTH, size)

    def encode(self, observations: Observation) -> FlowContext:
        device = self.hidden.weight.device
        embedding = self.encoder(features.state_features(observations).to(device))
        return FlowContext(embedding, features.chunk_origin(observations).to(device))

    def clean_chunk(self, embedding: Tensor, x: Tensor, t: Tensor) -> Tensor:
        """The chunk that `x`, (batch, 30, 6), is heading for at times `t`, (batch or 1, 1)."""
        time = torch.cos(t * math.pi * torch.arange(1, _TIME_FREQUENCIES + 1, device=x.device))
        hidden = nn.functional.silu(embedding + self.chunk_in(x.flatten(1)) + self.time_in(time))
        chunk: Tensor = self.chunk_out(hidden + nn.functional.silu(self.hidden(hidden)))
        return chunk.view_as(x)

    def velocity(self, context: FlowContext, x: Tensor, t: float) -> Tensor:
        return (x - self.clean_chunk(context.embedding, x, x.new_full((1, 1), t))) / t

    def to_actions(self, context: FlowContext, x: Tensor) -> Tensor:
        return features.unnormalise(x, context.origin)


class BundledStudent(BundledFlowHead):
    """Trained to land, in one Euler step, where its teacher lands in ten."""

    one_step = True
