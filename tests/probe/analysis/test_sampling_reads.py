import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from grpo_probe.probe.analysis.measure.presets import advantages
from grpo_probe.probe.analysis.measure.statistics import median_interval
from grpo_probe.probe.table import CellInfo
from grpo_probe.probe.trainers import PRESETS
from tests.helpers import read_rows, rows_of

ANCHORED = [CellInfo("a", is_stochastic=False), CellInfo("c", anchor="a")]
REWARDS = st.integers(-640, 640).map(lambda whole: whole / 64)
GROUPS = st.lists(st.lists(REWARDS, min_size=3, max_size=7), min_size=2, max_size=9)


def test_pass_at_k_and_survival_equal_a_count_over_subsets():
    groups = [[1.0] * wins + [0.0] * (8 - wins) for wins in (0, 1, 4, 8)]
    cell = read_rows(rows_of(groups), effect=None).cells["c"]
    for entry in cell.trainers["simplevla"]:
        wins = [sum(s) for group in groups for s in itertools.combinations(group, entry.draws)]
        mixed = np.mean([0 < each < entry.draws for each in wins])
        assert cell.pass_at_k[entry.draws] == pytest.approx(np.mean(np.array(wins) > 0))
        assert entry.kept == pytest.approx(mixed)
        assert entry.episodes_per_batch == round(64 * entry.draws / mixed)
    assert [(each.draws, each.kept) for each in cell.trainers["verl"]] == [(2, 1), (4, 1), (8, 1)]
    assert cell.trainers["verl"][-1].with_signal == 0.5


def test_rlpr_drops_groups_under_half_the_mean_std():
    cell = read_rows(rows_of([[0, 0.2], [0, 2], [0, 4]])).cells["c"]
    assert cell.trainers["rlpr"][0].kept == pytest.approx(2 / 3)
    assert "simplevla" not in cell.trainers  # it needs success


def test_each_preset_scales_advantages_its_own_way():
    rewards, group = np.array([0.0, 2, 0, 6]), np.array([0, 0, 1, 1])
    assert advantages(rewards, group, PRESETS["trl"])[1] == pytest.approx(1 / (2**0.5 + 1e-4))
    assert advantages(rewards, group, PRESETS["verl"])[3] == pytest.approx(0.5**0.5, abs=1e-6)
    assert advantages(rewards, group, PRESETS["flow-grpo"])[3] == pytest.approx(3 / (6**0.5 + 1e-4))


@pytest.mark.parametrize("count", [6, 15, 60, 3000])
def test_the_interval_on_the_spread_is_the_tightest_with_95_percent(count):
    low, high = median_interval(np.arange(count, dtype=float))
    assert high == count - 1 - low
    assert 2 * stats.binom.cdf(low, count, 0.5) <= 0.05 < 2 * stats.binom.cdf(low + 2, count, 0.5)


def anchored_rows(groups, unit=1.0):
    scaled = [[unit * each for each in group] for group in groups]
    anchors = rows_of([group[:1] for group in scaled], cell="a")
    return rows_of([group[1:] for group in scaled]) + anchors


@given(GROUPS, st.randoms())
def test_row_order_changes_nothing(groups, random):
    rows = anchored_rows(groups)
    assert read_rows(random.sample(rows, len(rows)), ANCHORED) == read_rows(rows, ANCHORED)


@given(GROUPS, st.integers(-12, 12))
def test_reads_scale_with_the_rewards_unit(groups, power):
    unit = 2.0**power  # exact, so that no tie with a threshold breaks the other way
    plain = read_rows(anchored_rows(groups), ANCHORED)
    scaled = read_rows(anchored_rows(groups, unit), ANCHORED, effect=unit)
    before, after = plain.cells["c"], scaled.cells["c"]
    assert after.median_std == pytest.approx(unit * before.median_std)
    assert after.cost.ci95 == pytest.approx([unit * end for end in before.cost.ci95])
    for name in "live_fraction", "mixed_fraction", "clears", "trainers", "variance":
        assert getattr(after, name) == getattr(before, name)
    for name in "decision", "order", "stability":
        assert getattr(scaled.verdict, name) == getattr(plain.verdict, name)


def test_a_group_that_lost_a_draw_still_counts():
    cell = read_rows(rows_of([[1.0] + [0.0] * 6] + [[0.0] * 8] * 3), effect=None).cells["c"]
    assert cell.pass_at_k[8] == cell.trainers["simplevla"][-1].kept == 0.25
