import numpy as np
import pytest

from grpo_probe.charts.words.cautions import by_topic
from grpo_probe.notes import caution, merged, warning
from grpo_probe.probe.table import CellInfo
from tests.helpers import by_code, read_rows, rows_of

SPREAD = [0.0, 1, 2, 3, 4, 5, 6, 7]
HALF = [False] * 4 + [True] * 4
ANCHORED = [CellInfo("a", is_stochastic=False), CellInfo("c", anchor="a")]


def cautions(groups, anchor=3.0, **columns):
    """The cautions on a cell that, left as it is, raises none."""
    columns = {"success": [HALF] * len(groups)} | columns
    anchors = rows_of([[anchor]] * len(groups), cell="a")
    return by_code(read_rows(rows_of(groups, **columns) + anchors, ANCHORED).advice.cautions)


def test_a_sound_cell_raises_none():
    progress = [SPREAD] * 15
    assert cautions(progress, progress_final_cm=progress, grasped_progress_cm=progress) == {}


def test_spread_from_knock_aways_is_named_and_the_decision_stands():
    knocked = [[-6.0, 4, 4.1, 4, 4.2, 4, 4.1, 4]] * 15
    assert set(cautions(knocked, progress_final_cm=knocked)) == {"knock-away"}
    assert cautions(knocked) == {}  # the measure is missing
    assert read_rows(rows_of(knocked, progress_final_cm=knocked)).verdict.decision == "train"


@pytest.mark.parametrize(("success", "code"), [(False, "no-success"), (True, "at-ceiling")])
def test_spread_without_mixed_outcomes(success, code):
    assert set(cautions([SPREAD] * 15, success=success)) == {code}


def test_progress_without_a_grasp_is_unearned():
    groups = [SPREAD] * 15
    assert set(cautions(groups, progress_final_cm=groups, grasped_progress_cm=0.0)) == {"unearned"}


def test_few_draws_and_no_anchor():
    assert set(cautions([SPREAD[2:6]] * 15, success=[HALF[2:6]] * 15)) == {"few-draws"}
    assert set(cautions([SPREAD] * 15, anchor=None)) == {"no-anchor"}


def test_a_spread_near_the_bar_is_fragile():
    unit = (np.array(SPREAD) - 3.5) / np.std(SPREAD)
    found = cautions([(3 + unit * std).tolist() for std in [0.1] * 7 + [0.4] * 8])
    assert set(found) == {"fragile"}


def test_a_long_tail_makes_the_cost_wide():
    costs = [-1.6 + 0.01 * seed for seed in range(13)] + [-0.2, 1.2]
    groups = [[3 + cost + each - 3.5 for each in SPREAD] for cost in np.array(costs) - 0.25]
    assert "wide-cost" in cautions(groups)


def test_failures_give_the_spread_with_and_without():
    groups = [[*SPREAD[:7], 30.0]] * 15
    figures = cautions(groups, decode_failures=[[0] * 7 + [2]] * 15)["failures"].figures
    spreads = figures["spread_with"], figures["spread_without"]
    assert spreads == pytest.approx((np.std(groups[0]), 2))


def test_a_reward_that_penalises_success_is_parked():
    def advice(success):
        return read_rows(rows_of([SPREAD] * 15, success=[success] * 15)).advice

    assert advice(HALF).decision == "unsure" and advice(HALF[::-1]).decision == "park"
    assert advice(HALF[::-1]).coded_reasons[1].code == "reward-against-goal"


def test_the_most_serious_comes_first_and_those_with_one_cause_share_a_topic():
    rows = rows_of([SPREAD[:3]] * 15, success=True, decode_failures=1)
    rows += rows_of([[3.0]] * 15, cell="a", success=True)
    topics = by_topic(read_rows(rows, ANCHORED).advice.cautions)
    expected = [["failures"], ["at-ceiling", "anchor-at-ceiling"], ["few-draws"]]
    assert [topic.codes for topic in topics] == expected


def test_rare_success_joins_the_envs_own_caution_about_the_same_cell():
    spills = [caution("spill", cell, declared="Mind it.", share=0.6) for cell in "abc"]
    rare = [
        caution("no-success", cell, rate=rate, mixed_fraction=0, is_shaped=True)
        for cell, rate in (("a", 0.1), ("d", 0))
    ]
    of_the_env, of_success = by_topic([*spills, *rare])
    assert (of_the_env.notes, of_success.notes) == ([*spills, rare[0]], [rare[1]])
    assert of_the_env.in_brief.count("Mind it.") == 1 and "b, c" in of_the_env.in_brief


def test_a_note_that_cells_share_is_given_once():
    other = warning("groups-left-out", "b", count=1, groups=9)
    notes = [warning("saturated", "a"), other, warning("saturated", "b")]
    assert merged(notes) == [warning("saturated", "a", "b"), other]
