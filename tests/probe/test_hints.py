"""What else a probe says where success is flat, low or fleeting, or one episode goes wrong."""

import json
import shlex

import polars as pl
import pytest

import grpo_probe
from grpo_probe.charts.words import headline
from grpo_probe.probe.analysis.measure.extremes import find_extremes
from grpo_probe.text import percent
from tests.helpers import TOYS, codes, flags, stored_rows, toy

HEADS, ENVS, CELL = f"{TOYS}/puzzling.py", f"{TOYS}/puzzling_envs.py", "gaussian-std1.0"


def plan(head="Pilot", quirks=(), **settings):
    small = {"seeds": "0-14", "draws": 8, "batch_width": 32, "std_scales": 1.0}
    stack = toy(f"{HEADS}:{head}", f"{ENVS}:Dock", env_kwargs=dict(quirks), skip_oracles=True)
    return stack | small | settings


def hints(reads):
    return {note.code: note.figures for note in reads.advice.notes_at("hint")}


def cautions(reads):
    return {note.code for note in reads.advice.cautions}


def follow(cli, reads, folder, *more):
    ((_, command),) = headline.hints(reads.advice, folder)
    status, out, _ = cli(*shlex.split(command)[1:], "--json", *more)
    assert status == 0
    return json.loads(out)


@pytest.mark.parametrize("reward", ["success", "return"])
def test_a_healthy_run_shows_none(reward, tmp_path):
    reads = grpo_probe.run(**plan(reward=reward), out=tmp_path)
    assert hints(reads).keys() <= {"better-reward"} and not reads.warnings


def test_a_goal_that_is_reached_and_lost_is_counted_and_can_be_read(cli, tmp_path):
    reads = grpo_probe.run(
        **plan("Eager", {"stops": False, "ticks": 30}, reward="success"), out="r"
    )
    rows = [row for (cell, *_), row in stored_rows(tmp_path / "r").items() if cell == CELL]
    kept, hint = sum(row["success_at_end"] for row in rows), hints(reads)["goal-lost"]
    assert (hint["kept"], hint["reached"]) == (kept, 120) and 30 < kept < 90
    assert not cautions(reads) & {"at-ceiling", "anchor-at-ceiling"}
    again = follow(cli, reads, tmp_path / "r")
    assert again["cells"][CELL]["mean_reward"] == pytest.approx(kept / 120)


def test_a_reward_function_sees_both_the_last_ticks_flag_and_that_of_any_tick(tmp_path):
    def reward(ending):
        return ending["success"] + 2 * ending["success_at_end"]

    grpo_probe.run(**plan("Eager", {"stops": False}, seeds="0-3", reward=reward), out=tmp_path)
    rows = stored_rows(tmp_path).values()
    assert {row["reward"] for row in rows} >= {1, 3}
    assert all((row["reward"] == 3) == row["success_at_end"] for row in rows)


def test_another_measure_that_can_be_learned_is_named_with_its_read(cli, tmp_path):
    reads = grpo_probe.run(**plan(quirks={"berth": 0, "ticks": 4}, reward="success"), out="r")
    hint = hints(reads)["another-measure"]
    assert (reads.advice.decision, hint["measure"]) == ("unsure", "return")
    read = follow(cli, reads, tmp_path / "r")["learnability"][CELL]["grpo"]
    assert (read["finding"], read["z"]) == ("learnable", pytest.approx(hint["z"], rel=0.1))


def test_success_that_only_the_noise_brings_about_is_not_called_a_solved_task(cli, tmp_path):
    quirks = {"dead_zone": 0.45, "ticks": 80, "berth": 0.2}
    reads = grpo_probe.run(**plan(quirks=quirks, reward="success"), out="r")
    assert reads.cells[CELL].success_rate > 0.9 and reads.cells[CELL].anchor_success_rate == 0
    assert list(hints(reads)) == ["only-sampler-succeeds"] and "at-ceiling" not in cautions(reads)
    brief = "--steps", 1, "--groups", 2, "--held-out-seeds", 10, "--skip-oracles"
    assert "gaussian-mean" in follow(cli, reads, tmp_path / "r", *brief)["held_out"]


def test_actions_at_their_limits_come_before_another_measure(tmp_path):
    found = hints(grpo_probe.run(**plan("Unscaled", reward="success"), out=tmp_path))
    assert next(iter(found)) == "actions-at-limits" and found["actions-at-limits"]["share"] == 1


def test_only_the_checkpoint_that_acts_as_another_does_is_named(tmp_path):
    heads = [f"{HEADS}:{name}" for name in ("Pilot", "Eager", "Twin")]
    reads = grpo_probe.run(**plan(seeds="0-3") | {"policy": heads}, out=tmp_path)
    (reason,) = [each for each in reads.advice.coded_reasons if each.code == "same-weights"]
    assert (reason.cells, reason.figures["pairs"]) == ([f"Pilot/{CELL}", f"Twin/{CELL}"], 4 * 9)


