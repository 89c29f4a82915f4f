"""The study's scoring, and that the published figures follow from its results."""

from collections import Counter

import numpy as np
import polars as pl
import pytest

from benchmarks.forecast import cases, curve_scoring, records, scoring, vla_curves
from benchmarks.forecast.sets import SETS
from grpo_probe.probe.analysis.forecast.track_record import track_record
from grpo_probe.probe.trainers import TRAINERS, schedule_for
from grpo_probe.probe.trainers.rlinf.published import published_curves
from tests.helpers import ROOT


def test_unsure_decides_nothing_and_counts_as_wrong_on_both_sides():
    table = {
        "gains": np.array([True, True, True, True, False, False]),
        "said": np.array(["train", "train", "park", "unsure", "park", "unsure"]),
    }
    assert scoring.decided(table, "said") == 4 / 6
    assert scoring.right_to_train(table, "said") == 1
    assert scoring.right_to_park(table, "said") == 1 / 2
    assert scoring.balanced_accuracy(table, "said") == 0.5


def test_a_resample_takes_whole_tasks():
    frame = pl.DataFrame({"task": list("aaab")})
    found = {"".join(sorted(each["task"])) for each in scoring.resampled_by_task(frame, 50)}
    assert found == {"aaaaaa", "aaab", "bb"}


def test_a_measured_gain_may_miss_the_interval_by_its_own_error():
    assert scoring.holds(1, 2, 5, gain=5, error=0) and not scoring.holds(1, 2, 5, 5.1, 0)
    assert scoring.holds(1, 2, 5, 6.9, 4 / 1.2816) and not scoring.holds(1, 2, 5, 7.1, 4 / 1.2816)


def test_the_best_rule_finds_a_share_of_the_room():
    starts = np.array([0.1, 0.5, 0.9])
    frame = pl.DataFrame({"start": starts, "gain": 4 * (1 - starts), "is_on_success": True})
    assert scoring.best_rule(frame) == pytest.approx(frame["gain"].to_numpy())


def test_half_of_the_gain_is_that_of_the_best_point_so_far():
    episodes, success = np.array([0, 10, 20, 30]), np.array([0.2, 0.3, 0.6, 0.1])
    assert curve_scoring.episodes_to_half(episodes, success) == pytest.approx(40 / 3)


def test_the_test_cases_are_new_and_of_every_kind():
    assert {c.name for c in cases.DESIGN}.isdisjoint(c.name for c in cases.TEST)
    shared_tasks = {c.task for c in cases.DESIGN} & {c.task for c in cases.TEST}
    assert all("foreign" in c.traits for c in cases.TEST if c.task in shared_tasks)
    traits = Counter(trait for case in cases.TEST for trait in case.traits)
    assert (traits["foreign"], traits["camera"], traits["suite"]) == (13, 4, 2)
    assert sum(case.trainer == "rlinf" for case in cases.TEST) >= len(cases.TEST) / 4


@pytest.mark.parametrize("name", SETS)
def test_every_case_of_the_protocol_has_its_results(name):
    some, parts = SETS[name]
    for part in parts:
        assert {case.name for case in some} <= records.load(records.PUBLISHED, part).keys()


def test_the_product_and_the_readme_state_the_studys_record():
    frame = scoring.table_of(cases.TEST, records.PUBLISHED)
    assert track_record().cases == scoring.records_by_basis(frame)
    readme = " ".join((ROOT / "README.md").read_text().split())
    assert f"{frame['probe_holds'].sum()} of {frame.height}" in readme


def test_the_model_is_still_the_one_that_the_study_tested():
    frame = scoring.table_of(cases.TEST, records.PUBLISHED).filter(pl.col("kind") != "rlinf")
    alone = frame.filter(pl.col("kind") != "suite")
    assert alone["at_our_pace"].to_list() == pytest.approx(alone["probe_gain"].to_list(), rel=0.02)


def test_rlinfs_pace_follows_the_published_curves():
    pace = schedule_for(TRAINERS["rlinf"], True, "flow", 8, None).pace
    errors = [
        vla_curves.forecast_gains(curve, pace, curve.episodes[1:])[1] - vla_curves.best_gains(curve)
        for curve in published_curves()
    ]
    assert abs(np.concatenate(errors)).mean() < 0.08


def test_damaged_results_are_refused_with_their_file(tmp_path):
    records.save(tmp_path, "trainings", "a", {"gain": 1 / 3})
    assert records.load(tmp_path, "trainings") == {"a": {"case": "a", "gain": 0.33333}}
    (tmp_path / "trainings.jsonl").write_text('{"case": "a", "ga')
    with pytest.raises(SystemExit, match=r"trainings\.jsonl"):
        records.load(tmp_path, "trainings")
