"""The control, the best weights, the budget, the estimate, and resuming after a kill."""

import json
import shlex
import signal
from multiprocessing import get_context

import pytest
import torch
from safetensors.torch import load_file

import grpo_probe
from grpo_probe.cli.main import main
from grpo_probe.training.grpo.training_setup import TrainingSetup
from tests.helpers import TOYS, flags, toy
from tests.toys.trainable import Wrapper
from tests.training.helpers import gaussian

# It kills its process at a given use of the head, which a file in kill-in/ names.
MORTAL = """
import os, signal, torch
from tests.toys.trainable import Scaled

class Mortal(Scaled):
    def mean_and_std(self, batch):
        has = lambda name: os.path.exists("t/" + name)
        is_due = {
            "update": has("state.safetensors") and torch.is_grad_enabled(),
            "evaluation": has("state.safetensors") and os.path.exists("evaluating"),
            "control": has("control/state.safetensors") and torch.is_grad_enabled(),
        }
        if any(is_due[moment] for moment in os.listdir("kill-in")):
            os.kill(os.getpid(), signal.SIGKILL)
        return super().mean_and_std(batch)
"""
TELLS = """
from tests.toys.envs import Aim

class Tells(Aim):
    def reset(self, *, seed=None, options=None):
        if 1_500_000 <= seed < 2_000_000 and __import__("os").path.exists("t/state.safetensors"):
            open("evaluating", "w").close()
        return super().reset(seed=seed)
"""


@pytest.mark.slow
def test_a_training_killed_again_and_again_ends_with_the_same_weights(cli, tmp_path):
    (tmp_path / "mortal.py").write_text(MORTAL)
    (tmp_path / "tells.py").write_text(TELLS)
    (tmp_path / "kill-in").mkdir()
    settings = gaussian(policy="mortal.py:Mortal", env="tells.py:Tells", steps=4, eval_every=2)
    command = ["train", *flags(settings), "--control", "--skip-oracles", "--json", "--out"]
    whole = json.loads(cli(*command, "whole").out)
    (processes := get_context("forkserver")).set_forkserver_preload(["torch._dynamo"])
    for moment in "update", "evaluation", "control":
        (tmp_path / "kill-in" / moment).touch()
        (process := processes.Process(target=main, args=([*command, "t"],))).start()
        process.join()
        assert process.exitcode == -signal.SIGKILL, moment
        (tmp_path / "kill-in" / moment).unlink()
    assert json.loads(cli(*command, "t").out) == whole
    for name in "head.safetensors", "best.safetensors", "log.jsonl", "control/log.jsonl":
        assert (tmp_path / "t" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def test_a_control_added_later_is_the_shuffled_training_and_the_gain_over_it_is_paired(tmp_path):
    settings = gaussian(steps=6, eval_every=2, target_kl=0.1, skip_oracles=True)
    plain = grpo_probe.train(**settings, out=tmp_path / "t")
    result = grpo_probe.train(**settings, control=True, out=tmp_path / "t")
    alone = grpo_probe.train(**settings, shuffle_advantages=True, out=tmp_path / "alone")
    own, control = result.held_out[result.cell]["reward"], result.control.held_out["reward"]
    assert result.held_out == plain.held_out and control == alone.held_out[alone.cell]["reward"]
    assert result.control.gain_over_it["reward"].gain == pytest.approx(own.gain - control.gain)
    assert [point.step for point in result.control.evaluations] == [0, 2, 4, 6]
    assert (result.outcome, result.usual_evaluation) == ("gained", "gaussian-mean")


def test_the_best_weights_are_kept_when_the_last_are_worse(tmp_path):
    settings = gaussian(env=f"{TOYS}/treacherous_envs.py:Overshoots", learning_rate=0.1, steps=8)
    settings |= {"eval_every": 1, "skip_oracles": True}
    result = grpo_probe.train(**settings, out=tmp_path / "t")
    gains = [point.reward.gain for point in result.evaluations]
    assert 0 < result.best.step == gains.index(max(gains)) < 8 and result.trend == "fallen"
    short = grpo_probe.train(**settings | {"steps": result.best.step}, out=tmp_path / "short")
    assert result.best.held_out["reward"].ci95 == short.held_out[short.cell]["reward"].ci95
    assert result.best.held_out["reward"].gain != max(gains)  # other starts give it
    for name in "t/best.safetensors", "t/export/best/policy.safetensors":
        best = load_file(tmp_path / name)["centre"]
        assert torch.equal(best, load_file(tmp_path / "short/head.safetensors")["centre"])


def test_the_printed_lines_load_the_trained_weights_into_the_users_own_module(cli, tmp_path):
    out = cli("train", *flags(gaussian("Wrapper", steps=2)), "--out", "it's here").out
    lines = [line.strip() for line in out.splitlines() if "load_file" in line]
    exec("\n".join(lines), {"policy": (policy := Wrapper())})
    trained, fresh = load_file(tmp_path / "it's here/head.safetensors"), Wrapper()
    assert len(lines) == 3 and torch.equal(policy.log_std, trained["log_std"])
    assert torch.equal(policy.net[2].weight, trained["net.2.weight"])
    assert not torch.equal(policy.net[2].weight, fresh.net[2].weight)


@pytest.mark.slow
def test_a_budget_ends_it_after_a_step_with_a_result_and_the_same_command_goes_on(cli):
    command = "train", *flags(gaussian(steps=3)), "--control", "--json", "--out"
    status, out, _ = cli(*command, "t", "--budget-hours", 1e-9)
    result = json.loads(out)
    assert (status, result["stopped_by"], result["episodes"]) == (3, "budget", 32)
    assert len(result["control"]["curve"]) == 1
    assert cli(*command, "t").out == cli(*command, "whole").out


@pytest.mark.parametrize("more", [{"eval_every": 0}, {"eval_every": 2, "control": True}])
def test_the_estimate_counts_the_episodes_that_then_run_and_writes_nothing(
    tmp_path, monkeypatch, more
):
    settings = gaussian(steps=5, learning_rate=0.1, out=tmp_path / "t", **more)
    estimate, real, counts = grpo_probe.train(**settings, estimate=True), TrainingSetup.episodes, []
    assert not list(tmp_path.iterdir()) and estimate.memory_gb > 0.1
    monkeypatch.setattr(
        TrainingSetup,
        "episodes",
        lambda setup, w, jobs, **k: counts.append(len(jobs)) or real(setup, w, jobs, **k),
    )
    result = grpo_probe.train(**settings)
    is_spared = result.best is not None and "best" not in result.exports  # the best are the last
    assert estimate.episodes == sum(counts) + 2 * 20 * is_spared
    assert estimate.training_episodes == result.episodes * (2 if result.control else 1)


def test_the_next_command_keeps_the_runs_workers_and_budget_and_trains_bfloat16(cli):
    settings = toy(f"{TOYS}/trainable.py:in_bfloat16", "Aim", seeds="0-19", std_scales=1.0)
    settings |= {"effect": 0.01, "goal": "return"}
    out = cli("run", *flags(settings), "--budget-hours", 2, "--gradient-batch", 8, "--out", "r").out
    (line,) = [each for each in out.splitlines() if each.startswith("Next: ")]
    assert line.endswith("--workers 1 --budget-hours 2.0 --micro-batch 8")
    assert line in cli("read", "r").out.splitlines()
    brief = "--steps", 3, "--held-out-seeds", 20, "--json"
    status, out, _ = cli(*shlex.split(line)[2:], *brief)
    assert status == 0 and json.loads(out)["outcome"] in ("gained", "gained-under-effect")