@pytest.mark.parametrize("wreck", [-1e6, -1e200])
@pytest.mark.slow
def test_a_huge_reward_is_named_and_does_not_set_the_forecast(wreck, tmp_path):
    calm = grpo_probe.run(**plan(seeds="0-29"), out=tmp_path / "calm").forecast[CELL]["grpo"]
    reads = grpo_probe.run(**plan(quirks={"wreck": wreck}, seeds="0-29"), out=tmp_path / "r")
    assert ("extreme-rewards" in codes(reads.advice)) == (abs(wreck) < 1e100)
    (named, *_) = *reads.advice.notes_at("warning"), *reads.warnings
    assert {each["start"] for each in named.figures["first"]} == {3}
    assert reads.forecast[CELL]["grpo"].start == pytest.approx(calm.start, rel=0.05)


@pytest.mark.parametrize(
    ("rewards", "found"),
    [
        ([0.0] * 115 + [1.0] * 3 + [-1e6] * 2, 2),
        ([1.0] * 118 + [-1e6] * 2, 2),
        ([0.0] * 115 + [1.0] * 3 + [-100.0] * 2, 0),
        ([0.0] * 118 + [1e6] * 2, 0),
    ],
)
def test_a_sparse_reward_may_have_extremes_but_its_own_payments_are_none(rewards, found):
    extremes = find_extremes(pl.DataFrame({"reward": rewards, "success": False}), 0.1)
    assert (extremes.rows.height if extremes else 0) == found


@pytest.mark.parametrize("bad", [0, 4])
@pytest.mark.slow
def test_seeds_that_cannot_be_reset_stop_no_probe_no_stage_and_no_pilot(cli, tmp_path, bad):
    settings = plan(quirks={"bad_seeds": [bad]}, seeds="0-5", draws=2, max_seeds=18, effect=1e-9)
    del settings["skip_oracles"]
    reads = grpo_probe.run(**settings, until_sure=True, out="r")
    assert (reads.not_run, reads.unfinished_stages, reads.cells[CELL].groups) == ([], [], 5)
    assert reads.learnability[CELL]["grpo"].seeds in (10, 15)
    assert {each.seed % 6 for each in reads.lost} == {bad} and f"seed {bad}" in reads.warnings[
        0
    ].text
    assert cli("run", "r", "--workers", 1).status == 0 and grpo_probe.read("r") == reads
    brief = {"steps": 2, "groups": 6, "held_out_seeds": 12, "workers": 1, "eval_every": 0}
    result = grpo_probe.train("r", cell=CELL, **brief, out="t")
    assert result.passed and result.episodes == 24


def test_an_env_that_fails_at_most_resets_is_not_read(tmp_path):
    settings = plan(quirks={"bad_seeds": [0, 1, 2, 3]}, seeds="0-5", draws=2)
    assert grpo_probe.run(**settings, out=tmp_path).not_run


@pytest.mark.slow
def test_an_instruction_that_the_seed_does_not_fix_is_shown_in_both_wordings(cli):
    status, out, _ = cli(
        "verify", *flags(toy(f"{HEADS}:Listener", f"{ENVS}:Hailed", effect=None)), "--json"
    )
    failed = next(each for each in json.loads(out)["oracles"] if each["status"] == "failed")
    wordings = [
        each for each in ("dock here", "come alongside", "tie up") if each in failed["detail"]
    ]
    assert status == 1 and "task_description" in failed["detail"] and len(wordings) == 2


def test_a_lower_cap_on_a_resume_unsettles_nothing(tmp_path):
    luck = plan(until_sure=True, draws=2) | {"env": f"{TOYS}/luck_envs.py:Luck", "env_kwargs": {}}
    luck["policy"] = f"{TOYS}/vla_shaped.py:PaddedGaussian"
    first = grpo_probe.run(**luck, max_seeds=60, out=tmp_path)
    assert first.learnability[CELL]["grpo"].finding == "not-detected"
    assert grpo_probe.run(**luck, max_seeds=20, out=tmp_path) == first


def test_a_share_is_rounded_one_way_however_it_was_summed():
    assert {percent(each) for each in (0.645, 129 / 200, 0.645 - 1e-12, 0.645 + 1e-12)} == {"65%"}
    assert (percent(-0.125, "+"), percent(-0.0044, "+")) == ("-13%", "-0.44%")
    assert (percent(0.9996), percent(-1e-12, "+")) == ("99.9%", "+0%")
