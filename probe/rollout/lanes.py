"""Lanes: each episode has one slot, in batches of one width.

A batched kernel rounds a row differently at another batch size or in another slot, and contact
magnifies that into another episode. It does not depend on the other rows' values. So with the
width and slot fixed, a row depends on the plan and on nothing about how the run was scheduled.
"""

import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

from grpo_probe.arrays import Observation, stack
from grpo_probe.decoders.noise import NoiseKey
from grpo_probe.decoders.settings import Decoder
from grpo_probe.policies.protocols import Policy
from grpo_probe.policies.sampling import Chunk, sample_chunks


class Request(NamedTuple):
    """What one episode brings to a policy call."""

    observation: Observation
    key: NoiseKey


def slot_of(seed: int, draw: int, width: int) -> int:
    """An episode's slot. Stored rows depend on this formula, so it never changes."""
    # A stride near the usual K spreads groups evenly, and one coprime to the width also
    # spreads the anchors, which have only draw 0.
    stride = next(stride for stride in itertools.count(9) if math.gcd(stride, width) == 1)
    return (seed * stride + draw) % width


def call_in_slots(
    policy: Policy, decoder: Decoder, requests: Mapping[int, Request], width: int
) -> dict[int, Chunk]:
    """Call the policy at full width, with a real request repeated in the empty slots."""
    padding = next(iter(requests.values()))
    observations, keys = zip(*(requests.get(slot, padding) for slot in range(width)), strict=True)
    chunks = sample_chunks(policy, decoder, stack(observations), keys)
    return {slot: chunks[slot] for slot in requests}
