"""The advice serves the goal, and chooses the reward that leads to it."""

import json

import numpy as np
import pytest

import grpo_probe
from grpo_probe.arrays import to_bfloat16
from grpo_probe.probe.analysis.advice.pilot_size import pilot_size
from grpo_probe.probe.analysis.signal.agreement import Group
from grpo_probe.probe.analysis.signal.pull import PairedGroup, association, first_order_pull
from tests.helpers import TOYS, by_code, codes, on_the_rail, stored_rows

CELL, USUAL = "gaussian-std1.0", "gaussian-mean"


def rewards(reads):
    return {name: (each.finding, each.with_goal) for name, each in reads.rewards[CELL].items()}


@pytest.fixture(scope="module")
def misled(tmp_path_factory):
    """A run in which the return pays for leaving the goal, and which names no reward."""
    folder = tmp_path_factory.mktemp("misled")
    plan = on_the_rail("off", "Measured", {"paid": 3}, seeds="0-39")
    return folder, grpo_probe.run(**plan, out=folder)


def test_without_a_named_reward_the_goal_itself_is_advised(misled):
    _, reads = misled
    assert (reads.goal.name, reads.reward) == ("success", "return")
    assert (reads.advice.decision, reads.advice.reward) == ("train", "success")
    assert reads.advice.next_step.settings["reward"] == "success"
    assert 0 < reads.leading_forecast.end <= 1


def test_each_measure_has_its_signal_and_its_pull(misled):
    found = rewards(misled[1])
    assert found["success"] == found["nearness"] == ("learnable", "with")
    assert found["return"] == found["miss"] == ("learnable", "against")
    assert found["hum"] == ("unsure", "unclear")


def test_a_named_reward_that_works_against_the_goal_is_parked_for_a_better_one(misled):
    reads = grpo_probe.read(misled[0], reward="return", effect=0.1)
    assert (reads.advice.decision, reads.advice.reward) == ("park", "return")
    notes = by_code(reads.advice.coded_reasons)
    assert "reward-against-goal" in notes and reads.advice.next_step is None
    assert notes["better-reward"].figures["follow_up"]["settings"] == {"reward": "success"}


def test_a_named_reward_that_pulls_with_the_goal_is_respected(misled):
    advice = grpo_probe.read(misled[0], reward="nearness", effect=0.1).advice
    assert (advice.decision, advice.reward) == ("train", "nearness")
    assert {"pulls-with-goal", "better-reward"} <= set(codes(advice))


def test_another_goal_turns_the_pulls_round(misled):
    reads = grpo_probe.read(misled[0], goal="return", effect=0.1)
    assert (reads.advice.decision, reads.advice.reward) == ("train", "return")
    assert rewards(reads)["nearness"] == ("learnable", "against")


def test_next_keeps_a_reward_that_only_the_read_named(tmp_path):
    grpo_probe.run(**on_the_rail("off", seeds="0-29"), out=tmp_path)
    step = grpo_probe.read(tmp_path, reward="return", effect=0.1).advice.next_step
    assert (step.verb, step.settings["reward"]) == ("train", "return")


def test_a_goal_of_which_less_is_better_is_pointed_out(misled):
    assert "goal-against-success" in codes(grpo_probe.read(misled[0], goal="miss").advice)
    assert "goal-against-success" not in codes(grpo_probe.read(misled[0], goal="nearness").advice)


def test_a_goal_that_the_rows_lack_is_refused(misled):
    with pytest.raises(grpo_probe.InputError, match=r"goal.*nearnes.*nearness"):
        grpo_probe.read(misled[0], goal="nearnes")


def test_a_function_can_be_the_goal(tmp_path):
    goal = f"{TOYS}/goal_envs.py:far_out"
    plan = on_the_rail("off", goal=goal, reward="return", effect=0.1, seeds="0-29")
    reads = grpo_probe.run(**plan, out=tmp_path)
    assert reads.goal.usual[CELL] == pytest.approx(0.6, abs=0.05)
    assert rewards(reads)["return"] == ("learnable", "against")
    assert reads.advice.decision == "park"


def test_a_reward_whose_success_ends_the_pay_is_not_advised(tmp_path):
    plan = on_the_rail("off", "Tolls", {"stop": 0.45}, reward="return", effect=0.5)
    advice = grpo_probe.run(**plan, seeds="0-7", out=tmp_path).advice
    assert advice.decision == "park" and "reward-against-goal" in codes(advice)
    assert advice.next_step is None


def test_where_success_never_comes_a_shaped_reward_needs_a_pilot(tmp_path):
    plan = on_the_rail("far_off", "Measured", effect=0.1, until_sure=True, max_seeds=30)
    advice = grpo_probe.run(**plan, out=tmp_path).advice
    assert (advice.decision, advice.reward) == ("unsure", "return")
    assert "pull-unclear" in codes(advice) and advice.next_step.verb == "train"


def test_a_gain_that_only_undoes_the_noise_is_not_advised(tmp_path):
    plan = on_the_rail("shaky", "Rail", {"signals": False}, effect=0.1, until_sure=True)
    reads = grpo_probe.run(**plan, out=tmp_path)
    assert reads.learnability[CELL]["grpo"].finding == "learnable"
    assert reads.forecast[CELL]["grpo"].p_gain > 0.75 and reads.goal.usual[CELL] > -0.1
    assert reads.advice.decision != "train" and "only-noise-undone" in codes(reads.advice)


