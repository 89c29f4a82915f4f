"""Plain policies, which do their own sampling and give only actions."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from grpo_probe.arrays import Array, Observation
from grpo_probe.decoders import noise
from grpo_probe.decoders.noise import Domain, NoiseKey
from grpo_probe.decoders.settings import Decoder
from grpo_probe.policies.chunk import Chunk
from grpo_probe.policies.families.family import (
    Family,
    Sampler,
    SamplerSettings,
    first_noise,
    normal,
    with_memories,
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
        self, policy: PlainPolicy, decoder: Decoder, context: Any, keys: Sequence[NoiseKey]
    ) -> list[Chunk]:
        rngs = [noise.stream(key, Domain.PLAIN) for key in keys]
        actions, memories = call_with_state(policy, "act", context, rngs)
        chunks = self._chunks(as_actions(actions, len(keys), decoder.ticks), decoder, keys)
        return with_memories(chunks, memories)

    def _chunks(self, actions: Array, decoder: Decoder, keys: Sequence[NoiseKey]) -> list[Chunk]:
        # Actions of the wrong size are left as they are, for the caller to report.
        if not decoder.action_noise or actions.shape[2] != len(decoder.action_range[0]):
            return [Chunk(row) for row in actions]
        low, high = np.array(decoder.action_range)
        streams = [noise.stream(key, Domain.ACTION_NOISE) for key in keys]
        added = normal(streams, actions.shape[1:]).numpy()
        noisy = (actions + decoder.action_noise * (high - low) / 2 * added).clip(low, high)
        rows = zip(np.where(np.isfinite(actions), noisy, actions), added, strict=True)
        return [Chunk(row, noise=first_noise(each)) for row, each in rows]

    def log_probs(
        self, policy: Any, decoder: Decoder, context: Any, chunks: Sequence[Chunk], step: int
    ) -> Tensor:
        raise TypeError("a plain policy has no log-prob")
