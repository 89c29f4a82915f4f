import json

import numpy as np
import polars as pl
import pytest

import grpo_probe
from grpo_probe.probe.analysis.forecast.figures import forecast_of
from grpo_probe.probe.analysis.forecast.inputs import pilot_measurements
from grpo_probe.probe.analysis.forecast.model import (
    Futures,
    PilotMeasurement,
    ProbeSummary,
    fitted_constants,
)
from grpo_probe.probe.analysis.forecast.recipe import draws_for, noise_scale
from grpo_probe.probe.analysis.results import Learnability
from grpo_probe.probe.store.files import load_time_spent
from tests.helpers import TOYS, codes, flags, read_rows, rows_of, toy

BINARY = ProbeSummary(
    mean=0.4,
    top=1.0,
    tail=0.0,
    bottom=0.0,
    trials=500,
    spread=0.4,
    groups=120,
    varied_groups=110,
    draws=8,
    ticks=3,
    calls=3,
    z=20.0,
)
SHAPED = BINARY._replace(tail=0.15, bottom=None)
AIM = toy(f"{TOYS}/learnable.py:LearnsTokens", "Aim", temperatures=[1.0], seeds="0-14", draws=8)
AIM |= {"reward": "return", "goal": "return"}
CELL = "ar-t1.0"


def forecast(summary, *measurements, episodes=25_000, effect=0.1):
    futures = Futures(summary, fitted_constants())
    if measurements:
        futures.narrow(*measurements)
    return forecast_of(futures, summary, episodes, 128, effect, "signal", [])


def width(each):
    return each.ci80[1] - each.ci80[0]


@pytest.mark.parametrize("summary", [BINARY, SHAPED])
def test_more_room_more_signal_and_more_episodes_each_buy_more(summary):
    usual = forecast(summary).gain
    assert forecast(summary._replace(mean=0.9)).gain < usual
    assert forecast(summary._replace(z=3.0)).gain < usual
    assert forecast(summary, episodes=2_000).gain < usual


@pytest.mark.parametrize("summary", [BINARY, SHAPED])
def test_the_curve_runs_from_nothing_to_the_forecast(summary):
    found = forecast(summary, episodes=1_000)
    first, last = found.curve[0], found.curve[-1]
    assert (first.episodes, first.gain, first.ci80) == (0, 0, (0, 0))
    assert (last.episodes, last.gain, last.ci80) == (1_000, found.gain, found.ci80)


def test_the_forecast_is_in_the_rewards_unit_whatever_its_scale_and_its_zero():
    scaled = SHAPED._replace(mean=-600.0, top=0.0, tail=150.0, spread=400.0)
    usual, found = forecast(SHAPED), forecast(scaled, effect=100)
    assert found.gain == pytest.approx(1000 * usual.gain) and found.p_gain == usual.p_gain


def test_a_success_rate_never_passes_its_ceiling_and_a_reward_without_one_is_less_sure():
    assert forecast(BINARY._replace(z=500.0), episodes=10**9).ci80[1] < 0.65
    assert width(forecast(SHAPED)) > width(forecast(BINARY))


def test_a_strong_signal_in_long_episodes_does_not_multiply_the_room():
    assert forecast(SHAPED._replace(z=100.0, calls=500, directions=5_000, tail=0)).gain <= 0.6


def test_a_miss_rules_out_less_where_episodes_are_long_or_few():
    miss = SHAPED._replace(z=0.0)
    assert forecast(miss._replace(calls=200)).ci80[1] > forecast(miss).ci80[1]
    assert forecast(miss._replace(varied_groups=14, groups=15)).ci80[1] > forecast(miss).ci80[1]


def test_training_on_a_wide_spread_with_no_signal_may_do_harm():
    assert forecast(SHAPED._replace(z=0.0, groups=5_000, varied_groups=5_000)).gain < 0


def test_draws_that_cannot_differ_gain_nothing():
    found = forecast(BINARY._replace(spread=0, varied_groups=0, z=0.0, can_vary=False))
    assert (found.gain, found.ci80, found.p_gain, found.enough_episodes) == (0, (0, 0), 0, None)


def test_a_pilot_narrows_the_forecast_and_can_overrule_it():
    before, after = forecast(SHAPED), forecast(SHAPED, PilotMeasurement([60], [1.0], 0.2, 0.01))
    assert width(after) < 0.8 * width(before) and after.ci80[0] > before.ci80[0]
    assert forecast(SHAPED, PilotMeasurement([20], [1.0], -3.0, 0.01)).ci80[1] < -2
    assert forecast(SHAPED, PilotMeasurement([20], [1.0], 30.0, 0.1)).ci80[0] > 20
    useless = forecast(SHAPED, PilotMeasurement([20], [1.0], 5.0, 1e4))
    # Learning after the pilot is scaled by a log-normal factor, whose mean is a little above 1.
    assert useless.gain == pytest.approx(before.gain, rel=0.15)


