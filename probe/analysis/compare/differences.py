"""The difference between two evaluations' means, whether all, some or none of their starts match.

Each start adds one term to the estimate's error: its deviation in the second evaluation less that
in the first. So a shared start cancels its own difficulty, and one formula serves every design.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from grpo_probe.arrays import Array

TAIL = 0.025
POWER = 0.8
_HALF_TAIL_AT_STARTS = 10
_SEEDS_AGREE_AT = 0.2  # a lax test, since a miss narrows the interval


class Starts(NamedTuple):
    """(starts,) arrays. A reward is NaN where that evaluation lacks the start."""

    task: Array  # numbered from 0; each has an episode in both evaluations
    seed: Array  # numbered from 0
    first: Array
    second: Array


class Rewards(NamedTuple):
    """The range of the rewards in all the evaluations."""

    low: float
    high: float
    is_two_valued: bool


@dataclass(frozen=True)
class DifferenceEstimate:
    """The two means, and what the interval of their difference is made from."""

    first: float
    second: float
    episodes: float  # the harmonic mean of the two counts
    centre: float  # of the interval
    error: float
    freedom: float  # 0 if there is no interval
    skew: float = 0.0  # of the estimate
    bound: float | None = None  # no difference of a two-valued reward is larger

    @property
    def mean(self) -> float:
        return self.second - self.first

    def interval(self, tail: float = TAIL) -> tuple[float, float] | None:
        """Student's interval, stretched on the side of a long tail by Cornish and Fisher's term."""
        from scipy.special import stdtrit

        if not self.freedom:
            return None
        if self.bound is None:  # the fewer the starts, the likelier they miss a long tail
            tail *= self.episodes / (self.episodes + _HALF_TAIL_AT_STARTS)
        t = float(stdtrit(self.freedom, 1 - tail))
        stretch = float(np.clip(self.skew * (2 * t**2 + 1) / 6, -t, t))
        low = min(self.mean, self.centre - (t - min(stretch, 0)) * self.error)
        high = max(self.mean, self.centre + (t + max(stretch, 0)) * self.error)
        return (max(low, -self.bound), min(high, self.bound)) if self.bound else (low, high)

    def episodes_to_resolve(self, distance: float, tail: float, power: float = POWER) -> float:
        """How many each evaluation needs for its interval to exclude a value this far from true."""
        from scipy.special import ndtri

        # Student's quantile and the allowances for few starts cost about as much as these few.
        extra = ndtri(tail) ** 2 * (1 if self.bound else 2)
        ratio = (ndtri(power) - ndtri(tail)) * self.error / distance
        return float(ratio**2 * (self.episodes + 2 * bool(self.bound)) + extra)


class _Side(NamedTuple):
    mean: float
    terms: Array  # (starts,): their squares add up to the variance of the mean
    episodes: float
    freedom: int


def task_weights(starts: Starts) -> Array:
    """(tasks,) shares. Both evaluations get the same, or another mix of tasks would be a change."""
    first, second = (np.bincount(starts.task, ~np.isnan(each)) for each in starts[2:])
    harmonic = first * second / (first + second)
    return np.asarray(harmonic / harmonic.sum())


def estimate(starts: Starts, rewards: Rewards) -> DifferenceEstimate:
    """Estimate the second evaluation's mean less the first's."""
    weights = task_weights(starts)
    first, second = (_side(each, starts.task, weights) for each in (starts.first, starts.second))
    episodes = 2 / (1 / first.episodes + 1 / second.episodes)
    freedom = min(first.freedom, second.freedom)
    span = rewards.high - rewards.low
    means = first.mean, second.mean
    if rewards.is_two_valued:
        centre, terms, added = _with_a_flip_each_way(first, second, rewards)
        error, freedom = _error(terms, added, starts.seed, freedom + 2)
        return DifferenceEstimate(*means, episodes, centre, error, freedom, bound=span)
    terms = second.terms - first.terms
    rare = _rare_change(starts, span) / episodes
    error, freedom = _error(terms, np.array([-rare, rare]), starts.seed, freedom)
    if not error:
        return DifferenceEstimate(*means, episodes, second.mean - first.mean, 0, 0)
    skew = float(((terms / error) ** 3).sum())
    return DifferenceEstimate(*means, episodes, second.mean - first.mean, error, freedom, skew)


def _side(rewards: Array, task: Array, weights: Array) -> _Side:
    """The tasks are fixed, so the differences between them are no sampling error."""
    is_known = ~np.isnan(rewards)
    counts = np.bincount(task, is_known)
    means = np.bincount(task, np.where(is_known, rewards, 0)) / counts
    mean, total = float(weights @ means), counts.sum()
    # A task of one start shows no error of its own, so it is measured from the overall mean.
    centres, sizes = np.where(counts > 1, means, mean), np.where(counts > 1, counts, total)
    scale = weights / counts * np.sqrt(sizes / np.maximum(sizes - 1, 1))
    terms = np.where(is_known, (rewards - centres[task]) * scale[task], 0)
    freedom = int(total - (counts > 1).sum() - (counts == 1).any())
    return _Side(mean, terms, float(1 / (weights**2 / counts).sum()), freedom)


def _with_a_flip_each_way(first: _Side, second: _Side, ends: Rewards) -> tuple[float, Array, Array]:
    """The centre, the starts' terms, and those of two added starts: one won and one lost.

    This is Bonett and Price's interval for pairs, and Agresti and Caffo's without them.
    """
    centre, terms, added = 0.0, np.zeros(len(first.terms)), np.zeros(2)
    values = np.array([ends.low, ends.high])
    for side, sign in (first, -1), (second, 1):
        count = side.episodes + 2
        mean = (side.mean * side.episodes + values.sum()) / count
        centre += sign * mean
        terms += sign * side.terms * side.episodes / count
        added += sign * (values[::sign] - mean) / count
    return centre, terms, added


def _rare_change(starts: Starts, span: float) -> float:
    """Where most values are tied, a rare other one may not have shown. This is its likely size."""
    changes = starts.second - starts.first
    is_paired = not np.isnan(changes).any()
    values = changes if is_paired else np.concatenate([starts.first, starts.second])
    values = values[~np.isnan(values)]
    if 2 * np.isclose(values, np.median(values), rtol=1e-9, atol=0).sum() <= len(values):
        return 0
    return float(np.abs(values).max() if is_paired else np.ptp(values)) or span


def _error(terms: Array, added: Array, seed: Array, freedom: int) -> tuple[float, int]:
    """The standard error and its degrees of freedom. One seed may act alike in every task."""
    from scipy.special import fdtrc

    by_seed = np.bincount(seed, terms)
    apart, together, seeds = float(terms @ terms), float(by_seed @ by_seed), len(by_seed)
    if not 1 < seeds < len(terms):
        together = apart
    elif together > apart and fdtrc(seeds - 1, max(freedom, 1), together / apart) < _SEEDS_AGREE_AT:
        freedom = min(freedom, seeds - 1)
    return math.sqrt(max(apart, together) + float(added @ added)), freedom
