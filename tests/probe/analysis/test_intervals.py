"""Each interval holds its level at the sizes that people use."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.coverage import WORLDS
from grpo_probe.charts.summary import spread_table
from grpo_probe.probe.analysis.measure import statistics
from grpo_probe.probe.analysis.measure.presets import passes_rlpr
from grpo_probe.probe.analysis.measure.strata import Strata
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
    assert reads.verdict.decision == "train" and reads.verdict.reasons[1].figures["cost"] is None
    assert "own anchor" in spread_table(reads)[1]


def test_a_noisier_flow_cell_is_not_passed_over_for_its_cost():
    noise = np.random.default_rng(0).normal(size=(15, 8))
    rows = rows_of([[0.0]] * 15, "a") + rows_of(noise, "calm") + rows_of(2 * noise - 3, "noisy")
    cells = [CellInfo(name, name != "a", "flow", "a") for name in ("a", "calm", "noisy")]
    reads = read_rows(rows, cells)
    assert (reads.verdict.order, reads.advice.leading.cell) == (["calm"], "noisy")


def test_rlprs_filter_keeps_no_group_without_spread():
    assert not passes_rlpr(np.zeros(4), running_mean_std=0.0).any()


def one_task(starts):
    return Strata(np.zeros(starts, int), np.arange(starts))


def test_a_success_rate_of_independent_episodes_or_of_none_has_the_exact_interval():
    assert one_task(15).success_interval(np.zeros(15), np.full(15, 8)) == pytest.approx(
        (0, 1 - 0.025 ** (1 / 15))
    )
    exact = stats.binomtest(6, 15).proportion_ci()
    successes = (np.arange(15) < 6).astype(int)
    for draws in 1, 8:  # the draws of a start that all end alike are one trial
        found = one_task(15).success_interval(draws * successes, np.full(15, draws))
        assert found == pytest.approx(tuple(exact))


@pytest.mark.parametrize("rate", [0.05, 0.5])
@pytest.mark.parametrize("likeness_of_starts", [0.3, 3, 300])
def test_a_success_rates_interval_covers_however_much_the_starts_differ(rate, likeness_of_starts):
    rng = np.random.default_rng(0)
    of_starts = rng.beta(rate * likeness_of_starts, (1 - rate) * likeness_of_starts, (1000, 15))
    ends = [one_task(15).success_interval(rng.binomial(8, p), np.full(15, 8)) for p in of_starts]
    assert np.mean([low <= rate <= high for low, high in ends]) >= 0.93
    assert np.mean([high - low for low, high in ends]) < 0.5
