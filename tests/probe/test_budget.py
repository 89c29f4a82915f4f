import json
import time

import pytest

import grpo_probe
from grpo_probe.probe.run.time_budget import TimeBudget
from grpo_probe.timing import Timing
from tests.helpers import flags, roll_out, stored_rows, toy


def test_the_budget_projects_the_total_and_says_what_would_fit():
    def reason_to_stop(spent_s, episodes_left):
        budget = TimeBudget(10_000, started=time.monotonic() - spent_s)
        budget.record_pace(episodes=2, seconds=200)
        return budget.reason_to_stop(episodes_left)

    assert reason_to_stop(3_000, {"a": 30, "b": 30}) is None
    assert "left, a would fit" in reason_to_stop(4_001, {"a": 30, "b": 30})
    assert "none would fit" in reason_to_stop(10_001, {"a": 30})
    assert reason_to_stop(50_000, {}) is None


def test_a_partial_run_stops_between_cells_and_never_parks(cli, tmp_path):
    command = "run", "--json", *flags(toy("Tokens", effect=50, out="run", budget_hours=1e-7))
    status, out, err = cli(*command)
    verdict = json.loads(out)["verdict"]
    assert (status, verdict["decision"]) == (3, "undecided") and "Stopping" in err
    assert json.loads(out)["not_run"] == ["ar-t1.6"]
    assert {cell for cell, _, _ in stored_rows(tmp_path / "run")} == {"ar-greedy", "ar-t1.0"}
    assert cli(*command).status == 0
    assert stored_rows(tmp_path / "run") == roll_out(**toy("Tokens"))


def test_an_estimate_projects_every_cell_and_writes_nothing(cli, tmp_path):
    status, out, _ = cli("run", "--estimate", "--json", *flags(toy("Flow", seeds="0-999")))
    cells = json.loads(out)["cells"]
    assert status == 0 and not list(tmp_path.iterdir())
    assert [cell["episodes"] for cell in cells.values()] == [1000, 5000, 4000, 4000]
    assert all(cell["seconds"] > 0 for cell in cells.values()) and cells["flow-sde0.3"]["is_hedge"]


def test_an_estimate_counts_the_seeds_that_until_sure_may_add(cli):
    settings = toy("Tokens", cells="ar-t1.0", max_seeds=20)
    found = json.loads(cli("run", "--estimate", "--json", "--until-sure", *flags(settings)).out)
    planned_s = sum(cell["seconds"] for cell in found["cells"].values())
    assert found["until_sure_seconds"] == pytest.approx(3 * planned_s)  # from 5 seeds to 20


def test_added_seeds_and_cells_are_an_amendment(tmp_path):
    grpo_probe.run(**toy("Tokens", seeds="0-2", cells="ar-t1.0", out=tmp_path))
    reads = grpo_probe.run(**toy("Tokens", out=tmp_path))
    assert stored_rows(tmp_path) == roll_out(**toy("Tokens"))
    assert len(reads.amendments) == 1
    wording = "after 15 episodes: added seeds 3-4 and cells ar-t1.6"
    assert wording in str(reads.amendments[0])
    assert wording in (tmp_path / "report.html").read_text()
    for less, message in ({"seeds": "1-9"}, "seeds is 0-4 there"), ({"cells": "ar-t1.0"}, "gain"):
        with pytest.raises(grpo_probe.InputError, match=message):
            grpo_probe.run(**toy("Tokens", out=tmp_path, **less))
    assert grpo_probe.read(tmp_path) == reads


def test_a_plan_past_the_limit_is_refused_before_anything_loads(cli):
    status, _, err = cli("run", "--policy", "gone.py:make", "--seeds", "0-200000")
    assert status == 2 and "at most 1,000,000 episodes" in err


@pytest.mark.parametrize(
    ("timing", "hint"),
    [
        (Timing(physics_s=60, inference_s=20, waiting_s=10), "raise --workers"),
        (Timing(physics_s=5, rendering_s=50, waiting_s=25), "rendering is the bottleneck"),
        (Timing(physics_s=5, inference_s=50, slots=10, useful_slots=9), "raise --threads"),
        (Timing(physics_s=5, inference_s=50, slots=10, useful_slots=3), "lower --batch-width"),
    ],
)
def test_the_hint_names_the_setting_for_where_the_time_went(timing, hint):
    assert hint in timing.summary(workers=2, cores=4)
