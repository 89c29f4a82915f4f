import json
import shlex
from functools import partial

import pytest

import grpo_probe
from tests.helpers import ROOT, roll_out, stored_rows

ENV = f"{ROOT}/examples/slide_env.py"


def command_of(example):
    source = (ROOT / "examples" / f"{example}.py").read_text()
    command = source.split("\n\n")[1].partition('"""')[0].replace("\\\n", "")
    return [word.replace("examples/", f"{ROOT}/examples/") for word in shlex.split(command)[1:]]


@pytest.mark.parametrize(
    ("head", "name"),
    [("flow_head", "flow-sde0.5"), ("token_head", "ar-t1.0"), ("parallel_tokens", "ar-t1.0")],
)
def test_an_example_runs_as_its_docstring_says(cli, head, name):
    status, out, _ = cli(*command_of(head), "--json", "--workers", 1)
    cell = json.loads(out)["cells"][name]
    assert status == 0 and cell["median_std"] > 0 and cell["mean_reward"] > 0.3


def test_the_plan_names_the_envs_arguments_reward_and_success():
    stack = {"policy": f"{ROOT}/examples/token_head.py:make_policy", "env": f"{ENV}:make_env"}
    stack |= {"seeds": "0-3", "draws": 2, "workers": 1}
    usual = roll_out(**stack)
    named = roll_out(**stack, reward=f"{ENV}:closeness", success=f"{ENV}:is_near")
    assert all(row["reward"] == -usual[key]["distance"] for key, row in named.items())
    assert all(row["success"] for row in named.values() if row["distance"] < 0.3)
    assert any(row["success"] and not usual[key]["success"] for key, row in named.items())
    stuck = roll_out(**stack, env_kwargs=["friction=1"])
    assert sum(row["reward"] for row in stuck.values()) < sum(r["reward"] for r in usual.values())


@pytest.mark.parametrize("kind", ["ppo", "sac"])
def test_an_sb3_example_acts_as_its_agent_does_and_can_be_trained(cli, kind, tmp_path):
    import gymnasium as gym
    from stable_baselines3 import PPO, SAC
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    envs = VecNormalize(DummyVecEnv([lambda: gym.make("Pendulum-v1")]))
    algorithm = {"ppo": partial(PPO, n_steps=128), "sac": partial(SAC, buffer_size=128)}[kind]
    agent = algorithm("MlpPolicy", envs, learning_rate=0.003, seed=0).learn(128)
    agent.save(f"{kind}.zip")
    envs.save("vecnormalize.pkl")
    small = ["--max-ticks", 8, "--seeds", "0-3", "--draws", 4, "--out", "run", "--workers", 1]
    status, out, _ = cli(*command_of(f"sb3_{kind}"), *small, "--json")
    assert status == 0 and "grpo" in json.loads(out)["learnability"]["gaussian-std1.0"]

    env, total = gym.make("Pendulum-v1"), 0
    observation, _ = env.reset(seed=2)
    for _ in range(8):
        action, _ = agent.predict(envs.normalize_obs(observation), deterministic=True)
        observation, reward, *_ = env.step(action)
        total += reward
    assert stored_rows(tmp_path / "run")["gaussian-mean", 2, 0]["reward"] == pytest.approx(
        total, rel=1e-5
    )
    training = {"cell": "gaussian-std1.0", "steps": 1, "groups": 2, "held_out_seeds": 10}
    result = grpo_probe.train("run", **training, out="trained", workers=1)
    assert result.held_out["gaussian-mean"]["reward"].gain != 0
