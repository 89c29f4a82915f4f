import json

import numpy as np
import polars as pl
import pytest

import grpo_probe
from grpo_probe.probe.store.files import load_time_spent
from tests.helpers import TOYS, codes, flags, read_rows, rows_of, toy

AIM = toy(f"{TOYS}/learnable.py:LearnsTokens", "Aim", temperatures=[1.0], seeds="0-14", draws=8)
AIM |= {"reward": "return", "goal": "return"}
CELL = "ar-t1.0"


@pytest.mark.parametrize(
    ("failures", "decision", "code"),
    [(4, "unsure", "signal-not-measured"), (0, "park", "draws-alike")],
)
def test_a_table_has_only_the_room_to_go_by(failures, decision, code):
    reads = read_rows(rows_of([[0.0] * failures + [1.0] * (8 - failures)] * 20), effect=0.1)
    assert reads.advice.decision == decision and code in codes(reads.advice)
    assert reads.forecast["c"]["grpo"].basis == "room" and not reads.advice.order


@pytest.mark.parametrize(("groups", "decision"), [(40, "park"), (8, "unsure")])
def test_a_table_with_no_room_is_parked_if_it_has_enough_groups(groups, decision, tmp_path):
    rewards = np.random.default_rng(0).normal(0, 0.01, (groups, 8)).tolist()
    pl.DataFrame(rows_of(rewards)).write_csv(tmp_path / "t.csv")
    advice = grpo_probe.read(tmp_path / "t.csv", effect=1.0, best_reward=0.5).advice
    assert (advice.decision, "no-room" in codes(advice)) == (decision, decision == "park")
    assert "no-room" not in codes(read_rows(rows_of(rewards), effect=1.0).advice)


@pytest.fixture(scope="module")
def aimed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forecast") / "run"
    return folder, grpo_probe.run(**AIM, train_episodes=10_000, until_sure=True, out=folder)


def test_a_signal_with_room_is_trained_with_a_recipe(aimed):
    folder, reads = aimed
    stored = json.loads((folder / "reads.json").read_text())["forecast"][CELL]["grpo"]
    assert stored.keys() >= {"episodes", "gain", "ci80", "p_gain", "curve"}
    assert (stored["episodes"], stored["basis"]) == (10_000, "signal") and stored["p_gain"] > 0.75
    assert reads.advice.decision == "train" and reads.advice.leading == reads.advice.order[0]
    assert (reads.advice.recipe.draws, reads.advice.recipe.noise_level) == (8, 1.0)
    time = load_time_spent(folder)
    assert time.rollouts >= 120 and time.rollout_seconds > 0


def test_a_run_keeps_its_budget_and_read_takes_another(aimed):
    folder, reads = aimed
    assert grpo_probe.read(folder) == grpo_probe.run(folder) == grpo_probe.read(folder) == reads
    tiny = grpo_probe.read(folder, train_episodes=16)
    assert (tiny.advice.decision, codes(tiny.advice)[1]) == ("park", "gain-under-effect")
    assert tiny.verdict == reads.verdict and not tiny.exploratory
    larger = grpo_probe.read(folder, train_episodes=50_000)
    assert larger.advice.next_step.settings["train_episodes"] == 50_000


def test_a_signal_with_nothing_to_gain_is_parked(aimed):
    reads = grpo_probe.read(aimed[0], effect=100_000)
    assert reads.learnability[CELL]["grpo"].finding == "learnable"
    assert (reads.advice.decision, codes(reads.advice)[:2]) == (
        "park",
        ["park", "gain-under-effect"],
    )


def test_a_gain_that_may_or_may_not_be_enough_asks_for_a_pilot(aimed):
    folder, reads = aimed
    advice = grpo_probe.read(folder, effect=reads.forecast[CELL]["grpo"].gain).advice
    assert (advice.decision, codes(advice)[0], advice.next_step.verb) == (
        "unsure",
        "gain-uncertain",
        "train",
    )
    pilot = next(each for each in advice.coded_reasons if each.code == "pilot-helps")
    assert advice.next_step.settings["steps"] >= 5 and pilot.figures["episodes"] <= 10_000 / 8


@pytest.mark.slow
def test_a_pilot_narrows_its_runs_forecast_and_says_to_go_on(aimed, tmp_path):
    folder, reads = aimed
    result = grpo_probe.train(folder, steps=8, groups=16, eval_every=0, workers=1, out=tmp_path)
    found = result.forecast[CELL]["grpo"]
    assert (result.advice.decision, found.basis, found.episodes) == ("train", "pilot", 10_000)
    assert found.start == reads.forecast[CELL]["grpo"].start
    assert found.ci80[0] > reads.forecast[CELL]["grpo"].ci80[0]
    assert found.ci80[1] > result.held_out[CELL]["reward"].gain
    beyond_reach = {"effect": 50, "best_reward": 0.0}
    stopped = grpo_probe.train(folder, steps=8, eval_every=0, **beyond_reach, out=tmp_path / "b")
    assert (stopped.advice.decision, codes(stopped.advice)) == ("park", ["pilot-gain-unlikely"])


def test_a_pilot_under_another_reward_takes_the_runs_evidence_on_that(aimed, tmp_path):
    result = grpo_probe.train(aimed[0], steps=2, reward="success", eval_every=0, out=tmp_path)
    found = result.forecast[CELL]["grpo"]
    probed = grpo_probe.read(aimed[0], reward="success").forecast[CELL]["grpo"]
    assert found.has_ceiling and found.start == probed.start and result.effect == 0.1


def test_a_control_gives_no_forecast(aimed, tmp_path):
    result = grpo_probe.train(aimed[0], steps=1, shuffle_advantages=True, out=tmp_path)
    assert (result.forecast, result.advice.decision) == ({}, "unsure")


@pytest.mark.parametrize("budget", ["0", "-5", "many", "1e99"])
def test_a_budget_that_is_no_count_is_refused(aimed, cli, budget):
    status, _, err = cli("read", aimed[0], f"--train-episodes={budget}")
    assert status == 2 and "train-episodes" in err


def test_the_terminal_leads_with_the_forecast(cli):
    out = cli("run", *flags(AIM)).out
    found = json.loads(cli("run", *flags(AIM), "--json").out)["forecast"][CELL]["grpo"]
    assert f"{found['usual']['gain']:.3g}" in out.splitlines()[3]


def test_a_suite_gains_the_mean_of_its_tasks_and_their_differences_are_no_room(tmp_path):
    rows = [row for n in (0, 100) for row in rows_of([[n, n + 1, n + 2.0]] * 8, task=f"t{n}")]
    pl.DataFrame(rows).write_csv(tmp_path / "t.csv")
    ((suite,),) = (each.values() for each in grpo_probe.read(tmp_path / "t.csv").forecast.values())
    assert suite.room == 1 and suite.gain == pytest.approx(suite.tasks["t0"].gain, rel=0.02)
