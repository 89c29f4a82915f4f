import math

import numpy as np
import pytest
from scipy import stats

from grpo_probe.probe.analysis.measure.statistics import registered_interval
from grpo_probe.probe.table import CellInfo
from tests.helpers import read_rows, rows_of


def test_spread_live_and_mixed_by_hand():
    success = [[False] * 3 + [True], [False] * 4, [True] * 4]
    cell = read_rows(rows_of([[1, 2, 3, 4], [0.35] * 4, [0, 4, 0, 4]], success=success)).cells["c"]
    assert cell.median_std == pytest.approx(math.sqrt(1.25))
    assert cell.median_std_ddof1 == pytest.approx(math.sqrt(5 / 3))
    assert (cell.groups, cell.live_fraction, cell.mixed_fraction) == (3, 2 / 3, 1 / 3)
    assert cell.clears and cell.cost is None and cell.guards.knock_aways is None


def test_cost_is_paired_by_seed():
    rows = rows_of([[9, 11], [99, 99], [1, 5]]) + rows_of([[11], [100]], cell="anchor")
    cells = [CellInfo("anchor", is_stochastic=False), CellInfo("c", anchor="anchor")]
    reads = read_rows(rows, cells)
    assert list(reads.cells) == ["c"]
    assert (reads.cells["c"].cost.mean, reads.cells["c"].cost.ci95) == (-1, (-1, -1))


def test_a_cell_that_is_its_own_anchor_keeps_draw_zero_out_of_the_group():
    cell = read_rows(rows_of([[10, 1, 3]] * 2), [CellInfo("c", anchor="c")]).cells["c"]
    assert (cell.median_std, cell.cost.mean, cell.episodes) == (1, -8, 4)


@pytest.mark.parametrize("size", [15, 2500])
def test_the_interval_agrees_with_scipys_bootstrap(size):
    values = np.random.default_rng(1).exponential(size=size)
    expected = stats.bootstrap((values,), np.mean, method="percentile", rng=2).confidence_interval
    assert registered_interval(values) == pytest.approx(
        expected, abs=0.03 * (expected[1] - expected[0])
    )
    assert registered_interval(values) == registered_interval(values)


def test_guards_by_hand():
    rewards = [[-1, -0.99, 3, 8]]
    rows = rows_of(
        rewards,
        progress_final_cm=rewards,
        progress_cm=[[0, 0, 8, 8]],
        final_upright=[[0.89, 0.9, 0, 1]],
        success=[[False, False, False, True]],
        reset_strikes=0,
    )
    assert read_rows(rows).cells["c"].guards.model_dump() == {
        "knock_aways": 1,
        "tipped": 2,
        "successes": 1,
        "reset_strikes": 0,
        "median_best_point_std": 4,
    }


def test_non_finite_rewards_are_named_and_never_zeroed():
    reads = read_rows(rows_of([[1, 3, math.inf], [5, math.nan, None]]))
    cell = reads.cells["c"]
    assert (cell.groups, cell.groups_left_out, cell.median_std) == (1, 1, 1)
    assert reads.warnings[0].figures["count"] == 3
    assert "seed 0 draw 2 (inf)" in reads.warnings[0].text


def test_seeds_that_share_a_start_are_one_group():
    starts = [["a", "a"], ["b", "b"], ["a", "a"]]
    cell = read_rows(rows_of([[0, 4], [1, 1], [4, 0]], start_digest=starts)).cells["c"]
    assert (cell.groups, cell.max_std) == (2, 2)


def test_seeds_that_only_look_alike_stay_apart():
    reads = read_rows(rows_of([[seed, seed + 0.01] for seed in range(5)], start_digest="same"))
    assert (reads.cells["c"].groups, reads.verdict.decision) == (5, "park")
    assert reads.warnings[0].code == "start-partly-hidden"


def test_a_two_valued_reward_clears_by_its_mixed_fraction():
    reads = read_rows(rows_of([[-5, 15]] + [[-5, -5]] * 4), effect=None)
    cell = reads.cells["c"]
    assert (cell.median_std, cell.mixed_fraction, cell.success_rate) == (0, 0.2, 0.1)
    assert (reads.thresholds.effect, reads.verdict.decision) == (2, "train")
    assert read_rows(rows_of([[0, 1]] + [[0, 0]] * 5), effect=None).verdict.decision == "park"


def test_without_an_effect_only_a_reward_that_never_varies_is_decided():
    assert (
        read_rows(rows_of([[0.1] * 3, [0.7] * 3, [9] * 3]), effect=None).verdict.decision == "park"
    )
    reads = read_rows(rows_of([[1, 2, 4]]), effect=None)
    assert (reads.verdict.decision, reads.verdict.reasons[0].code) == ("undecided", "needs-effect")
    assert reads.cells["c"].clears is None


@pytest.mark.parametrize(("broken", "decision"), [(1, "train"), (2, "invalid")])
def test_over_five_percent_of_failures_are_invalid(broken, decision):
    rows = rows_of([list(range(20))])
    for row in rows[:broken]:
        row.update(reward=None, failure="non-finite action")
    assert read_rows(rows).verdict.decision == decision


def test_a_reset_strike_is_invalid():
    assert read_rows(rows_of([[1, 2, 4]], reset_strikes=[[0, 3, 0]])).verdict.decision == "invalid"
