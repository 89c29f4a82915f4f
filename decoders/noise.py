"""Keyed noise: every random number is a function of its key, never of what ran before."""

import math
from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

from grpo_probe.arrays import Array
from grpo_probe.decoders.bulk_noise import WORDS_PER_BLOCK, usual_normals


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


NoiseKeys: TypeAlias = Array  # (batch,) keys as records, so that keys["replan"] is an array
KEY_RECORD = np.dtype([(name, np.uint64) for name in NoiseKey._fields])
# Where drawing in bulk pays. With more values, most streams would have an unusual draw.
_FEWEST_KEYS_IN_BULK, _MOST_VALUES_IN_BULK = 192, 32
_ANY_SEED = np.random.SeedSequence(0)


def as_keys(keys: Sequence[NoiseKey] | NoiseKeys) -> NoiseKeys:
    return np.asarray(keys, KEY_RECORD)


def second_keys(keys: NoiseKeys) -> NoiseKeys:
    """The keys of a second sample at each of the same calls."""
    seconds = keys.copy()
    seconds["is_second"] = True
    return seconds


def stream(key: NoiseKey, domain: Domain) -> np.random.Generator:
    """A fresh generator at the start of this key's stream."""
    return streams(as_keys([key]), domain)[0]


def streams(keys: NoiseKeys, domain: Domain) -> list[np.random.Generator]:
    """A fresh generator for each key."""
    return [
        np.random.Generator(np.random.Philox(key=key, counter=counter))
        for key, counter in zip(*_words(keys, domain, 0), strict=True)
    ]


def streams_in_turn(
    keys: NoiseKeys, domain: Domain, first_block: int = 0
) -> Iterator[np.random.Generator]:
    """Each key's stream, far sooner. It is one generator, so use it before taking the next."""
    rng = np.random.Generator(np.random.Philox(_ANY_SEED))
    bits, words = rng.bit_generator, dict[str, list[int]]()
    state = {**bits.state, "state": words, "buffer": (0,) * WORDS_PER_BLOCK}
    philox_keys, counters = _words(keys, domain, first_block)
    for words["key"], words["counter"] in zip(philox_keys.tolist(), counters.tolist(), strict=True):
        bits.state = state
        yield rng


def normals(keys: NoiseKeys, domain: Domain, shape: tuple[int, ...]) -> Array:
    """(keys, *shape) float32: the first normal draws of each key's stream."""
    # A batch is padded with repeats of its rows, whose noise is drawn only once.
    is_new = np.ones(len(keys), bool)
    words = np.ascontiguousarray(keys).view(np.uint64).reshape(len(keys), -1)
    is_new[1:] = (words[1:] != words[:-1]).any(axis=1)
    distinct, size = keys[is_new], math.prod(shape)
    pays = len(distinct) >= _FEWEST_KEYS_IN_BULK and size <= _MOST_VALUES_IN_BULK
    draw = _normals_in_bulk if pays and _bulk_equals_numpy() else _normals_in_turn
    return np.asarray(draw(distinct, domain, size)[is_new.cumsum() - 1]).reshape(-1, *shape)


def _normals_in_turn(keys: NoiseKeys, domain: Domain, size: int) -> Array:
    rows = np.empty((len(keys), size), np.float32)
    for rng, row in zip(streams_in_turn(keys, domain), rows, strict=True):
        rng.standard_normal(None, rows.dtype, row)
    return rows


def _normals_in_bulk(keys: NoiseKeys, domain: Domain, size: int) -> Array:
    rows, is_right = usual_normals(*_words(keys, domain, 0), size)
    rows[~is_right] = _normals_in_turn(keys[~is_right], domain, size)
    return rows


@cache
def _bulk_equals_numpy() -> bool:
    """Another NumPy may sample otherwise, and a row must not depend on how it was drawn."""
    trial = as_keys([NoiseKey(1, 2, 3, draw) for draw in range(500)]), Domain.GAUSSIAN, 12
    return np.array_equal(_normals_in_bulk(*trial), _normals_in_turn(*trial))


def _words(keys: NoiseKeys, domain: Domain, first_block: int) -> tuple[Array, Array]:
    """Philox's (batch, 2) keys and (batch, 4) counters."""
    purpose = int(domain) + (keys["is_second"] << 7) + (keys["task_number"] << 8)
    # Philox advances only the counter's first word, so streams that differ elsewhere never overlap.
    blocks = np.full(len(keys), first_block, np.uint64)
    counters = np.column_stack([blocks, keys["replan"], keys["draw"], keys["seed"]])
    return np.column_stack([keys["policy_seed"], purpose]), counters
