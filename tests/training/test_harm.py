"""A pilot goes by the goal, and says what its training broke."""

import json

import numpy as np
import pytest

import grpo_probe
from grpo_probe.sim.start import Start
from grpo_probe.training.grpo.changes import has_fallen, mark_clear_changes
from grpo_probe.training.grpo.curve import paired_gain
from tests.helpers import codes, flags, on_the_rail

CELL, USUAL = "gaussian-std1.0", "gaussian-mean"
BRIEF = {"cell": CELL, "steps": 6, "groups": 4, "held_out_seeds": 40, "eval_every": 0}
BRIEF |= {"target_kl": 0.05, "workers": 1}


def pilot(folder, *stack, **settings):
    return grpo_probe.train(**on_the_rail(*stack) | BRIEF | settings, out=folder)


def test_a_goal_that_falls_while_the_reward_rises_means_stop_and_exit_1(cli, tmp_path):
    plan = on_the_rail("centred", reward="return", effect=0.1) | BRIEF
    plan |= {"env_kwargs": "paid=3", "skip_oracles": None}
    status, out, _ = cli("train", *flags(plan), "--json")
    result = json.loads(out)
    goal, reward = result["held_out"][USUAL]["goal"], result["held_out"][CELL]["reward"]
    assert goal["before"] == 1 and goal["after"] < 0.2 and reward["ci95"][0] > 0
    assert (status, result["outcome"], result["advice"]["decision"]) == (1, "goal-fell", "park")
    assert result["advice"]["coded_reasons"][0]["code"] == "pilot-goal-fell"


def test_a_reward_that_turns_bad_late_still_leaves_good_weights(tmp_path):
    arguments = {"stop": 0.5, "paid": 3, "tolerance": 0.3}
    result = pilot(tmp_path, "centred", "Rail", arguments, steps=12, eval_every=1, effect=0.1)
    assert [alarm.code for alarm in result.alarms] == ["alarm-reward-turned"]
    assert 0 < result.best.step < len(result.curve) < 12
    assert result.best.goal.before == 0 and result.best.goal.after > 0.9
    assert result.advice.decision == "park" and "best" in result.exports


def test_a_probed_task_that_is_not_trained_is_measured_and_its_fall_leads(tmp_path):
    plan = on_the_rail("centred", reward="success", suite="stop=0,0.7", seeds="0-4")
    grpo_probe.run(**plan, out=tmp_path / "run")
    result = grpo_probe.train(tmp_path / "run", **BRIEF, suite="stop=0.7", out=tmp_path / "pilot")
    assert {name: task.trained for name, task in result.tasks.items()} == {"0.7": True, "0": False}
    kept = result.tasks["0"].held_out[USUAL]["goal"]
    assert kept.before == 1 and kept.after < 0.3 and result.goal_gain.gain > 0.5
    assert result.fallen_tasks == ["0"] and codes(result.advice)[0] == "pilot-tasks-fell"
    assert result.advice.decision != "train"


@pytest.mark.slow
def test_watching_changes_no_weight_and_can_be_added_later(tmp_path):
    stack = "centred", "Rail", {"stop": 0.7}
    plain = pilot(tmp_path / "a", *stack, reward="success")
    weights = (tmp_path / "a/head.safetensors").read_bytes()
    watch = ["stop=0", "friction=0.9"]
    later = grpo_probe.train(tmp_path / "a", watch=watch, workers=1)
    at_once = pilot(tmp_path / "b", *stack, reward="success", watch=watch)
    assert (tmp_path / "b/head.safetensors").read_bytes() == weights
    assert not plain.tasks and later.tasks == at_once.tasks and later.held_out == plain.held_out
    assert [task.trained for task in later.tasks.values()] == [True, False, False]
    assert later.fallen_tasks == ["stop=0"]
    assert grpo_probe.train(tmp_path / "a", workers=1).tasks == later.tasks


def test_a_watched_argument_that_the_env_lacks_is_refused_before_any_training(tmp_path):
    with pytest.raises(grpo_probe.InputError, match="colour"):
        pilot(tmp_path, "centred", watch="colour=red")
    assert not list(tmp_path.glob("*.safetensors"))


