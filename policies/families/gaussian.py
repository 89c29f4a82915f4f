"""Gaussian heads. A term of the log-prob is one tick."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from grpo_probe.arrays import Array, Observation, batch_size
from grpo_probe.decoders import noise
from grpo_probe.decoders.gaussian import tick_log_probs
from grpo_probe.decoders.noise import Domain, NoiseKeys
from grpo_probe.decoders.settings import NEVER, Decoder, FirstTicks
from grpo_probe.policies import acting
from grpo_probe.policies.chunk import Chunks
from grpo_probe.policies.families.family import (
    Sampler,
    SamplerSettings,
    SequentialFamily,
    first_noise,
    without_idle_terms,
)
from grpo_probe.policies.outputs import as_actions, mean_and_std, to_numpy
from grpo_probe.policies.protocols import GaussianHead


class _Encoded(NamedTuple):
    context: Any
    mean: Tensor  # (batch, ticks, action_dim)
    std: Tensor


class GaussianFamily(SequentialFamily):
    name, kinds, noun = "gaussian", ("gaussian",), "Gaussian head"
    protocol, telling_member, may_be_a_helper = GaussianHead, "mean_and_std", True
    decoders = ("gaussian",)

    def samplers(self, kind: str, settings: SamplerSettings) -> Iterator[Sampler]:
        yield Sampler("gaussian-mean", self.evaluation(kind, settings))
        for scale in settings.std_scales:
            decoder = Decoder("gaussian", noise_level=scale)
            yield Sampler(f"gaussian-std{scale}", decoder, settings.draws, "gaussian-mean")

    def evaluation(self, kind: str, settings: SamplerSettings) -> Decoder:
        return Decoder("gaussian")

    def encode_and_remember(
        self, policy: GaussianHead, observations: Observation
    ) -> tuple[_Encoded, Tensor | None]:
        context, memories = super().encode_and_remember(policy, observations)
        return _Encoded(context, *mean_and_std(policy, context, batch_size(observations))), memories

    def reuses_context(self, policy: GaussianHead) -> bool:
        return True

    def splits_context(self, policy: GaussianHead) -> bool:
        return False  # the gradient has to pass through its mean and std

    def sample(
        self, policy: GaussianHead, decoder: Decoder, context: _Encoded, keys: NoiseKeys
    ) -> Chunks:
        mean, to_actions = context.mean, _to_actions(policy, context, decoder.ticks)
        if not decoder.has_log_prob:
            return Chunks.of(to_actions(mean.clone()))
        added = noise.normals(keys, Domain.GAUSSIAN, tuple(mean.shape[1:]))
        std = decoder.noise_level * context.std
        x = mean + std * torch.from_numpy(added).to(mean.device)
        actions = to_actions(x.clone())
        first_ticks = acting.confirmed_first_ticks(
            decoder, actions, to_actions, x, lambda: acting.far_from(x)
        )
        chunks = Chunks.of(actions, sample=x, noise=first_noise(added), first_ticks=first_ticks)
        terms = _terms(decoder, x.shape[1])
        log_prob = to_numpy(
            tick_log_probs(x, mean, std, acting.acting_values(chunks, x))[:, :terms]
        )
        drawn = np.ones(log_prob.shape, bool)
        return without_idle_terms(replace(chunks, drawn=drawn, log_prob=log_prob))

    def first_ticks(self, policy: GaussianHead, observations: Observation) -> FirstTicks:
        context = self.encode(policy, observations)
        ticks, values = acting.find_first_ticks_around(_to_actions(policy, context), context.mean)
        # A tick is one term of the log-prob, so its values begin to act together.
        return (ticks, tuple(NEVER if each == NEVER else 0 for each in values))

    def log_probs(
        self, policy: Any, decoder: Decoder, context: _Encoded, chunks: Chunks, step: int
    ) -> Tensor:
        x = chunks.samples.to(context.mean.device)
        std, acts = decoder.noise_level * context.std, acting.acting_values(chunks, x)
        drawn = torch.from_numpy(chunks.terms).to(x.device)
        return tick_log_probs(x, context.mean, std, acts)[:, : drawn.shape[1]].where(drawn, 0.0)


def _to_actions(
    head: GaussianHead, encoded: _Encoded, ticks: int | None = None
) -> acting.ToActions:
    def to_actions(x: Tensor) -> Array:
        return as_actions(head.to_actions(encoded.context, x), len(x), ticks)

    return to_actions


def _terms(decoder: Decoder, sampled_ticks: int) -> int:
    """How many of a sample's ticks can reach those that run."""
    if decoder.ticks is None:
        return sampled_ticks
    first_ticks = decoder.first_ticks[0] if decoder.first_ticks else ()
    reaching = [tick + 1 for tick, first in enumerate(first_ticks) if first < decoder.ticks]
    return min(sampled_ticks, max([decoder.ticks, *reaching]))
