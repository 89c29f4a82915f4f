import json
import shlex

import numpy as np
import pytest
import torch

import grpo_probe
from grpo_probe import InputError, live
from grpo_probe.cli.main import main
from grpo_probe.decoders.gaussian import tick_log_probs
from grpo_probe.decoders.noise import NoiseKey
from grpo_probe.decoders.settings import Decoder
from grpo_probe.policies.loading import load_policy
from grpo_probe.policies.sampling import sample_chunks
from grpo_probe.probe.plan.plan_file import load_settings
from grpo_probe.probe.rollout.episode import jobs_of
from grpo_probe.probe.rollout.stack import open_stack
from grpo_probe.sim import rendering
from grpo_probe.sim.config import EnvConfig
from grpo_probe.sim.simulator import Simulator
from grpo_probe.sim.view import View
from tests.helpers import ROOT, TOYS, codes, flags, needs, roll_out, stored_rows, toy, verify
from tests.toys.kinds import Gaussian, Still
from tests.toys.policies import Flow, Tokens

HERE = f"{TOYS}/kinds.py"
PARALLEL = {
    "policy": f"{ROOT}/examples/parallel_tokens.py:ParallelHead",
    "env": f"{ROOT}/examples/slide_env.py:make_env",
}
KEYED = {
    "gaussian": toy(f"{HERE}:Gaussian", ticks_per_replan=2),
    "history": toy(f"{HERE}:Remembers"),
    "action noise": toy(f"{HERE}:Still", action_noise=0.3),
    "parallel tokens": toy(**PARALLEL, temperatures=1.0),
}


@pytest.mark.parametrize("kind", KEYED)
@pytest.mark.slow
def test_each_keyed_kind_passes_the_oracles_and_its_rows_ignore_the_workers(kind, tmp_path):
    oracles = {each.name: each.status for each in verify(**KEYED[kind]).oracles}
    assert "failed" not in oracles.values() and oracles["worker-count"] == "passed"
    assert (oracles["log-probs"] == "passed") == (kind in ("gaussian", "parallel tokens"))
    reads = grpo_probe.run(**KEYED[kind] | {"workers": 2}, out=tmp_path, skip_oracles=True)
    assert reads.learnability.keys() == reads.cells.keys() and (tmp_path / "report.html").exists()
    assert all(cell.median_std > 0 for cell in reads.cells.values())
    assert stored_rows(tmp_path) == roll_out(**KEYED[kind])


def actions_by_cell(**settings):
    plan, execution = load_settings(None, settings)
    with open_stack(plan, execution) as stack:
        episodes = list(stack.runner.run(jobs_of(stack.frozen.cells, plan.starts), True))
    return {
        cell.name: np.array([c.actions for e in episodes if e.job.cell == cell for c in e.chunks])
        for cell in stack.frozen.cells
    }


def test_a_gaussian_heads_cells_are_multiples_of_its_std_around_its_mean():
    actions = actions_by_cell(**toy(f"{HERE}:Gaussian", std_scales=[0.5, 2]))
    stds = {name: each.std() for name, each in actions.items()}
    expected = {"gaussian-mean": 0, "gaussian-std0.5": 0.1, "gaussian-std2.0": 0.4}
    assert stds == pytest.approx(expected, rel=0.1)


def test_a_gaussians_log_prob_leaves_out_a_value_that_has_no_std():
    mean = torch.tensor([[[0.5, 1.0]]], requires_grad=True)
    log_prob = tick_log_probs(torch.tensor([[[1.5, 1.0]]]), mean, torch.tensor([[[2.0, 0.0]]]))
    assert log_prob.item() == pytest.approx(-1 / 8 - np.log(2 * np.sqrt(2 * np.pi)))
    assert torch.autograd.grad(log_prob.sum(), mean)[0].flatten().tolist() == [0.25, 0]


def test_a_gaussian_head_is_found_learnable_by_grpo_and_then_gains(tmp_path):
    settings = toy(f"{HERE}:Gaussian", "Aim", seeds="0-14", draws=8, std_scales=1, goal="return")
    reads = grpo_probe.run(**settings, out=tmp_path / "run")
    assert [(each.cell, each.method) for each in reads.advice.order] == [
        ("gaussian-std1.0", "grpo")
    ]
    training = {"steps": 4, "groups": 4, "held_out_seeds": 20, "learning_rate": 0.02}
    result = grpo_probe.train(tmp_path / "run", **training, out=tmp_path / "trained", workers=1)
    assert all(each["reward"].ci95[0] > 0 for each in result.held_out.values())
    assert set(result.held_out) == {"gaussian-std1.0", "gaussian-mean"}


