"""The statistics behind the reads, as pure functions of arrays."""

from collections.abc import Iterator

import numpy as np

from grpo_probe.arrays import Array

BOOTSTRAP_RESAMPLES = 10_000
ANALYTIC_ABOVE_GROUPS = 2_000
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
    """The root mean square of groups' stds. Unlike their median, it does not jump with luck."""
    return float(np.sqrt(np.mean(stds**2)))


def resamples(size: int, count: int) -> Iterator[Array]:
    """Seeded bootstrap indices, in (some of count, size) blocks that bound the memory."""
    rng = np.random.default_rng(_RESAMPLING_SEED)
    block = max(1, _VALUES_PER_BLOCK // size)
    for done in range(0, count, block):
        yield rng.integers(size, size=(min(block, count - done), size))


def mean_interval(values: Array) -> tuple[float, float]:
    """A 95% percentile bootstrap interval on the mean, or Student's for very many values."""
    if len(values) > ANALYTIC_ABOVE_GROUPS:
        half_width = float(student_half_width(values))
        return float(values.mean()) - half_width, float(values.mean()) + half_width
    # By hand, since importing scipy.stats would take half of the time that a read has.
    blocks = resamples(len(values), BOOTSTRAP_RESAMPLES)
    means = np.concatenate([values[block].mean(axis=1) for block in blocks])
    low, high = np.quantile(means, [0.025, 0.975])
    return float(low), float(high)


def student_half_width(values: Array) -> Array:
    """Half of Student's 95% interval on the mean over the last axis, which has 2 or more values."""
    from scipy.special import stdtrit

    count = values.shape[-1]
    return np.asarray(stdtrit(count - 1, 0.975) * values.std(axis=-1, ddof=1) / np.sqrt(count))
