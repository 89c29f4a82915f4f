import itertools

import numpy as np
import polars as pl
import pytest

from grpo_probe.arrays import to_bfloat16
from grpo_probe.probe.analysis.measure import statistics
from grpo_probe.probe.analysis.measure.strata import Strata
from grpo_probe.probe.analysis.signal.agreement import Group, agreement
from grpo_probe.probe.analysis.signal.task_agreement import within_tasks
from grpo_probe.probe.table import CellInfo
from tests.helpers import read_rows, rows_of

TASKS, SEEDS = 10, 12
CROSSED = Strata.of(
    pl.DataFrame(
        list(itertools.product(range(TASKS), range(SEEDS))), ["task", "seed"], orient="row"
    )
)


def test_with_every_seed_in_every_task_the_observations_are_the_seeds_means():
    values = np.random.default_rng(0).normal(size=(TASKS, SEEDS))
    assert CROSSED.by_seed(values.ravel()) == pytest.approx(values.mean(axis=0))


def test_with_seeds_of_their_own_the_error_is_the_stratified_one():
    values = np.random.default_rng(0).normal(size=(TASKS, SEEDS)) + 100 * np.arange(TASKS)[:, None]
    by_seed = Strata(CROSSED.task, np.arange(values.size)).by_seed(values.ravel())
    assert by_seed.mean() == pytest.approx(values.mean())
    assert by_seed.var(ddof=1) == pytest.approx(values.var(axis=1, ddof=1).mean())


def test_intervals_hold_when_a_seed_is_alike_in_every_task_where_plain_ones_do_not():
    rng, hits = np.random.default_rng(0), []
    for _ in range(100):
        values = (rng.normal(size=SEEDS) + 0.3 * rng.normal(size=(TASKS, SEEDS))).ravel()
        signs = np.sign(values) * (np.abs(values) > 1)
        intervals = [
            CROSSED.mean_interval(values, None),
            CROSSED.mean_interval(signs, 1.0),
            CROSSED.median_interval(values),
            statistics.median_interval(values),
        ]
        hits.append([low <= 0 <= high for low, high in intervals])
    *ours, plain = np.mean(hits, axis=0)
    assert min(ours) >= 0.9 and plain < 0.7


def test_differences_between_tasks_do_not_widen_the_interval():
    noise = np.random.default_rng(0).normal(size=(TASKS, SEEDS))
    apart = noise + 50 * (np.arange(TASKS)[:, None] - 4.5)
    assert CROSSED.mean_interval(apart.ravel(), None) == pytest.approx(
        CROSSED.mean_interval(noise.ravel(), None)
    )


def test_tasks_that_share_a_start_do_not_vouch_for_each_other():
    """Each start has a direction of its own, the same in every task, and none carries over."""
    rng, groups = np.random.default_rng(0), []
    directions = np.linalg.qr(rng.normal(size=(16, SEEDS)))[0].T
    for _, seed in itertools.product(range(TASKS), range(SEEDS)):
        vectors = rng.normal(size=(8, 16))
        rewards = vectors @ directions[seed]
        groups.append(Group(rewards - rewards.mean(), list(to_bfloat16(vectors)), start=seed))
    assert agreement(groups, 0.01).p > 0.05
    assert agreement([each._replace(start=None) for each in groups], 0.01).p < 0.01


def test_the_read_within_tasks_keeps_its_error_rate_on_luck():
    rng, p_values = np.random.default_rng(0), []

    def lucky_group():
        rewards = rng.permutation([-1.0, -1.0, -1.0, 3.0])
        return Group(rewards, list(to_bfloat16(rng.exponential(size=(4, 6)))))

    for _ in range(60):
        tasks = {task: [lucky_group() for _ in range(size)] for task, size in zip("abc", (2, 4, 8))}  # noqa: B905
        p_values.append(within_tasks(tasks, 0.1)[0].p)
    assert np.mean(np.array(p_values) <= 0.1) <= 0.2 and 0.4 < np.mean(p_values) < 0.6


def test_a_suite_at_the_ceiling_is_parked_though_one_task_slips_a_few_times():
    solved, slips = [[1.0] * 8] * 15, [[1.0] * 8] * 11 + [[0.0] + [1.0] * 7] * 4
    rows = [row for n in range(5) for row in rows_of(solved if n else slips, task=str(n))]
    reads = read_rows(rows, effect=None)
    assert reads.advice.decision == "park" and reads.tasks["0"].cells["c"].clears
    assert {task.decision for task in reads.tasks.values()} == {"solved"}


def test_a_tables_tasks_come_in_the_order_of_their_numbers():
    mixed, solved = [[0.0, 1.0]] * 6, [[1.0, 1.0]] * 6
    rows = [row for n in (10, 9, 2) for row in rows_of(solved if n == 9 else mixed, task=f"t{n}")]
    reads = read_rows(rows, effect=None)
    assert (list(reads.tasks), reads.tasks_to_train) == (["t2", "t9", "t10"], ["t2", "t10"])


def test_a_task_is_not_worth_training_for_clearing_in_a_cell_that_is_not_advised():
    mixed, solved, slips = [[0.0, 1.0]] * 8, [[1.0, 1.0]] * 8, [[1.0, 1.0]] * 6 + [[0.0, 1.0]] * 2
    rows = rows_of(mixed, "good", task="a") + rows_of(solved, "good", task="b")
    rows += rows_of(solved, "poor", task="a") + rows_of(slips, "poor", task="b")
    reads = read_rows(rows, [CellInfo("good"), CellInfo("poor")], effect=None)
    assert (reads.tasks_judged_in, reads.tasks_to_train) == ("good", ["a"])
    assert reads.tasks["b"].decision == "solved" and reads.tasks["b"].cells["poor"].clears