def test_a_pilots_batches_show_their_rise_after_the_first_quarter():
    held_out, rise = pilot_measurements(0.5, 0.1, [1, 1, 3, 3, 3, 3, 3, 3], [0.3] * 8)
    assert held_out == PilotMeasurement([8], [1.0], 0.5, 0.1)
    assert (rise.value, rise.error) == pytest.approx((2, 0.3 * (1 / 2 + 1 / 6) ** 0.5))


def test_little_is_gained_beyond_enough_episodes():
    enough = forecast(BINARY).enough_episodes
    at_it, far_beyond = (forecast(BINARY, episodes=n * enough).gain for n in (1, 10))
    assert forecast(BINARY, episodes=enough // 4).gain < 0.85 * far_beyond < at_it


@pytest.mark.parametrize(
    ("change", "episodes", "beyond"),
    [({}, 25_000, []), ({}, 500_000, ["budget"]), ({"ticks": 300}, 25_000, ["long-episodes"])],
)
def test_it_says_where_it_goes_beyond_the_study(change, episodes, beyond):
    assert forecast(BINARY._replace(**change), episodes=episodes).extrapolations == beyond


def test_the_noise_scale_counts_the_flat_groups_and_rare_differences_need_more_draws():
    counts = {"groups": 100, "varied_groups": 50, "seeds": 100, "episodes": 800}
    read = Learnability(**counts, z=9, p=1e-4, cosine=0.1, finding="learnable")
    assert noise_scale(read) == 18
    assert noise_scale(read.model_copy(update={"finding": "unsure"})) is None
    assert [draws_for(BINARY._replace(varied_groups=n)) for n in (110, 30, 3)] == [8, 16, 32]


@pytest.mark.parametrize(
    ("failures", "decision", "code"),
    [(4, "unsure", "signal-not-measured"), (0, "park", "draws-alike")],
)
def test_a_table_has_only_the_room_to_go_by(failures, decision, code):
    reads = read_rows(rows_of([[0.0] * failures + [1.0] * (8 - failures)] * 20), effect=0.1)
    assert reads.advice.decision == decision and code in codes(reads.advice)
    assert reads.forecast["c"]["grpo"].basis == "room" and not reads.advice.order


@pytest.mark.parametrize(("groups", "decision"), [(40, "park"), (8, "unsure")])
def test_a_table_with_no_room_is_parked_if_it_has_enough_groups(groups, decision):
    rewards = np.random.default_rng(0).normal(0, 0.01, (groups, 8)).tolist()
    advice = read_rows(rows_of(rewards), effect=1.0).advice
    assert (advice.decision, "no-room" in codes(advice)) == (decision, decision == "park")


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
    assert (reads.advice.decision, codes(reads.advice)[:2]) == ("park", ["park", "no-room"])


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


def test_a_pilot_narrows_its_runs_forecast_and_says_to_go_on(aimed, tmp_path):
    folder, reads = aimed
    result = grpo_probe.train(folder, steps=8, groups=16, eval_every=0, workers=1, out=tmp_path)
    found = result.forecast[CELL]["grpo"]
    assert (result.advice.decision, found.basis, found.episodes) == ("train", "pilot", 10_000)
    assert found.start == reads.forecast[CELL]["grpo"].start
    assert width(found) < width(reads.forecast[CELL]["grpo"])
    assert found.ci80[1] > result.held_out[CELL]["reward"].gain
    stopped = grpo_probe.train(folder, steps=8, eval_every=0, effect=50, out=tmp_path / "b")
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
    assert f"{found['gain']:+.3g}" in " ".join(out.splitlines()[:3])


def test_a_suite_gains_the_mean_of_its_tasks_and_their_differences_are_no_room(tmp_path):
    rows = [row for n in (0, 100) for row in rows_of([[n, n + 1, n + 2.0]] * 8, task=f"t{n}")]
    pl.DataFrame(rows).write_csv(tmp_path / "t.csv")
    ((suite,),) = (each.values() for each in grpo_probe.read(tmp_path / "t.csv").forecast.values())
    assert suite.room == 1 and suite.gain == pytest.approx(suite.tasks["t0"].gain, rel=0.02)