def test_a_deterministic_policy_is_shown_a_command_that_gives_it_noise(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    reads = grpo_probe.run(
        **toy(f"{HERE}:Still", "Aim", seeds="0-14", draws=8, effect=0.02, goal="return"), out="RUN"
    )
    assert reads.advice.decision == "park" and "needs-action-noise" in codes(reads.advice)
    assert main([*shlex.split(reads.advice.command)[1:], "--json", "--workers", "1"]) == 0
    noisy = json.loads(capsys.readouterr().out)
    assert (list(noisy["anchors"]), list(noisy["cells"])) == (
        ["no-noise"],
        ["noise0.05", "noise0.1"],
    )
    assert noisy["advice"]["decision"] == "train"


def test_a_policy_that_raises_is_told_the_shapes_that_it_was_given(tmp_path):
    policy = altered(Still, history=2, act=lambda self, seen, rngs: seen @ np.ones((3, 2)))
    with pytest.raises(grpo_probe.ProbeError, match=r"NumPy arrays: float32 \(batch, 2, 2\)"):
        grpo_probe.run(**toy() | {"policy": policy}, out=tmp_path)


def test_action_noise_is_a_share_of_half_of_each_actions_range():
    class Pendulum:
        def act(self, observations, rngs):
            return np.zeros((len(observations), 50, 1))

    settings = toy(env="gymnasium:Pendulum-v1", action_noise=[0.1, 5]) | {"policy": Pendulum()}
    with live.with_references(settings) as named:
        actions = actions_by_cell(**named)
    assert actions["noise0.1"].std() == pytest.approx(0.2, rel=0.05)  # its torques reach 2
    assert np.abs(actions["noise5.0"]).max() == 2 and not actions["no-noise"].any()


def test_parallel_tokens_cost_one_forward_pass_a_call_with_the_second_sample_too():
    head, passes = load_policy(PARALLEL["policy"]).policy, []
    head.register_forward_hook(lambda *_: passes.append(1))
    observations, keys = np.zeros((1, 4), np.float32), [NoiseKey(0, 0, 0, 0)]
    chunks = sample_chunks(head, Decoder("temperature", 1.6), observations, keys, twice=True)
    assert len(passes) == 1 and len(set(chunks[0].sample)) > 1
    assert not np.array_equal(chunks.sample, chunks.second.sample)


def test_noise_that_cannot_be_keyed_is_signal_once_the_policy_says_so(tmp_path):
    settings = toy(f"{HERE}:DrawsItsOwn", "Aim", seeds="0-19", draws=8)
    unsaid = grpo_probe.run(**settings, out=tmp_path / "a")
    assert unsaid.advice.decision == "invalid" and "owns_noise" in str(unsaid.advice.coded_reasons)
    settings |= {"policy": f"{HERE}:OwnsItsNoise", "accept_noise_floor": True}
    reads = grpo_probe.run(**settings, out=tmp_path / "b")
    assert reads.verdict.decision == "train" and reads.cells["sampled"].noise_floor is None


def test_under_owns_noise_the_oracles_still_catch_an_env_that_does_not_repeat():
    settings = toy(f"{HERE}:OwnsItsNoise", f"{TOYS}/suite_envs.py:DiffersByProcess")
    failed = [each.name for each in verify(**settings).oracles if each.status == "failed"]
    assert failed == ["worker-count", "fresh-process"]


@pytest.mark.parametrize("chunk_ticks", [1, 2, 5])
@pytest.mark.parametrize("env", [f"{TOYS}/envs.py:Reach", "grpo_probe/PickPlace-v0"])
def test_history_is_the_last_ticks_oldest_first_with_the_first_repeated(env, chunk_ticks):
    def leaf(timestep):
        seen = timestep.observation
        return seen["agent_pos"] if isinstance(seen, dict) else seen

    plain, remembering = (Simulator(EnvConfig(env, {}, None, "return")) for _ in range(2))
    actions = np.random.default_rng(0).uniform(0, 1, (10, *plain.env.action_space.shape))
    ticks = [leaf(plain.reset(3))] * 3 + [leaf(plain.advance(each[None])) for each in actions]
    assert np.array_equal(leaf(remembering.reset(3, View(history=3))), ticks[:3])
    for end in range(chunk_ticks, 11, chunk_ticks):
        seen = leaf(remembering.advance(actions[end - chunk_ticks : end]))
        assert np.array_equal(seen, ticks[end : end + 3])


@needs(rendering.working_backend, "OpenGL")
def test_only_the_ticks_that_a_history_holds_are_rendered(monkeypatch):
    draws, draw = [], rendering.Renderer.draw
    monkeypatch.setattr(rendering.Renderer, "draw", lambda *each: draws.append(1) or draw(*each))
    cameras = {"cameras": "top", "image_size": 16}
    simulator = Simulator(
        EnvConfig("grpo_probe/PickPlace-v0", cameras, None, "return", max_ticks=20)
    )
    hold = np.tile(simulator.reset(0, View(history=2)).observation["agent_pos"][0], (10, 1))
    assert simulator.advance(hold).observation["pixels"]["top"].shape == (2, 16, 16, 3)
    assert simulator.advance(hold).outcome and len(draws) == 1 + 2


@pytest.mark.slow
def test_checkpoints_are_compared_in_pairs_under_names_that_cells_accepts(tmp_path, capsys):
    settings = toy(env="Aim", seeds="0-9", out=tmp_path, cells=["gaussian-std1.0"])
    del settings["policy"]
    policies = ["--policy", f"{HERE}:Gaussian", "--policy", f"{HERE}:better"]
    assert main(["run", *flags(settings), *policies]) == 0
    assert "better/gaussian-std1.0" in capsys.readouterr().out
    anchors, sampled = grpo_probe.read(tmp_path).comparisons
    rewards = {key: row["reward"] for key, row in stored_rows(tmp_path).items()}
    changes = [
        x - rewards[sampled.baseline, *key] for (c, *key), x in rewards.items() if c == sampled.cell
    ]
    assert (anchors.cell, anchors.baseline) == ("better/gaussian-mean", "Gaussian/gaussian-mean")
    assert sampled.starts == 10 and sampled.reward.mean == pytest.approx(np.mean(changes))
    assert 0 < sampled.reward.ci95[0] < sampled.reward.mean < sampled.reward.ci95[1]
    training = {"steps": 1, "groups": 2, "held_out_seeds": 10, "workers": 1, "skip_oracles": True}
    trained = grpo_probe.train(
        tmp_path, cell="better", std_scales=1, **training, out=tmp_path / "t"
    )
    assert trained.cell == "better/gaussian-std1.0"
    one = roll_out(**settings | {"policy": policies[1::2], "cells": "better", "seeds": 0})
    assert {key[0] for key in one} == {f"better/gaussian-{n}" for n in ("mean", "std1.0", "std2.0")}


def altered(kind, **members):
    return type(kind.__name__, (kind,), members)()


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (altered(Still, act=lambda *_: None), "actions are None, where one array"),
        (altered(Still, act=lambda *_: (np.zeros((4, 1, 2)), None)), "a tuple of 2 parts"),
        (altered(Still, act=lambda *_: np.zeros((4, 1, 2), complex)), "complex128.*real numbers"),
        (altered(Still, act=lambda *_: np.zeros((4, 2))), r"\(4, 2\); they must be \(4, ticks"),
        (altered(Still, act=lambda *_: np.zeros((4, 1, 3))), "3 values a tick, but .* takes 2"),
        (altered(Still, act=lambda self, obs: 0), r"\(obs\); it must be act\(observations, rngs\)"),
        (altered(Still, history=2.5), "history is 2.5; it must be a count"),
        (altered(Still, history="3"), "history is '3'; it must be a count"),
        (altered(Tokens, stop_token="|"), "stop_token is '.'; it must be a token's number"),
        (altered(Flow, noise_shape=8), "noise_shape is 8; it must be a tuple"),
        (altered(Flow, owns_noise=True), "cannot set owns_noise"),
        (altered(Tokens, next_logits=lambda *_: {"logits": 0}), "next_logits gave a dict"),
        (altered(Gaussian, mean_and_std=lambda *_: torch.ones(4, 1, 2)), "must give a pair"),
        (
            altered(Gaussian, mean_and_std=lambda *_: [torch.ones(4, 2)] * 2),
            r"\(4, 2\) and \(4, 2\)",
        ),
        (altered(Gaussian, mean_and_std=lambda *_: [-torch.ones(4, 1, 2)] * 2), "log-std"),
        (
            type("Half", (), {"mean_and_std": 0})(),
            r"lacks encode, to_actions.*to_actions\(context, x\)",
        ),
    ],
)
def test_a_policy_that_does_not_fit_is_refused_before_any_episode(policy, message, tmp_path):
    with pytest.raises(InputError, match=message):
        grpo_probe.run(**toy() | {"policy": policy}, skip_oracles=True, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
