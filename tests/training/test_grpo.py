import json
from pathlib import Path

import numpy as np
import pytest
import torch

import grpo_probe
from grpo_probe.api import train_with_progress
from grpo_probe.decoders.settings import Decoder
from grpo_probe.policies.chunk import Calls, Chunks
from grpo_probe.policies.sampling import SampledHead
from grpo_probe.probe.methods import METHODS
from grpo_probe.probe.progress import Progress
from grpo_probe.sim.start import Start
from grpo_probe.training.grpo import batches, starts, update
from grpo_probe.training.grpo.settings import TrainSettings
from tests.helpers import TOYS, flags, toy
from tests.toys.learnable import LearnsFlow
from tests.training.helpers import FLOW, TOKENS, aim


@pytest.fixture
def train(tmp_path):
    def run(name="t", **settings):
        return grpo_probe.train(**aim(**TOKENS | settings), out=tmp_path / name, skip_oracles=True)

    return run


@pytest.mark.parametrize("settings", [TOKENS, FLOW])
@pytest.mark.slow
def test_both_kinds_reach_the_optimum_and_the_control_does_not(train, settings):
    def distance_left(result):
        return -list(result.held_out.values())[1]["reward"].after

    result = train(**settings, steps=30)
    assert distance_left(result) < 0.1 and result.held_out[result.cell]["reward"].ci95[0] > 0
    assert result.curve[0]["rollout_corr/kl"] < 1e-9
    assert distance_left(train("control", **settings, steps=30, shuffle_advantages=True)) > 0.3


@pytest.mark.parametrize("settings", [{}, {"lag": 2, "tis_cap": 2.0, "rlpr_filter": True}])
def test_a_run_is_reproducible_and_resumes(train, tmp_path, settings):
    class Interrupts(Progress):
        def log(self, text):
            if text.startswith("step 3"):
                raise KeyboardInterrupt

    whole = train("whole", steps=6, workers=2, **settings)
    with pytest.raises(KeyboardInterrupt):
        broken = aim(**TOKENS, **settings, steps=5, out=tmp_path / "t")
        train_with_progress(None, broken, Interrupts())
    assert train(steps=6, **settings) == whole
    assert (whole.curve[-1]["rollout_corr/kl"] > 1e-3) == bool(settings)
    with pytest.raises(grpo_probe.InputError, match="data-seed is 0 there and 1 here"):
        train(steps=6, data_seed=1, **settings)


@pytest.mark.real_figures
@pytest.mark.slow
def test_from_a_run_to_a_trained_head_that_is_probed_again(cli, tmp_path):
    plan = toy(f"{TOYS}/learnable.py:LearnsTokens", "Aim", temperatures=[1.0])
    before = json.loads(cli("run", *flags(plan), "--out", "probe", "--json").out)
    status, out, _ = cli("train", "probe", "--steps", 5, "--learning-rate", 0.1, "--out", "t")
    assert status == 0 and "Measured: +" in out and (tmp_path / "t/curve.png").exists()
    after = json.loads(cli("run", "t/probe.toml", "--json").out)
    assert (
        after["cells"]["ar-t1.0"]["mean_reward"] > before["cells"]["ar-t1.0"]["mean_reward"] + 0.3
    )
    assert cli("audit", "t").status == 0
    assert cli("train", "probe", "--out", "probe").status == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (aim("LearnsFlow", cell="flow-heun30"), "give --method fpo"),
        (aim(), "give --cell, one of ar-t1.0, ar-t1.6"),
        (aim("ReadsTokens", cell="ar-t1.0"), "no torch parameters"),
        (aim(cell="ar-t1.0", method="fpo"), "give --method grpo"),
        (aim(steps=0), "steps: must be"),
    ],
)
def test_what_cannot_be_trained_is_refused(cli, tmp_path, settings, message):
    status, _, err = cli("train", *flags(settings))
    assert status == 2 and message in err and not list(tmp_path.iterdir())