def test_a_task_that_the_usual_evaluation_solves_is_parked(tmp_path):
    reads = grpo_probe.run(**on_the_rail("shaky", reward="success"), out=tmp_path)
    assert reads.goal.usual[CELL] == 1 and reads.goal.sampled[CELL] < 0.5
    assert reads.advice.decision == "park" and "usually-solved" in codes(reads.advice)


def test_a_goal_that_is_reached_and_lost_is_not_solved(tmp_path):
    plan = on_the_rail("off", "Passing", {"stop": 0.15, "tolerance": 0.3})
    reads = grpo_probe.run(**plan, out=tmp_path)
    assert reads.anchors[USUAL].success_rate == 1
    assert reads.goal.name == "success_at_end" and reads.goal.usual[CELL] < 0.1
    assert "usually-solved" not in codes(reads.advice)


def test_of_several_policies_the_one_that_needs_no_training_leads(tmp_path):
    plan = on_the_rail("off centred", reward="success", seeds="0-29")
    advice = grpo_probe.run(**plan, out=tmp_path).advice
    assert (advice.decision, advice.leading.cell) == ("park", f"centred/{CELL}")
    assert "best-policy" in codes(advice)


def test_every_rate_uses_the_added_seeds_too(tmp_path):
    plan = on_the_rail("nearly", reward="success", seeds="0-3", until_sure=True, max_seeds=16)
    reads = grpo_probe.run(**plan, out=tmp_path)
    rows = [json.loads(line) for line in (tmp_path / "rows.jsonl").read_text().splitlines()]
    seeds = {name: {row["seed"] for row in rows if row["cell"] == name} for name in (CELL, USUAL)}
    assert len(seeds[CELL]) > 4 and seeds[USUAL] == seeds[CELL]
    for name, own in (CELL, reads.cells[CELL]), (USUAL, reads.anchors[USUAL]):
        rate = np.mean([row["success"] for row in rows if row["cell"] == name])
        assert own.success_rate == pytest.approx(rate)


def test_next_keeps_a_solved_task_in_the_mix(tmp_path):
    plan = on_the_rail("centred", "Rail", {"tolerance": 0.8}, reward="success", seeds="0-29")
    reads = grpo_probe.run(**plan, suite="stop=0,1,9", out=tmp_path)
    decisions = {name: task.decision for name, task in reads.tasks.items()}
    assert decisions == {"0": "solved", "1": "train", "9": "never-solved"}
    settings = reads.advice.next_step.settings
    assert settings["suite"] == "stop=0,1" and "skip_anchor" not in settings


def test_a_missing_success_signal_stops_the_run_early_and_names_the_keys(tmp_path):
    plan = on_the_rail("off", "Rail", {"signals": False}, reward="success")
    with pytest.raises(grpo_probe.InputError, match=r"miss.*--success"):
        grpo_probe.run(**plan, out=tmp_path)
    assert len(stored_rows(tmp_path)) == 32


def test_two_policies_after_one_flag_are_refused_with_the_fix(cli):
    status, _, err = cli("run", "--policy", "a.py:make", "b.py:make")
    assert status == 2 and "--policy b.py:make" in err


@pytest.mark.parametrize("batch", [64, 128, 512])
@pytest.mark.parametrize("budget", [500, 5_000, 25_000, 10**6])
def test_a_pilot_fits_an_eighth_of_the_budget_or_is_all_of_it(budget, batch):
    size = pilot_size(budget, batch)
    assert size.is_the_whole_budget == (budget < 8 * (6 * batch + 400))
    assert size.is_the_whole_budget or size.episodes <= budget / 8


def paired_groups(rng, goal_weights):
    """The reward follows the first coordinate of an episode's vector, and the goal these."""
    for _ in range(30):
        vectors = rng.normal(size=(8, 3)).astype(np.float32)
        reward, goal = vectors[:, 0] + rng.normal(size=8), vectors @ goal_weights
        advantages = (reward - reward.mean()) / reward.std()
        yield PairedGroup(Group(advantages, list(to_bfloat16(vectors))), goal - goal.mean())


def test_the_pull_has_the_sign_of_the_goals_first_change_and_keeps_its_error_rate():
    rng = np.random.default_rng(0)
    assert first_order_pull(list(paired_groups(rng, [1, 1, 0]))).p_up < 0.005
    assert first_order_pull(list(paired_groups(rng, [-1, 1, 0]))).p_down < 0.005
    apart = [first_order_pull(list(paired_groups(rng, [0, 1, 0]))) for _ in range(100)]
    assert sum(min(each.p_up, each.p_down) < 0.025 for each in apart) <= 9


def test_differences_between_starts_are_no_association():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(40), 8)
    rewards, goals = 9 * group + rng.normal(size=320), -9 * group + rng.normal(size=320)
    assert abs(association(rewards, goals, group).t) < 2.5
    assert association(rewards, -rewards, group).p_down < 1e-6
