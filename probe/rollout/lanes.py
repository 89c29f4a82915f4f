"""Lanes make rows bit-identical however a run is scheduled.

A batched kernel rounds a row differently at another batch size or in another slot of the batch,
and contact magnifies that into another episode. The values in the other slots make no difference.
So every call has the plan's width, and each episode has one slot, which follows from its key. The
episodes that share a slot form a lane.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from grpo_probe.arrays import Observation, stack
from grpo_probe.decoders.noise import NoiseKey
from grpo_probe.decoders.settings import Decoder
from grpo_probe.policies.chunk import Chunk
from grpo_probe.policies.protocols import Policy
from grpo_probe.policies.sampling import sample_chunks


class Request(NamedTuple):
    """What one episode brings to a policy call."""

    observation: Observation
    key: NoiseKey
    keeps_context: bool = False  # a gradient read will use this call


def call_in_slots(
    policy: Policy, decoder: Decoder, requests: Mapping[int, Request], width: int, twice: bool
) -> dict[int, Chunk]:
    """Call the policy at full width, with a real request repeated in the empty slots."""
    padding = next(iter(requests.values()))
    observations, keys, _ = zip(*(requests.get(n, padding) for n in range(width)), strict=True)
    kept = [slot for slot, each in requests.items() if each.keeps_context]
    chunks = sample_chunks(policy, decoder, stack(observations), keys, twice, kept)
    return {slot: chunks[slot] for slot in requests}


def trial_chunk(
    policy: Policy, decoder: Decoder, observation: Observation, width: int
) -> tuple[Chunk, bool]:
    """The policy's chunk, and whether other noise leaves every slot's actions as they were.

    The draws of such a policy would differ only by how their slots round, which would pass for
    spread. So they must share a slot, unless there is only one.
    """
    actions = []
    for replan in range(min(width, 2)):
        keys = [NoiseKey(0, 0, replan, draw) for draw in range(width)]
        chunks = sample_chunks(policy, decoder, stack([observation] * width), keys)
        actions.append([chunk.actions for chunk in chunks])
    return chunks[0], width > 1 and np.array_equal(actions[0], actions[1])
