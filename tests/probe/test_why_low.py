"""The tables of endings and of action ranges, and the hints where they stand out."""

import pytest

import grpo_probe
from tests.helpers import by_code, on_the_rail, stored_rows

CELL = "gaussian-std1.0"


def hints(reads):
    return {note.code: note.figures for note in reads.advice.notes_at("hint")}


def test_episodes_that_all_end_at_once_are_counted(tmp_path):
    plan = on_the_rail("off", "Cliff", {"stop": -5, "signals": False}, effect=0.1)
    reads = grpo_probe.run(**plan, out=tmp_path)
    assert {kind: each.episodes for kind, each in reads.endings[CELL].items()} == {
        "terminated": 120
    }
    hint = hints(reads)["terminated-early"]
    assert (hint["count"], hint["episodes"], hint["ticks"]) == (135, 135, [1, 1])


def test_successes_that_crowd_against_the_time_limit_are_counted(tmp_path):
    plan = on_the_rail("off", "Cliff", {"stop": 0.7}, reward="success")
    hint = hints(grpo_probe.run(**plan, out=tmp_path))["time-limit"]
    ticks = [row["ticks"] for row in stored_rows(tmp_path).values() if row["success"]]
    assert (hint["successes"], hint["late"]) == (len(ticks), sum(each > 6 for each in ticks))
    assert (hint["limit"], hint["timed_out"]) == (8, 135 - len(ticks))


def test_a_success_that_is_judged_only_at_the_limit_says_nothing_of_the_limit(tmp_path):
    reads = grpo_probe.run(**on_the_rail("off", reward="success"), out=tmp_path)
    assert 0.1 < reads.cells[CELL].success_rate < 0.5 and not hints(reads)


def test_an_action_value_that_keeps_to_half_of_its_range_is_named(tmp_path):
    plan = on_the_rail("NeverNegative", "Gripping", reward="success")
    del plan["std_scales"]
    reads = grpo_probe.run(**plan, out=tmp_path)
    (value,) = hints(reads)["narrow-actions"]["values"]
    assert (value["index"], value["allowed"]) == (1, [-1, 1])
    assert value["used"] == pytest.approx([0, 0.9], abs=0.05)
    assert reads.action_ranges["sampled"][0].used == pytest.approx((-0.9, 0.9), abs=0.05)


def test_a_policy_that_ignores_what_it_sees_is_named(tmp_path):
    reads = grpo_probe.run(**on_the_rail("blind", reward="success"), out=tmp_path)
    assert hints(reads)["same-actions"]["starts"] == 15


@pytest.mark.parametrize("is_the_task", [False, True])
def test_a_reward_that_pays_for_ending_early_is_named_unless_that_is_success(is_the_task, tmp_path):
    plan = on_the_rail("off", "Cliff", {"stop": 0.6, "signals": is_the_task}, effect=0.5)
    reads = grpo_probe.run(**plan, out=tmp_path)
    caution = by_code(reads.advice.cautions).get("ending-early-pays")
    assert (caution is None) == is_the_task
    assert is_the_task or caution.figures["early"] > caution.figures["others"] == -8


def test_a_folder_without_its_endings_has_no_tables_and_the_same_advice(tmp_path):
    reads = grpo_probe.run(**on_the_rail("off", reward="success"), out=tmp_path)
    (tmp_path / "endings.jsonl").unlink()
    again = grpo_probe.read(tmp_path)
    assert reads.endings and not again.endings and not again.action_ranges
    assert again.advice.decision == reads.advice.decision
