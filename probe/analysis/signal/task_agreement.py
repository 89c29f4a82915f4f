"""The agreement of groups within each task of a suite, and between its tasks."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from grpo_probe.arrays import Array
from grpo_probe.probe.analysis.signal import agreement
from grpo_probe.probe.analysis.signal.agreement import Agreement, AgreementTest, Group

# From a generator and a count to (statistics, count) values; without one, under the real rewards.
_Statistics = Callable[[np.random.Generator | None, int], Array]


class BetweenTasks(NamedTuple):
    with_the_rest: dict[str, Agreement]  # each task's updates against those of all the others
    pair_z: dict[tuple[str, str], float]  # the same for each pair, where under 0 means opposed


def within_tasks(
    tasks: Mapping[str, Sequence[Group]], level: float
) -> tuple[Agreement, dict[str, Agreement]]:
    """Compare groups only within each task, where one task's signal is not drowned by the rest.

    The statistic is the largest z among the tasks and their sum.
    """
    tests = {task: AgreementTest(groups) for task, groups in tasks.items() if len(groups) >= 2}
    if not tests:
        return Agreement(0.0, 1.0), {}

    def statistics(rng: np.random.Generator | None, count: int) -> Array:
        of_tasks = np.array([test.statistics(rng, count) for test in tests.values()])
        return np.vstack([of_tasks, of_tasks.sum(axis=0)])

    found = _against_the_largest(statistics, level, seed=1)
    return max(found, key=lambda each: each.z), dict(zip(tests, found, strict=False))


def between_tasks(tasks: Mapping[str, Sequence[Group]], level: float) -> BetweenTasks:
    """Only a task's own rewards are shuffled, so a task of luck gains nothing from the others."""
    if len(tasks) < 2:
        return BetweenTasks({}, {})
    scale = agreement.whitening(list(tasks.values()))

    def weights(groups: Sequence[Group], rng: np.random.Generator | None, count: int) -> Array:
        vectors = agreement.whitened(groups, scale)
        return np.hstack(list(agreement.unit_weights(groups, vectors, rng, count)))

    sums = np.vstack([weights(g, None, 1) @ agreement.whitened(g, scale) for g in tasks.values()])
    # For each task, (episodes, tasks): its vectors along each task's summed update.
    along = [agreement.whitened(groups, scale) @ sums.T for groups in tasks.values()]

    def products(number: int, rng: np.random.Generator | None, count: int) -> Array:
        """(count, tasks): the sum of this task's cosines with each other task."""
        found = weights(list(tasks.values())[number], rng, count) @ along[number]
        return np.where(np.arange(len(tasks)) == number, 0.0, found)

    def with_the_rest(rng: np.random.Generator | None, count: int) -> Array:
        return np.array([products(n, rng, count).sum(axis=1) for n in range(len(tasks))])

    rng = np.random.default_rng(2)
    variances = np.array([products(n, rng, agreement.SHUFFLES).var(0) for n in range(len(tasks))])
    # Either task's noise could turn the product, even where both have a signal.
    z = sums @ sums.T / np.sqrt(variances + variances.T + 1e-6)
    pairs = itertools.combinations(enumerate(tasks), 2)
    return BetweenTasks(
        dict(zip(tasks, _against_the_largest(with_the_rest, level, seed=3), strict=True)),
        {(first, second): float(z[a, b]) for (a, first), (b, second) in pairs},
    )


def _against_the_largest(statistics: _Statistics, level: float, seed: int) -> list[Agreement]:
    """Each p is against the shuffles' largest z, so it allows for there being many.

    That is Westfall and Young's method.
    """
    rng = np.random.default_rng(seed)
    raw = np.hstack([statistics(None, 1), statistics(rng, agreement.SHUFFLES)])
    while True:
        # The real rewards are standardised with the shuffles, so that all are treated alike.
        std = raw.std(axis=1, keepdims=True)
        z = (raw - raw.mean(axis=1, keepdims=True)) / np.where(std > 1e-3, std, np.inf)
        p = (z.max(axis=0) >= z[:, :1] - 1e-3).mean(axis=1)
        is_precise = raw.shape[1] > agreement.SHUFFLES_PER_LEVEL / level
        if is_precise or p.min() * raw.shape[1] > agreement.CLEARLY_CHANCE:
            break
        raw = np.hstack([raw, statistics(rng, agreement.SHUFFLES)])
    null = agreement.middle_95(z.max(axis=0)[1:])
    return [Agreement(round(float(n), 2), float(q), null) for n, q in zip(z[:, 0], p, strict=True)]
