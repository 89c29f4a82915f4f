"""Keyed noise: every random number is a function of its key, never of what ran before."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np


class Domain(IntEnum):
    """What the noise is for. The values are part of the key, so they never change."""

    FLOW_START = 1
    FLOW_STEP = 2
    TOKENS = 3
    PLAIN = 4
    FLOW_MATCHING = 5
    GAUSSIAN = 6
    ACTION_NOISE = 7
    READ_SAMPLE = 8


class NoiseKey(NamedTuple):
    """One policy call of one episode. It names no cell, so every cell sees the same noise."""

    policy_seed: int
    seed: int
    replan: int
    draw: int
    task_number: int = 0
    is_second: bool = False  # a second sample at the same observation, which is never acted on


def stream(key: NoiseKey, domain: Domain) -> np.random.Generator:
    """A fresh generator at the start of this key's stream."""
    purpose = domain + (key.is_second << 7) + (key.task_number << 8)
    # Philox advances only the counter's first word, so streams that differ elsewhere never overlap.
    return np.random.Generator(
        np.random.Philox(
            key=np.array([key.policy_seed, purpose], dtype=np.uint64),
            counter=np.array([0, key.replan, key.draw, key.seed], dtype=np.uint64),
        )
    )
