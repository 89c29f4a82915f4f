"""Other people's simulators, run for real."""

from importlib.util import find_spec

import numpy as np
import pytest

import grpo_probe
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.sim.pick_place.env import PickPlaceEnv
from grpo_probe.sim.rendering import working_backend
from grpo_probe.sim.simulator import Simulator
from tests.helpers import TOYS, needs, stored_rows


@pytest.mark.parametrize(
    ("package", "env", "policy", "settings"),
    [
        ("imageio", "Pusher-v5", "pusher", {}),
        ("gym_pusht", "gym_pusht:gym_pusht/PushT-v0", "pusht", {"episode_seconds": 6}),
        (
            "metaworld",
            "lerobot:metaworld",
            "metaworld",
            {"env_kwargs": ["task=metaworld-reach-v3"], "episode_seconds": 0.05, "seeds": "0-1"},
        ),
    ],
)
def test_a_foreign_env_runs_and_spreads(tmp_path, package, env, policy, settings):
    if find_spec(package) is None or (package == "metaworld" and not working_backend()):
        pytest.skip(f"needs {package}")
    settings = {"seeds": "0-3", "draws": 3, "batch_width": 1, "workers": 1} | settings
    policy = f"{TOYS}/policies.py:wander_in_{policy}"
    reads = grpo_probe.run(
        policy=policy, env=env, out=tmp_path, skip_oracles=package == "metaworld", **settings
    )
    cell = reads.cells["sampled"]
    assert reads.verdict.decision == "undecided" and cell.max_std > 0 and cell.groups > 1
    assert (cell.success_rate is None) == (env == "Pusher-v5")
    assert all(row["reward"] == row["return"] for row in stored_rows(tmp_path).values())


@needs(working_backend, "OpenGL")
def test_cameras_render_only_at_replans_and_leave_the_physics_alone(monkeypatch):
    shots, photograph = [], PickPlaceEnv._photograph
    monkeypatch.setattr(
        PickPlaceEnv, "_photograph", lambda *given: shots.append(given[1]) or photograph(*given)
    )
    digests = []
    for keywords in {}, {"cameras": True, "image_size": [48, 64]}:
        simulator = Simulator(Plan(env_kwargs=keywords, episode_seconds=2).env_config)
        start = simulator.reset(0).observation
        middle = simulator.advance(np.zeros((30, 6))).observation
        digests.append(simulator.advance(np.zeros((30, 6))).outcome["digest"])
    assert shots == ["top", "wrist"] * 2 and digests[0] == digests[1]
    assert start in simulator.env.observation_space
    for name, image in start["pixels"].items():
        assert image.shape == (48, 64, 3) and not np.array_equal(image, middle["pixels"][name])