@pytest.mark.parametrize("is_the_task", [False, True])
@pytest.mark.slow
def test_a_gain_from_ending_sooner_is_no_plain_go_on_unless_it_is_success(is_the_task, tmp_path):
    arguments = {"stop": 0.6, "signals": is_the_task}
    result = pilot(tmp_path, "off", "Cliff", arguments, effect=0.5, steps=10, target_kl=0.2)
    length = result.held_out[USUAL]["ticks"]
    assert length.is_clear and length.after < length.before - 1 and result.passed
    assert codes(result.advice) == ["pilot-solved" if is_the_task else "pilot-ends-sooner"]


def test_more_episodes_that_end_without_success_mean_stop(tmp_path):
    result = pilot(tmp_path, "nearly", "Ditch", {"stop": 0.4}, effect=0.5, target_kl=0.2)
    assert (result.advice.decision, codes(result.advice)) == ("park", ["pilot-fails-sooner"])


@pytest.mark.slow
def test_a_suite_is_not_solved_while_one_of_its_tasks_is_not(tmp_path):
    stops = ",".join(str(n / 1000) for n in range(29))
    result = pilot(tmp_path, "centred", suite=f"stop={stops},9", steps=1, held_out_seeds=150)
    assert result.goal_gain.after > 0.95 and "pilot-solved" not in codes(result.advice)


def test_a_gain_that_only_undoes_the_noise_is_no_go_on(tmp_path):
    result = pilot(tmp_path, "shaky", "Rail", {"signals": False}, effect=0.1, groups=16)
    assert result.held_out[CELL]["reward"].ci95[0] > 0 and result.goal_gain.gain < 0.02
    assert result.advice.decision != "train"


@pytest.mark.slow
def test_a_pilot_takes_the_runs_reward_effect_budget_and_recipe(tmp_path):
    plan = on_the_rail("off", "Measured", {"paid": 3}, seeds="0-29", train_episodes=9_000)
    recipe = grpo_probe.run(**plan, out=tmp_path / "run").advice.recipe
    brief = {"steps": 1, "held_out_seeds": 20, "workers": 1, "effect": 2}  # of the return
    result = grpo_probe.train(tmp_path / "run", **brief, out=tmp_path / "pilot")
    assert (result.reward, result.goal, result.effect) == ("success", "success", 0.1)
    assert result.episodes == recipe.groups * recipe.draws
    assert result.forecast[CELL]["grpo"].episodes == 9_000
    assert {"miss", "nearness", "ticks", "timed_out"} <= result.held_out[USUAL].keys()


def test_go_on_with_a_reward_that_is_not_the_goal_says_that_it_may_turn(tmp_path):
    result = pilot(tmp_path, "off", effect=0.05, steps=2, target_kl=0.04, held_out_seeds=100)
    assert 0.1 < result.goal_gain.after < 0.85
    assert codes(result.advice) == ["pilot-gain-likely", "pilot-may-turn"]


def test_a_pilot_that_has_spent_the_budget_does_not_say_go_on(tmp_path):
    result = pilot(tmp_path, "far_off", "Rail", {"signals": False}, effect=0.1, train_episodes=200)
    assert result.has_gained and codes(result.advice) == ["pilot-budget-spent"]


def gain_of(before, after):
    starts = [Start(seed, None) for seed in range(len(before))]
    return paired_gain(starts, np.array(before, float), np.array(after, float))


def test_among_many_measures_chance_alone_is_rarely_called_a_change():
    rng = np.random.default_rng(0)
    tables = [{n: gain_of(*rng.random((2, 60)) < 0.5) for n in range(20)} for _ in range(20)]
    for table in tables:
        mark_clear_changes([table])
    assert sum(any(each.p < 0.05 for each in table.values()) for table in tables) > 5
    assert sum(any(each.is_clear for each in table.values()) for table in tables) <= 2


def test_a_fall_must_be_beyond_chance_and_more_than_a_trifle():
    assert has_fallen(gain_of([1] * 40, [0] * 10 + [1] * 30), 0.1, 0.025)
    assert not has_fallen(gain_of([1] * 40, [0] * 3 + [1] * 37), 0.1, 0.025)
    scores = np.linspace(5, 6, 40)
    assert not has_fallen(gain_of(scores, 0.9999 * scores), 0.1, 0.025)


def test_one_rare_change_does_not_stretch_the_interval_to_its_own_size():
    gain = gain_of([2.0] * 200, [3.0] + [2.0] * 199)
    # An exact bound on a share of 1 in 200 is 0.028.
    assert gain.gain == pytest.approx(0.005) and 0.028 < gain.ci95[1] < 0.07
