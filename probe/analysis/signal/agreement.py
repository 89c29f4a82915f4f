"""Do groups from different starts agree on the direction in which to change the policy?

A group's update is the sum of its episodes' vectors, weighted by their advantages. The statistic
is the sum of the cosines between the updates of different groups. Its null distribution comes from
shuffling the rewards within each group, and so never across tasks. Two groups that begin in the
same state would agree on that state alone, so such pairs are left out.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from grpo_probe.arrays import Array, from_bfloat16

SHUFFLES = 1_000  # at a time
CLEARLY_CHANCE = 30  # if this many of those reach the statistic, more would change nothing
SHUFFLES_PER_LEVEL = 5  # enough for the smallest p to be a fifth of the level
_COORDINATES_PER_BAND = 64
_LEAST_SHARE = 0.01  # of the mean square; it keeps a band of nearly zeros from being blown up
_EPISODES_PER_BLOCK = 2_048


class Group(NamedTuple):
    advantages: Array  # (draws,), which add up to zero
    vectors: Sequence[Array]  # for each draw, as bfloat16
    # (draws,): equal numbers, from 0 in order, mark draws that are one episode over again
    episodes: Array | None = None
    start: object = None  # if groups of several tasks have the same, they begin in the same state


class Agreement(NamedTuple):
    z: float  # in standard deviations of the null
    p: float
    null_z95: tuple[float, float] = (0.0, 0.0)  # the middle 95% of the shuffles
    cosine_error: float | None = None  # the mean cosine between two groups' updates is z times this


def agreement(groups: Sequence[Group], level: float) -> Agreement:
    """A permutation test whose p is precise enough for `level`. Its time is linear in groups."""
    if len(groups) < 2:
        return Agreement(0.0, 1.0)
    test, rng = AgreementTest(groups), np.random.default_rng(0)
    observed, null = test.statistics(None, 1)[0], test.statistics(rng, SHUFFLES)
    reached = observed - 1e-4 * len(groups)  # so that rounding cannot break a tie
    while len(null) < SHUFFLES_PER_LEVEL / level and (null >= reached).sum() < CLEARLY_CHANCE:
        null = np.append(null, test.statistics(rng, SHUFFLES))
    p = float(1 + (null >= reached).sum()) / (1 + len(null))
    if null.std() <= 1e-4 * len(groups) ** 0.5:
        return Agreement(0.0, p)
    z = (np.append(observed, null) - null.mean()) / null.std()
    cosine_error = float(f"{null.std() / (len(groups) * (len(groups) - 1)):.3g}")
    return Agreement(round(float(z[0]), 2), p, middle_95(z[1:]), cosine_error)


def middle_95(values: Array) -> tuple[float, float]:
    low, high = np.quantile(values, [0.025, 0.975]).round(2).tolist()
    return low, high


class AgreementTest:
    def __init__(self, groups: Sequence[Group]) -> None:
        alike: dict[object, list[Group]] = {}
        for number, group in enumerate(groups):
            alike.setdefault((number,) if group.start is None else group.start, []).append(group)
        self._blocks: list[list[Group]] = [[]]
        per_block = max(1, _EPISODES_PER_BLOCK // max(len(group.vectors) for group in groups))
        for together in alike.values():
            if self._blocks[-1] and len(self._blocks[-1]) + len(together) > per_block:
                self._blocks.append([])
            self._blocks[-1] += together
        self._whitening = whitening(self._blocks)
        self._whitened: Array | None = None
        if len(self._blocks) == 1:
            self._whitened = _shortened(whitened(self._blocks[0], self._whitening))

    def statistics(self, rng: np.random.Generator | None, count: int) -> Array:
        """(count,) statistics under shuffled rewards, or without `rng` under the real ones."""
        total, lengths = np.float32(0), np.zeros(count)
        for block in self._blocks:
            vectors = whitened(block, self._whitening) if self._whitened is None else self._whitened
            weights = list(unit_weights(block, vectors, rng, count))
            lengths += sum(_squared_lengths(block, weights, vectors))
            total = total + np.hstack(weights) @ vectors
        # The squared length of a sum is the sum over all pairs, less those within a start.
        return np.asarray(np.square(total, dtype=float).sum(axis=1) - lengths)


def _squared_lengths(
    block: Sequence[Group], weights: Sequence[Array], vectors: Array
) -> Iterator[Array]:
    """For each start, (count,) squared lengths of the sum of its groups' updates."""
    first = 0
    for start, pairs in itertools.groupby(zip(block, weights, strict=True), lambda p: p[0].start):
        of_groups = [each for _, each in pairs]
        last = first + sum(each.shape[1] for each in of_groups)
        if start is None or len(of_groups) == 1:
            yield from (each.any(axis=1) for each in of_groups)
        else:
            yield np.square(np.hstack(of_groups) @ vectors[first:last], dtype=float).sum(axis=1)
        first = last


