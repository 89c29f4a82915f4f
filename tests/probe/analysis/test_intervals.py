"""Each interval holds its level at the sizes that people use."""

import numpy as np
import pytest

from benchmarks.coverage import WORLDS
from grpo_probe.charts.summary import cell_table
from grpo_probe.probe.analysis import statistics
from grpo_probe.probe.analysis.presets import passes_rlpr
from grpo_probe.probe.table import CellInfo
from tests.helpers import read_rows, rows_of

PROBES = 1000
LEAST = 0.936  # 95%, less two standard errors of that many probes


def coverage(intervals, truth):
    return np.mean([low <= truth <= high for low, high in intervals])


@pytest.mark.parametrize("seeds", [6, 15, 60])
@pytest.mark.parametrize("world", ["wide and cheap", "knock-away tail"])
def test_the_cost_and_the_spread_are_covered(monkeypatch, world, seeds):
    monkeypatch.setattr(statistics, "BOOTSTRAP_RESAMPLES", 500)
    rewards = WORLDS[world].sample(200_000, np.random.default_rng(0))
    costs, stds = rewards[:, 1:].mean(axis=1) - rewards[:, 0], rewards[:, 1:].std(axis=1)
    of_costs, of_stds = (each[: PROBES * seeds].reshape(PROBES, seeds) for each in (costs, stds))
    assert coverage(map(statistics.mean_interval, of_costs), costs.mean()) >= LEAST
    assert coverage(map(statistics.median_interval, of_stds), np.median(stds)) >= LEAST


@pytest.mark.parametrize("seeds", [10, 15, 200])
@pytest.mark.parametrize(("up", "down"), [(0.03, 0), (0.1, 0.01), (0.4, 0.1), (0.9, 0)])
def test_a_paired_change_in_success_is_covered(seeds, up, down):
    rng = np.random.default_rng(0)
    changes = rng.choice([1.0, -1, 0], (PROBES, seeds), p=[up, down, 1 - up - down])
    assert coverage((statistics.mean_interval(each, gap=1) for each in changes), up - down) >= LEAST


def test_a_cell_that_is_its_own_anchor_shows_no_cost_and_is_not_judged_by_it():
    groups = np.random.default_rng(0).normal(size=(15, 9)) + np.eye(9)[0] * 5
    reads = read_rows(rows_of(groups), [CellInfo("c", anchor="c")])
    assert reads.cells["c"].cost.is_control and reads.cells["c"].cost.mean < -4
    assert reads.verdict.decision == "train" and "anchor" not in " ".join(reads.verdict.reasons)
    assert "own anchor" in cell_table(reads)[1]


def test_a_noisier_flow_cell_is_not_passed_over_for_its_cost():
    noise = np.random.default_rng(0).normal(size=(15, 8))
    rows = rows_of([[0.0]] * 15, "a") + rows_of(noise, "calm") + rows_of(2 * noise - 3, "noisy")
    cells = [CellInfo(name, name != "a", "flow", "a") for name in ("a", "calm", "noisy")]
    reads = read_rows(rows, cells)
    assert (reads.verdict.order, reads.advice.order[0].cell) == (["calm"], "noisy")


def test_rlprs_filter_keeps_no_group_without_spread():
    assert not passes_rlpr(np.zeros(4), running_mean_std=0.0).any()