def test_a_ratio_against_recomputed_log_probs_is_caught(train, monkeypatch):
    real = update.clipped_objective
    monkeypatch.setattr(
        update,
        "clipped_objective",
        lambda learner, _, __, *rest: real(learner, learner.detach(), learner.detach(), *rest),
    )
    with pytest.raises(grpo_probe.ProbeError, match=r"ratio-denominator .* 0\.9, .* used 1\."):
        train()


def test_a_data_seed_that_does_not_arrive_is_caught(train, monkeypatch):
    real = starts.TrainingStarts.of_step
    monkeypatch.setattr(starts.TrainingStarts, "of_step", lambda it, _, *rest: real(it, 0, *rest))
    statuses = {check.name: check.status for check in train(data_seed=5).checks}
    assert (statuses["data-seed"], statuses["held-out"]) == ("failed", "passed")


def test_a_queue_that_serves_one_batch_again_is_caught(train, monkeypatch):
    real, queue = batches.as_groups, []
    monkeypatch.setattr(batches, "as_groups", lambda new: queue.append(real(new)) or queue[0])
    with pytest.raises(
        grpo_probe.ProbeError, match=r"batch-reuse failed: by step 2.* used 4 times"
    ):
        train(epochs=2)


@pytest.mark.parametrize("said", ["token-mean", "episode-sum"])
def test_a_normaliser_other_than_the_one_described_is_caught(train, monkeypatch, said):
    assert train("sound", normaliser=said).checks[3].detail.endswith(f"{said}.")
    real = update.term_weights
    monkeypatch.setattr(update, "term_weights", lambda lengths, _: real(lengths, "episode-mean"))
    with pytest.raises(grpo_probe.ProbeError, match=r"loss-normaliser .* \[3\.0, 15\.0, 27\.0\]"):
        train(normaliser=said)


def test_the_clip_and_tis_by_hand():
    learner, zero = torch.tensor([0.5, 1.1, 3.0]).log(), torch.zeros(3)
    objective, clipped = update.clipped_objective(learner, zero, zero, zero + 1, TrainSettings())
    assert objective.tolist() == pytest.approx([0.5, 1.1, 1.28]) and clipped.tolist() == [0, 0, 1]
    objective, clipped = update.clipped_objective(learner, zero, zero, zero - 1, TrainSettings())
    assert objective.tolist() == pytest.approx([-0.8, -1.1, -3]) and clipped.tolist() == [1, 0, 0]
    tis = update.clipped_objective(learner, zero, learner, zero + 1, TrainSettings(tis_cap=2.0))
    assert tis[0].tolist() == pytest.approx([0.5, 1.1, 2])


@pytest.mark.parametrize(
    ("settings", "kept"),
    [({}, {0, 1, 2}), ({"preset": "simplevla"}, {1}), ({"rlpr_filter": True}, {1, 2})],
)
def test_group_filters(settings, kept):
    groups = [
        [
            update.Trajectory(Start(seed), draw, reward, reward > 1, [])
            for draw, reward in enumerate(rewards)
        ]
        for seed, rewards in enumerate([[0, 0.1], [0, 2], [2, 4]])
    ]
    batch, _ = update.with_advantages(
        groups, TrainSettings(**settings), None, np.random.default_rng(0)
    )
    assert {attempt.start.seed for attempt, _ in batch} == kept


@pytest.mark.parametrize("cell", ["flow-sde0.5", "flow-heun30"])
@pytest.mark.slow
def test_fpo_trains_any_flow_cell_and_its_control_does_not(train, cell):
    settings = FLOW | {"cell": cell, "method": "fpo", "steps": 30}
    result, control = train(**settings), train("control", **settings, shuffle_advantages=True)
    assert result.method == "fpo" and result.episodes == 30 * 4 * 8
    assert (
        -result.held_out[cell]["reward"].after < 0.3 and result.held_out[cell]["reward"].ci95[0] > 0
    )
    assert -control.held_out[cell]["reward"].after > 0.4
    assert result.curve[0]["rollout_corr/kl"] < 1e-9