def whitening(blocks: Sequence[Sequence[Group]]) -> Array:
    """A factor for each coordinate that evens out the scales of a head's layers, as Adam would.

    Neighbouring coordinates share one. On its own, the coordinate of a token that was never sampled
    would be blown up, and it only records which states were visited. That would pass for a signal.
    """
    squares = np.sum([np.square(_vectors(b), dtype=float).sum(axis=0) for b in blocks], axis=0)
    band = np.arange(len(squares)) * max(1, len(squares) // _COORDINATES_PER_BAND) // len(squares)
    shared = (np.bincount(band, squares) / np.bincount(band))[band] + _LEAST_SHARE * squares.mean()
    return np.asarray(np.divide(1, np.sqrt(shared), out=np.zeros_like(shared), where=shared > 0))


def whitened(block: Sequence[Group], factors: Array) -> Array:
    """(episodes, coordinates)"""
    return np.asarray(_vectors(block) * factors, np.float32)


def _vectors(block: Sequence[Group]) -> Array:
    return from_bfloat16(np.stack([vector for group in block for vector in group.vectors]))


def _shortened(vectors: Array) -> Array:
    """Vectors with the same inner products, and no more coordinates than there are vectors."""
    if len(vectors) >= vectors.shape[1]:
        return vectors
    gram = np.asarray(vectors @ vectors.T, float)
    jitter = 1e-5 * gram.diagonal().max() + 1e-30
    return np.linalg.cholesky(gram + jitter * np.eye(len(gram))).astype(np.float32)


def _shuffled(group: Group, rng: np.random.Generator, count: int) -> Array:
    """(count, draws) advantages, with the rewards shuffled among the distinct episodes.

    A confident head repeats whole episodes, and even luck gives the repeats one reward.
    """
    episodes = np.arange(len(group.advantages)) if group.episodes is None else group.episodes
    distinct = group.advantages[np.unique(episodes, return_index=True)[1]]
    shuffled = rng.permuted(np.tile(distinct, (count, 1)), axis=1)[:, episodes]
    return np.asarray(shuffled - shuffled.mean(axis=1, keepdims=True))


def unit_weights(
    block: Sequence[Group], vectors: Array, rng: np.random.Generator | None, count: int
) -> Iterator[Array]:
    """For each group, (count, draws) weights that give its update a length of one, or zero.

    The length is set anew under each shuffle. If lucky episodes are shorter, their vectors are
    smaller, and a shuffle would otherwise change the statistic's scale.
    """
    first = 0
    for group in block:
        own, first = vectors[first : first + len(group.vectors)], first + len(group.vectors)
        weights = (
            np.tile(group.advantages, (count, 1)) if rng is None else _shuffled(group, rng, count)
        )
        gram = np.asarray(own @ own.T, float)
        squared = ((weights @ gram) * weights).sum(axis=1, keepdims=True)
        is_real = squared > 1e-4 * gram.diagonal().mean() * np.square(group.advantages).sum()
        yield np.where(is_real, weights / np.sqrt(np.maximum(squared, 1e-300)), 0).astype(
            np.float32
        )
