"""One policy call: a head, a decoder and a key for each row give a batch of action chunks."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, cast

import numpy as np
import torch

from grpo_probe.arrays import Observation, copied
from grpo_probe.decoders.noise import NoiseKey, NoiseKeys, as_keys, second_keys
from grpo_probe.decoders.settings import Decoder, FirstTicks
from grpo_probe.errors import ProbeError, describe
from grpo_probe.policies.bundled.flow_head import BundledFlowHead
from grpo_probe.policies.bundled.token_head import BundledTokenHead
from grpo_probe.policies.chunk import Calls, Chunks
from grpo_probe.policies.families import family_of_decoder
from grpo_probe.policies.families.family import Family
from grpo_probe.policies.protocols import OptionalMembers, Policy
from grpo_probe.policies.watchdog import watched
from grpo_probe.remembering import without_memory


@dataclass(frozen=True)
class SampledHead:
    """A policy with the decoder of one cell."""

    policy: Policy
    decoder: Decoder

    @cached_property
    def family(self) -> Family:
        return family_of_decoder(self.decoder)

    def contexts_of(self, calls: Calls) -> Callable[[], Any]:
        """Gives a context of these calls for each use. It encodes only as often as it must."""

        def context() -> Any:
            observations, rows = copied(calls.observations), calls.chunks.context_rows
            if rows is None or any(row is None for row in rows):
                return self.family.encode(self.policy, observations)
            policy = cast(OptionalMembers, self.policy)
            return policy.joined_context(list(rows), without_memory(observations))

        return cache(context) if self.family.reuses_context(self.policy) else context

    def second_samples(self, context: Any, keys: NoiseKeys) -> Chunks:
        """Chunks under other noise than these keys', which are never acted on."""
        with _without_gradients(self.policy):
            return self.family.sample(self.policy, self.decoder, context, second_keys(keys))


@watched
def sample_chunks(
    policy: Policy,
    decoder: Decoder,
    observations: Observation,
    keys: Sequence[NoiseKey] | NoiseKeys,
    twice: bool = False,
    context_rows: Collection[int] = (),
) -> Chunks:
    """Call the policy once on a batch.

    With `twice`, each chunk has a second sample. Those of `context_rows` keep their part of the
    context, if the policy can split it.
    """
    head, keys = SampledHead(policy, decoder), as_keys(keys)
    with _without_gradients(policy):
        # A copy is taken first, in case the policy changes its input.
        spare = copied(observations) if twice and not head.family.reuses_context(policy) else None
        context, memory = head.family.encode_and_remember(policy, observations)
        chunks = head.family.sample(policy, decoder, context, keys)
        if memory is not None:
            chunks = replace(chunks, memory=memory)
        if head.family.splits_context(policy):
            parts = np.empty(len(keys), object)
            for row in context_rows:
                parts[row] = cast(OptionalMembers, policy).context_row(context, int(row))
            chunks = replace(chunks, context_rows=parts)
        if not twice:
            return chunks
        try:
            context = context if spare is None else head.family.encode(policy, spare)
            second, error_text = head.second_samples(context, keys), ""
        except ProbeError:
            raise
        except Exception as error:  # it costs the reads that need it their vectors, but no row
            second, error_text = chunks, describe(error)
    # The reads need no more of it than this.
    second = Chunks(second.actions, second.ticks, second.decoded, second.sample)
    return replace(chunks, second=second, second_error=np.full(len(keys), error_text))


@watched
def trial_first_ticks(policy: Policy, decoder: Decoder, observations: Observation) -> FirstTicks:
    """Find which of a head's sampled values act, at a batch of observations."""
    with _without_gradients(policy):
        return family_of_decoder(decoder).first_ticks(policy, observations)


def _without_gradients(policy: Policy) -> AbstractContextManager[object]:
    """Inference mode is quicker, but a tensor that a user's head cached in it could not train."""
    is_ours = isinstance(policy, BundledTokenHead | BundledFlowHead)
    return torch.inference_mode() if is_ours else torch.no_grad()
