"""The forecast and the advice, on envs for which the gain is known."""

import pytest

import grpo_probe
from grpo_probe.errors import InputError
from grpo_probe.probe.store.reading import load_runs
from grpo_probe.training.grpo.folder import load_training
from tests.helpers import TOYS, by_code, codes

CELL = "gaussian-std1.0"


def probe(folder, env, **settings):
    plan = {"policy": f"{TOYS}/goal_heads.py:blind", "env": f"{TOYS}/known_gains.py:{env}"}
    plan |= {"std_scales": [1.0], "workers": 1, "skip_oracles": True, "effect": 0.1}
    reads = grpo_probe.run(**plan | settings, out=folder / "run")
    return reads, reads.forecast[CELL]["grpo"]


def pilot(folder, **settings):
    settings = {"cell": CELL, "eval_every": 0, "workers": 1, "out": folder / "pilot"} | settings
    result = grpo_probe.train(folder / "run", **settings)
    return result, result.forecast[CELL]["grpo"]


def test_differences_between_starts_are_no_room(tmp_path):
    _, even = probe(tmp_path / "even", "Capped", seeds="0-39")
    reads, found = probe(tmp_path, "Capped", seeds="0-39", env_kwargs={"handicap": 1.0})
    assert found.gain == pytest.approx(even.gain, rel=0.02) and found.gain < 0.1
    assert reads.advice.decision != "train"
    result, found = pilot(tmp_path, steps=20)
    assert result.advice.decision != "train" and found.ci80[1] < 0.1


def test_starts_that_never_succeed_are_no_room(tmp_path):
    kwargs = {"height": -0.6, "hopeless_share": 0.5}
    reads, found = probe(tmp_path, "Wall", reward="success", seeds="0-119", env_kwargs=kwargs)
    assert found.ci80[0] <= 0.0575 <= found.ci80[1] < 0.15 and reads.advice.decision != "train"


@pytest.mark.parametrize(
    ("reward", "kwargs"), [("return", {"height": 1.4, "cost": 0.001}), ("success", {"height": 1.5})]
)
def test_a_success_that_is_too_rare_to_have_shown_is_not_parked(tmp_path, reward, kwargs):
    reads, _ = probe(tmp_path, "Wall", reward=reward, env_kwargs=kwargs, seeds="15-29")
    assert reads.cells[CELL].success_rate == 0
    assert reads.advice.decision == "unsure" and "more-seeds-help" in codes(reads.advice)


def test_the_best_episodes_seen_are_no_ceiling(tmp_path):
    reads, found = probe(tmp_path, "Throw", effect=3, until_sure=True)
    assert not found.has_ceiling and reads.advice.decision != "park"
    result, found = pilot(tmp_path, steps=15)
    assert result.advice.decision != "park"


def test_a_ceiling_is_never_passed_and_a_false_one_is_dropped(tmp_path):
    _, found = probe(tmp_path, "Rings", effect=0.3)
    assert found.end <= 3
    capped = grpo_probe.read(tmp_path / "run", best_reward=3).forecast[CELL]["grpo"]
    assert capped.has_ceiling and capped.start + capped.ci80[1] <= 3
    too_low = grpo_probe.read(tmp_path / "run", best_reward=2)
    assert by_code(too_low.advice.coded_reasons)["best-reward-passed"].figures["highest"] == 3
    assert too_low.forecast[CELL]["grpo"] == found


def test_a_pilot_keeps_the_read_under_a_new_ceiling_and_drops_one_that_it_passed(tmp_path):
    probe(tmp_path, "Throw")
    result, free = pilot(tmp_path, steps=8, held_out_seeds=20)
    reached = result.held_out[CELL]["reward"].after
    capped = grpo_probe.train(tmp_path / "pilot", best_reward=reached + 0.2).forecast[CELL]["grpo"]
    assert capped.has_ceiling and capped.start + capped.ci80[1] <= reached + 0.2
    assert load_training(tmp_path / "pilot").probe.tasks[""].signal is not None
    passed = grpo_probe.train(tmp_path / "pilot", best_reward=reached - 0.2)
    assert passed.forecast[CELL]["grpo"].gain == free.gain
    assert "pilot-passed-best-reward" in codes(passed.advice)


