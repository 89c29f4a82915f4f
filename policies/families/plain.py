"""Plain policies, which do their own sampling and give only actions."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from grpo_probe.arrays import Array, Observation
from grpo_probe.decoders import noise
from grpo_probe.decoders.noise import Domain, NoiseKeys
from grpo_probe.decoders.settings import Decoder
from grpo_probe.policies.chunk import Chunks
from grpo_probe.policies.families.family import (
    Family,
    Sampler,
    SamplerSettings,
    first_noise,
)
from grpo_probe.policies.outputs import as_actions
from grpo_probe.policies.protocols import PlainPolicy
from grpo_probe.policies.recurrent import call_with_state


class PlainFamily(Family):
    name, kinds, noun = None, ("plain",), "plain policy"
    protocol, telling_member = PlainPolicy, "act"
    decoders = ("plain",)

    def check(self, policy: PlainPolicy) -> None:
        """It may own its noise."""

    def samplers(self, kind: str, settings: SamplerSettings) -> Iterator[Sampler]:
        yield Sampler("sampled", Decoder("plain"), settings.draws)
        if settings.action_noise:
            yield Sampler("no-noise", self.evaluation(kind, settings))
        for std in settings.action_noise:
            decoder = Decoder("plain", action_noise=std, action_range=settings.action_range)
            yield Sampler(f"noise{std}", decoder, settings.draws, "no-noise")

    def evaluation(self, kind: str, settings: SamplerSettings) -> Decoder:
        return Decoder("plain")

    def encode_and_remember(
        self, policy: PlainPolicy, observations: Observation
    ) -> tuple[Observation, None]:
        return observations, None

    def reuses_context(self, policy: PlainPolicy) -> bool:
        return False  # it may change the observations that it is given

    def splits_context(self, policy: PlainPolicy) -> bool:
        return False

    def sample(
        self, policy: PlainPolicy, decoder: Decoder, context: Any, keys: NoiseKeys
    ) -> Chunks:
        actions, memory = call_with_state(policy, "act", context, noise.streams(keys, Domain.PLAIN))
        chunks = self._chunks(as_actions(actions, len(keys), decoder.ticks), decoder, keys)
        return replace(chunks, memory=memory)

    def _chunks(self, actions: Array, decoder: Decoder, keys: NoiseKeys) -> Chunks:
        # Actions of the wrong size are left as they are, for the caller to report.
        if not decoder.action_noise or actions.shape[2] != len(decoder.action_range[0]):
            return Chunks.of(actions)
        low, high = np.array(decoder.action_range)
        added = noise.normals(keys, Domain.ACTION_NOISE, actions.shape[1:])
        noisy = (actions + decoder.action_noise * (high - low) / 2 * added).clip(low, high)
        return Chunks.of(np.where(np.isfinite(actions), noisy, actions), noise=first_noise(added))

    def log_probs(
        self, policy: Any, decoder: Decoder, context: Any, chunks: Chunks, step: int
    ) -> Tensor:
        raise TypeError("a plain policy has no log-prob")