def test_fpo_imitates_its_own_samples_only_where_an_episode_has_few_values():
    def weight(method, steps, values):
        head = SampledHead(LearnsFlow(), Decoder("euler", steps=steps))
        return METHODS[method].self_imitation(head, values)

    assert [weight("fpo", 10, values) for values in (2, 8, 800)] == [1, 1, 0.01]
    assert weight("fpo", 1, 2) == weight("grpo", 10, 2) == 0


def test_self_imitation_raises_every_attempts_score_and_is_no_part_of_the_logged_loss():
    weight = torch.zeros((), dtype=torch.float64, requires_grad=True)
    chunks = Chunks.of(np.zeros((1, 1, 1)), drawn=np.ones((1, 1), bool), log_prob=np.zeros((1, 1)))
    attempt = update.Trajectory(Start(0), 0, 0.0, None, Calls(None, np.zeros(1), chunks))
    optimiser, rng = torch.optim.SGD([weight], 1.0), np.random.default_rng(0)
    batch, settings = [(attempt, 0.25)], TrainSettings()
    tally = update.update(batch, lambda _: weight.view(1, 1), optimiser, settings, rng, 0.5)
    assert (weight.item(), tally.losses) == (0.75, [-0.25])


def test_fpo_resumes_to_the_same_result_and_not_as_grpo(train):
    settings = FLOW | {"method": "fpo", "lag": 1}
    train(**settings, steps=2)
    assert train(**settings, steps=4) == train("whole", **settings, steps=4, workers=2)
    with pytest.raises(grpo_probe.InputError, match="method is fpo there and grpo here"):
        train(**settings | {"method": "grpo"}, steps=4)


def test_train_follows_the_advice_of_a_run(tmp_path):
    plan = toy(f"{TOYS}/learnable.py:LearnsFlow", "Aim", cells="flow-heun30", seeds="0-29")
    grpo_probe.run(**plan, out=tmp_path / "run")
    result = grpo_probe.train(tmp_path / "run", steps=1, held_out_seeds=10, out=tmp_path / "t")
    assert (result.cell, result.method) == ("flow-heun30", "fpo")


def test_a_finished_training_is_not_overwritten_once_its_state_is_gone(train, tmp_path):
    train()
    (tmp_path / "t/state.safetensors").unlink()
    head = (tmp_path / "t/head.safetensors").read_bytes()
    with pytest.raises(grpo_probe.InputError, match="holds another training"):
        train(cell="ar-t1.6")
    assert (tmp_path / "t/head.safetensors").read_bytes() == head


@pytest.mark.parametrize("moment", ["step 4", "Evaluating"])
def test_a_finished_result_stays_until_its_successor_is_whole(train, tmp_path, moment):
    class Interrupts(Progress):
        def log(self, text):
            if text.startswith(moment):
                raise KeyboardInterrupt

    train()
    paths = [tmp_path / "t/head.safetensors", tmp_path / "t/result.json"]
    before = [path.read_bytes() for path in paths]
    with pytest.raises(KeyboardInterrupt):
        train_with_progress(None, aim(**TOKENS, steps=5, out=tmp_path / "t"), Interrupts())
    assert [path.read_bytes() for path in paths] == before


def test_an_env_with_one_start_fails_the_checks_of_its_starts(cli):
    status, out, _ = cli("train", *flags(aim(**TOKENS, env=f"{TOYS}/envs.py:AimFromOneStart")))
    (result,) = (json.loads(path.read_text()) for path in Path().glob("runs/*/result.json"))
    failed = {
        each["name"]: each["detail"] for each in result["checks"] if each["status"] == "failed"
    }
    assert status == 1 and failed.keys() == {"held-out", "data-seed"}
    assert all(detail in out for detail in failed.values()) and "20 of the 20" in failed["held-out"]


def test_a_success_band_is_refused_without_a_success_signal(train):
    with pytest.raises(grpo_probe.InputError, match="no episode has signalled success"):
        train(preset="simplevla", env=f"{TOYS}/envs.py:NoSuccessSignal")