def test_a_pilot_for_a_trainer_that_the_run_did_not_name_keeps_its_read(tmp_path):
    probe(tmp_path, "Wall", reward="success")
    _, found = pilot(tmp_path, steps=2, held_out_seeds=10, trainer="rlinf")
    assert found.trainer == "rlinf" and load_training(tmp_path / "pilot").probe_showed_a_signal
    with pytest.raises(InputError, match="train-batch"):
        grpo_probe.read(tmp_path / "run", train_batch=2)


def test_a_pilot_with_no_run_starts_the_usual_evaluation_where_it_measured_it(tmp_path):
    plan = {"policy": f"{TOYS}/goal_heads.py:blind", "env": f"{TOYS}/known_gains.py:Wall"}
    settings = {"steps": 2, "groups": 4, "held_out_seeds": 10, "eval_every": 0, "workers": 1}
    result = grpo_probe.train(**plan, **settings, reward="success", cell=CELL, out=tmp_path)
    measured = result.held_out[result.usual_evaluation]["reward"].before
    assert result.forecast[result.cell]["grpo"].usual.start == pytest.approx(measured)


def test_a_budget_with_no_end_does_not_undo_the_advice(tmp_path):
    reads, found = probe(tmp_path, "Wall", reward="success", until_sure=True)
    assert reads.advice.decision == "train"
    for trainer in None, "rlinf":
        endless = grpo_probe.read(tmp_path / "run", train_episodes=10**7, trainer=trainer)
        assert endless.forecast[CELL]["grpo"].gain >= found.gain
        assert endless.advice.decision == "train"


@pytest.mark.slow
def test_a_suites_pilot_forecasts_by_task(tmp_path):
    reads, _ = probe(tmp_path, "walls", reward="success", suite="task=low,endless", until_sure=True)
    result, found = pilot(tmp_path, steps=12)
    assert (reads.advice.decision, result.advice.decision) == ("park", "park")
    assert found.gain < 0.04 and found.tasks["endless"].gain < 0.01


def test_a_pilot_takes_the_named_trainers_loss_and_forecasts_at_its_pace(tmp_path):
    _, probed = probe(tmp_path, "Wall", reward="success", trainer="rlinf", train_episodes=4_096)
    result, found = pilot(tmp_path, steps=8, groups=16)
    settings = load_training(tmp_path / "pilot").settings
    assert (settings.preset, settings.normaliser, settings.clip_high) == (
        "rlinf",
        "episode-mean",
        0.2,
    )
    assert (probed.trainer, found.trainer, found.batch) == ("rlinf", "rlinf", 512)
    assert found.gain < result.held_out[CELL]["reward"].gain


def test_a_large_policy_is_bound_for_rlinf_and_no_miss_rests_on_a_sample_of_its_calls(tmp_path):
    large = {"policy": f"{TOYS}/goal_heads.py:large", "max_seeds": 60}
    reads, found = probe(tmp_path, "Lottery", **large)
    assert (found.trainer, found.is_large_policy) == ("rlinf", True)
    assert not load_runs(tmp_path / "run").collection.reads_of(CELL)["grpo"].is_every_call
    reads, _ = probe(tmp_path, "Lottery", until_sure=True, **large)
    table = load_runs(tmp_path / "run")
    assert table.collection.reads_of(CELL)["grpo"].is_every_call
    read = reads.learnability[CELL]["grpo"]
    assert (reads.advice.decision, read.cause) == ("park", None)
    assert "read-on-a-sample" not in codes(reads.advice)
    assert grpo_probe.run(tmp_path / "run") == reads
    assert load_runs(tmp_path / "run").rows.equals(table.rows)


def test_no_miss_rests_on_a_sample_where_the_seeds_are_given_by_hand(tmp_path):
    large = {"policy": f"{TOYS}/goal_heads.py:large", "draws": 2}
    reads, _ = probe(tmp_path, "Lottery", seeds="0-119", **large)
    assert reads.learnability[CELL]["grpo"].finding == "not-detected"
    assert load_runs(tmp_path / "run").collection.reads_of(CELL)["grpo"].is_every_call
