"""The examples beside Stable-Baselines3's own agents."""

import json
import runpy
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import RecurrentPPO
from scipy.stats import ks_2samp
from stable_baselines3 import PPO, SAC, TD3
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import grpo_probe
from grpo_probe.decoders.noise import NoiseKey
from grpo_probe.decoders.settings import Decoder
from grpo_probe.policies.sampling import sample_chunks
from grpo_probe.probe.store.reading import load_runs
from tests.gpu.stand_in import stand_in_gpu
from tests.helpers import ROOT, stored_rows
from tests.test_examples import command_of

NOISE = np.zeros(1), np.full(1, 0.3)
AGENTS = {
    "ppo": partial(PPO, "MlpPolicy", n_steps=64),
    "sac": partial(
        SAC, "MlpPolicy", buffer_size=64, learning_starts=0, batch_size=8, train_freq=16
    ),
    "td3": partial(
        TD3,
        "MlpPolicy",
        buffer_size=64,
        learning_starts=0,
        batch_size=8,
        train_freq=16,
        action_noise=NormalActionNoise(*NOISE),
    ),
    "lstm": partial(RecurrentPPO, "MlpLstmPolicy", n_steps=64, batch_size=64, n_epochs=2),
}
SMALL = {"net_arch": [16]}


def saved(kind, normalises=True, policy_kwargs=None, **settings):
    """The agent, and what turns the env's observations into its own."""
    envs = DummyVecEnv([lambda: gym.make("Pendulum-v1")])
    envs = VecNormalize(envs) if normalises else envs
    sizes = SMALL | ({"lstm_hidden_size": 8, "n_lstm_layers": 2} if kind == "lstm" else {})
    settings |= {"policy_kwargs": sizes | (policy_kwargs or {}), "learning_rate": 0.003, "seed": 0}
    (agent := AGENTS[kind](envs, **settings).learn(64)).save(f"{kind}.zip")
    if normalises:
        envs.save("vecnormalize.pkl")
    return agent, envs.normalize_obs if normalises else np.asarray


def example(kind, normalises=True):
    head = runpy.run_path(f"{ROOT}/examples/sb3_{kind}.py")["Agent"]
    head.__init__.__globals__["NORMALISER"] = "vecnormalize.pkl" if normalises else None
    return head()


@pytest.mark.parametrize("kind", AGENTS)
@pytest.mark.slow
def test_it_acts_as_its_agent_does_and_can_be_trained(cli, kind, tmp_path):
    agent, normalise = saved(kind)
    small = ["--max-ticks", 8, "--seeds", "0-3", "--draws", 4, "--out", "run", "--workers", 1]
    status, out, _ = cli(*command_of(f"sb3_{kind}"), *small, "--json")
    assert status == 0 and "grpo" in json.loads(out)["learnability"]["gaussian-std1.0"]

    env, total, state = gym.make("Pendulum-v1"), 0, None
    observation, _ = env.reset(seed=2)
    for _ in range(8):
        action, state = agent.predict(normalise(observation), state, deterministic=True)
        observation, reward, *_ = env.step(action)
        total += reward
    ours = stored_rows(tmp_path / "run")["gaussian-mean", 2, 0]["reward"]
    assert ours == pytest.approx(total, rel=1e-5)
    training = {"cell": "gaussian-std1.0", "steps": 1, "groups": 2, "held_out_seeds": 10}
    result = grpo_probe.train("run", **training, out="trained", workers=1, skip_oracles=True)
    assert result.held_out["gaussian-mean"]["reward"].gain != 0


@pytest.mark.parametrize("normalises", [True, False])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ppo", {}),
        ("ppo", {"use_sde": True}),
        ("ppo", {"use_sde": True, "policy_kwargs": {"squash_output": True, "log_std_init": -1}}),
        ("sac", {}),
        ("sac", {"use_sde": True, "policy_kwargs": {"log_std_init": -1}}),
        ("td3", {}),
    ],
)
def test_its_samples_have_the_agents_own_distribution(
    kind, settings, normalises, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    agent, normalise = saved(kind, normalises, **settings)
    head, count = example(kind, normalises), 4000
    seen = np.tile(np.float32([0.6, -0.8, 2.0]), (count, 1))

    def ours(noise_level):
        keys = [NoiseKey(0, 0, 0, draw) for draw in range(count)]
        chunks = sample_chunks(head, Decoder("gaussian", noise_level=noise_level), seen, keys)
        return np.array([each.actions.item() for each in chunks])

    assert ours(0.0) == pytest.approx(
        agent.predict(normalise(seen), deterministic=True)[0].ravel(), abs=1e-5
    )
    torch.manual_seed(0)
    if agent.use_sde:
        agent.policy.reset_noise(count)
    theirs = agent.predict(normalise(seen))[0].ravel()
    if kind == "td3":  # it adds its noise only as it collects
        agent._last_obs = normalise(seen[:1])
        theirs = [agent._sample_action(0, agent.action_noise)[0].item() for _ in range(count // 4)]
    assert ks_2samp(ours(1.0), theirs).statistic < 0.06 < ks_2samp(ours(1.5), theirs).statistic


def test_what_a_gaussian_head_cannot_match_is_refused(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    saved("td3", action_noise=OrnsteinUhlenbeckActionNoise(*NOISE))
    with pytest.raises(ValueError, match="OrnsteinUhlenbeck"):
        example("td3")
    PPO("MlpPolicy", "CartPole-v1").save("ppo.zip")
    with pytest.raises(ValueError, match="Discrete"):
        example("ppo")


def save_a_legged_export(path):
    exported = torch.nn.Module()
    exported.memory = torch.nn.LSTM(3, 4)
    layers = torch.nn.Linear(4, 4), torch.nn.ELU(), torch.nn.Linear(4, 1)
    exported.actor = torch.nn.Sequential(*layers)
    path.parent.mkdir(parents=True)
    torch.jit.script(exported).save(path)


@pytest.mark.parametrize("kind", [*AGENTS, "legged"])
def test_it_samples_and_gives_a_gradient_on_a_stand_in_for_cuda(kind, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    if kind == "legged":
        policy = "legged_lstm.py:Actor"
        save_a_legged_export(tmp_path / "unitree_rl_gym/deploy/pre_train/h1/motion.pt")
    else:
        policy = f"sb3_{kind}.py:Agent"
        saved(kind)
    settings = {"env": "Pendulum-v1", "cells": "gaussian-std1.0", "max_ticks": 3, "seeds": "0-1"}
    settings |= {"draws": 2, "batch_width": 2, "workers": 1, "skip_oracles": True, "out": "run"}
    with stand_in_gpu() as gpu:
        grpo_probe.run(policy=f"{ROOT}/examples/{policy}", device="cuda", **settings)
    assert len(load_runs(tmp_path / "run").vectors["gaussian-std1.0"]["grpo"]) == 4
    assert gpu.counts["to the GPU"] and gpu.counts["backward passes"]
