"""The statistics behind the reads, as pure functions of arrays."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from grpo_probe.arrays import Array

BOOTSTRAP_RESAMPLES = 10_000
ANALYTIC_ABOVE_GROUPS = 2_000
NORMAL_975 = 1.959964
_HALF_TAIL_AT_VALUES = 40
_RESAMPLING_SEED = 0
_VALUES_PER_BLOCK = 1_000_000


def group_means(values: Array, group: Array) -> Array:
    """(groups,) means of (rows,) values. `group` numbers the rows' groups from 0, in order."""
    return np.asarray(np.bincount(group, values) / np.bincount(group))


def deviations(values: Array, group: Array) -> Array:
    """(rows,): each value minus its group's mean, and exactly 0 in a group of equal values."""
    first_rows = np.flatnonzero(np.diff(group, prepend=-1))
    shifted = values - values[first_rows][group]
    return np.asarray(shifted - group_means(shifted, group)[group])


def group_stds(values: Array, group: Array, ddof: int = 0) -> Array:
    """(groups,) standard deviations."""
    squares = np.bincount(group, deviations(values, group) ** 2)
    return np.asarray(np.sqrt(squares / (np.bincount(group) - ddof)))


def noise_floor(stds: Array) -> float:
    """The root mean square of groups' stds. It is steadier than their median."""
    return float(np.sqrt(np.mean(stds**2)))


def resamples(size: int, count: int) -> Iterator[Array]:
    """Seeded bootstrap indices, in (some of count, size) blocks that bound the memory."""
    rng = np.random.default_rng(_RESAMPLING_SEED)
    block = max(1, _VALUES_PER_BLOCK // size)
    for done in range(0, count, block):
        yield rng.integers(size, size=(min(block, count - done), size))


def registered_interval(values: Array) -> tuple[float, float]:
    """The percentile bootstrap interval of the registered rule. On few values it is too narrow."""
    if len(values) > ANALYTIC_ABOVE_GROUPS:
        return student_interval(values, 0.025)
    # By hand, since importing scipy.stats would take half of the time that a read has.
    blocks = resamples(len(values), BOOTSTRAP_RESAMPLES)
    means = np.concatenate([values[block].mean(axis=1) for block in blocks])
    low, high = np.quantile(means, [0.025, 0.975])
    return float(low), float(high)


def mean_interval(
    values: Array, gap: float | None = None, starts_each: float = 1
) -> tuple[float, float]:
    """An interval that holds the mean at least 95% of the time, under a long tail too.

    `gap` is given for differences of a two-valued reward, which lie between -gap and gap. Each
    value may be the mean of several starts.
    """
    if len(values) > ANALYTIC_ABOVE_GROUPS:
        return student_interval(values, 0.025)
    if gap is None:
        # The fewer the seeds, the likelier they are to miss a long tail of rewards altogether.
        tail = 0.025 * len(values) / (len(values) + _HALF_TAIL_AT_VALUES)
        ends = [*student_interval(values, tail), *_bootstrap_t_interval(values, tail)]
        return min(ends), max(ends)
    # A rare difference may not have shown at all, so one of each sign is added to those that have.
    rare = gap / math.sqrt(starts_each)
    low, high = student_interval(np.append(values, [-rare, rare]), 0.025)
    mean = float(values.mean())
    return max(-gap, min(low, mean)), min(gap, max(high, mean))


def student_interval(values: Array, tail: float) -> tuple[float, float]:
    from scipy.special import stdtrit

    half_width = stdtrit(len(values) - 1, 1 - tail) * values.std(ddof=1) / np.sqrt(len(values))
    return float(values.mean() - half_width), float(values.mean() + half_width)


def _bootstrap_t_interval(values: Array, tail: float) -> tuple[float, float]:
    mean, std = float(values.mean()), float(values.std())
    if np.ptp(values) == 0:
        return mean, mean
    blocks = (values[block] for block in resamples(len(values), BOOTSTRAP_RESAMPLES))
    t = [(b.mean(axis=1) - mean) / np.maximum(b.std(axis=1), 1e-12 * std) for b in blocks]
    low, high = np.quantile(np.concatenate(t), [tail, 1 - tail])
    # A resample that misses a few rare values has no std, and would send an end to infinity.
    ends = np.clip([mean - high * std, mean - low * std], *_widest_interval(values, tail))
    return float(ends[0]), float(ends[1])


def _widest_interval(values: Array, tail: float) -> tuple[float, float]:
    """Student's interval, with the range term of the empirical Bernstein bound on either side."""
    mean, least, most = float(values.mean()), float(values.min()), float(values.max())
    low, high = student_interval(values, tail)
    share = 7 / 3 * math.log(1 / tail) / (len(values) - 1)
    return max(least, low - share * (mean - least)), min(most, high + share * (most - mean))


def median_interval(values: Array) -> tuple[float, float] | None:
    """The order statistics that hold the median at least 95% of the time. It takes 6 values."""
    count = len(values)
    if count > ANALYTIC_ABOVE_GROUPS:
        outside = int((count - NORMAL_975 * math.sqrt(count)) / 2)
    else:
        tails = itertools.accumulate(math.comb(count, below) for below in range(count))
        outside = sum(1 for _ in itertools.takewhile(lambda tail: 40 * tail <= 2**count, tails))
    if outside == 0:
        return None
    ordered = np.sort(values)
    return float(ordered[outside - 1]), float(ordered[-outside])


def share_interval(share: float, independent: float) -> tuple[float, float]:
    """Clopper and Pearson's 95% interval, for a share of so many independent trials."""
    from scipy.special import betaincinv

    hits, misses = share * independent, (1 - share) * independent
    low = betaincinv(hits, misses + 1, 0.025) if hits > 0 else 0
    high = betaincinv(hits + 1, misses, 0.975) if misses > 0 else 1
    return float(low), float(high)


def pass_at_k(successes: Array, draws: Array, k: int) -> float:
    """The unbiased chance that k of a group's draws hold a success, averaged over groups.

    A group of fewer draws counts as it stands: dropping it would favour those that never broke.
    """
    all_fail = np.ones(len(draws))
    for taken in range(k):
        left = draws - taken
        all_fail *= np.where(left > 0, np.maximum(left - successes, 0) / np.maximum(left, 1), 1)
    return float(1 - all_fail.mean())


def weighted_medians(values: Array, weights: Array) -> Array:
    """(resamples,) medians, where (resamples, values) `weights` count the copies of each."""
    order = values.argsort()
    twice_below = 2 * weights[:, order].cumsum(axis=1)
    total = twice_below[:, -1:] // 2
    lower, upper = (twice_below >= total).argmax(axis=1), (twice_below > total).argmax(axis=1)
    return np.asarray((values[order][lower] + values[order][upper]) / 2)


def normal_upper_ends(values: Array, weights: Array) -> Array:
    """The upper end of the normal 95% interval on the mean, for each row of `weights`."""
    sizes, centred = weights.sum(axis=1).clip(1), values - values.mean()
    means = weights @ centred / sizes
    variances = (weights @ centred**2 / sizes - means**2).clip(0)
    return np.asarray(values.mean() + means + NORMAL_975 * np.sqrt(variances / sizes))
