"""What a family of policy owns: its cells, its sampler, and its log-prob over the acting values."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from torch import Tensor

from grpo_probe.arrays import Array, Observation
from grpo_probe.decoders.noise import NoiseKeys
from grpo_probe.decoders.settings import Decoder, FirstTicks, NoisySolver
from grpo_probe.errors import InputError
from grpo_probe.policies import recurrent
from grpo_probe.policies.chunk import Chunks
from grpo_probe.policies.protocols import owns_noise, reuses_context

NOISE_KEPT = 8  # a chunk keeps so many of its random numbers, for the oracles


class SamplerSettings(NamedTuple):
    """What a plan and its env say about the samplers to compare."""

    draws: int
    is_for_a_trainer: bool
    temperatures: tuple[float, ...]
    top_k: int
    solver: NoisySolver
    flow_steps: int
    noise_levels: tuple[float, ...]
    hedge_noise_level: float
    std_scales: tuple[float, ...]
    action_noise: tuple[float, ...]
    action_range: tuple[tuple[float, ...], ...]


class Sampler(NamedTuple):
    """A cell, before it is tied to a policy."""

    name: str
    decoder: Decoder
    draws: int = 1
    anchor: str | None = None  # its own name, when its draw 0 is the anchor
    hedge_for: str | None = None
    runs_last: bool = False


class Family(Protocol):
    """A family subclasses this. The methods with a body suit a head, unless it overrides them."""

    name: str | None  # in plan.json and reads.json; None if it has no head to train
    kinds: tuple[str, ...]  # what messages and trainers call it, and then any variants of it
    noun: str
    protocol: type  # the members that its policies have
    telling_member: str  # the one that shows which family was meant, if others are missing
    may_be_a_helper: bool = False  # a policy of another family may well have that member too
    decoders: tuple[str, ...]  # the values of `Decoder.method` that it samples by

    def kind_of(self, policy: Any) -> str:
        return self.kinds[0]

    def check(self, policy: Any) -> None:
        """Refuse a policy whose members have values that cannot work."""
        if owns_noise(policy):
            raise InputError(
                f"policy: a {self.noun} takes its noise from the probe, so it cannot set "
                "owns_noise; remove that, or give the policy only `act`."
            )

    def samplers(self, kind: str, settings: SamplerSettings) -> Iterator[Sampler]:
        """Its cells."""

    def evaluation(self, kind: str, settings: SamplerSettings) -> Decoder:
        """How such a policy is usually evaluated."""

    def encode(self, policy: Any, observations: Observation) -> Any:
        """Do the part of a call that needs no noise, and return the context."""
        return self.encode_and_remember(policy, observations)[0]

    def encode_and_remember(
        self, policy: Any, observations: Observation
    ) -> tuple[Any, Tensor | None]:
        """The context, and a recurrent head's memories for its next call."""
        return recurrent.call_with_state(policy, "encode", observations)

    def reuses_context(self, policy: Any) -> bool:
        """Whether one context serves several samples and scores."""
        return reuses_context(policy)

    def splits_context(self, policy: Any) -> bool:
        """Whether a read can take its rows from the context that the rollout has used."""
        has_both = hasattr(policy, "context_row") and hasattr(policy, "joined_context")
        return has_both and reuses_context(policy)

    def sample(self, policy: Any, decoder: Decoder, context: Any, keys: NoiseKeys) -> Chunks:
        """A chunk for each row of the context."""

    def first_ticks(self, policy: Any, observations: Observation) -> FirstTicks:
        """Which sampled values act, as `acting.find_first_ticks` gives it."""
        return ()

    def cut(self, chunks: Chunks, ticks: Array) -> Chunks:
        """The chunks as they count if only so many of each one's ticks can run."""
        return replace(chunks, ticks=ticks)

    def ended(self, chunks: Chunks, ticks: Array) -> Chunks:
        """The chunks as they count if their episodes happened to end after so many of their ticks.

        A term may be dropped only if its noise cannot have changed the ticks before it.
        """
        return chunks

    def acting_counts(self, chunks: Chunks) -> Array:
        """(batch,): how many of each one's sampled values act."""
        return acting_counts_of(chunks, chunks.samples[0].numel())

    def scored_steps(self, chunks: Chunks) -> Array:
        """(batch, steps): which forward passes each one's log-prob takes."""
        return np.ones((len(chunks), 1), bool)

    def log_probs(
        self, policy: Any, decoder: Decoder, context: Any, chunks: Chunks, step: int
    ) -> Tensor:
        """(batch, terms) log-probs under the present weights, with their gradient.

        They are 0 for a term that is not `drawn`, or that belongs to another step.
        """


class SequentialFamily(Family):
    """Each term, such as a token or a tick, is drawn with fresh noise after those before it.

    So the later terms can be dropped wherever an episode ends, and the rest keep a mean of zero.
    """

    def cut(self, chunks: Chunks, ticks: Array) -> Chunks:
        return without_idle_terms(replace(chunks, ticks=ticks))

    def ended(self, chunks: Chunks, ticks: Array) -> Chunks:
        return replace(self.cut(chunks, ticks), ticks=chunks.ticks)


def acting_counts_of(chunks: Chunks, values_in_a_sample: int) -> Array:
    acts = chunks.acts
    if acts is None:
        return np.full(len(chunks), values_in_a_sample)
    return np.asarray(acts.reshape(len(acts), -1).sum(axis=1))


def first_noise(noise: Array) -> Array:
    """The few random numbers of each row that a chunk keeps for the oracles."""
    return noise.reshape(len(noise), -1)[:, :NOISE_KEPT]


def without_idle_terms(chunks: Chunks) -> Chunks:
    """Drop the terms that change no tick that counts. They lie along a sample's first axis."""
    acts = chunks.acts
    if chunks.drawn is None or chunks.log_prob is None or acts is None:
        return chunks
    term_acts = acts.reshape(*acts.shape[:2], -1).any(axis=2)
    drawn = chunks.drawn & term_acts[:, : chunks.drawn.shape[1]]
    entropy = None if chunks.entropy is None else np.where(drawn, chunks.entropy, 0.0)
    log_prob = np.where(drawn, chunks.log_prob, 0.0)
    return replace(chunks, drawn=drawn, log_prob=log_prob, entropy=entropy)
