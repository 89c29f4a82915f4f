"""LeRobot's env configs, named as `lerobot:TYPE`."""

import importlib
from collections.abc import Callable
from typing import Any, Protocol

import gymnasium as gym
import numpy as np

from grpo_probe.duck_typing import follows
from grpo_probe.errors import InputError
from grpo_probe.extras import require_extra

# LeRobot asks this attribute of each of its envs, and has no public name for it.
STEP_LIMIT_ATTRIBUTE = "_max_episode_steps"


class _HasStoredStarts(Protocol):
    init_state_id: int | None


class _HasInstruction(Protocol):
    task_description: str


class _Canonical(gym.ObservationWrapper[Any, Any, Any]):
    """Observations under LeRobot's feature names, as its own evaluation hands them to a policy."""

    def __init__(self, env: gym.Env[Any, Any], convert: Callable[[Any], Any], fps: float) -> None:
        super().__init__(env)
        self._convert = convert
        self._first_task: str | None = None
        self.metadata = env.metadata | {"render_fps": fps}
        self.observation_space = gym.spaces.Dict(
            {
                name: gym.spaces.Box(0, 255, array.shape, np.uint8)
                if array.dtype == np.uint8
                else gym.spaces.Box(-np.inf, np.inf, array.shape)
                for name, array in convert(env.observation_space.sample()).items()
            }
        )

    def observation(self, observation: Any) -> Any:
        return self._convert(observation)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        inner = self.unwrapped
        if follows(inner, _HasStoredStarts):  # LIBERO would choose its start by counting resets
            inner.init_state_id = seed
        result = super().reset(seed=seed, options=options)
        task = inner.task_description if follows(inner, _HasInstruction) else None
        if self._first_task not in (None, task):
            raise InputError("env: its task description changes between episodes; fix one task.")
        self._first_task = task
        return result


def make_lerobot_env(kind: str, task_id: int | None = None, **settings: Any) -> gym.Env[Any, Any]:
    """One task of a config. `settings` are the config's fields."""
    require_extra("lerobot", "env")
    from lerobot.configs.parser import load_plugin
    from lerobot.envs.factory import make_env_config
    from lerobot.sim.config import SimConfig, SimSettings

    load_plugin(settings.pop("discover_packages_path", "grpo_probe.sim.lerobot_plugin"))
    config = make_env_config(kind, **settings)
    if any(pipeline.steps for pipeline in config.get_env_processors()):
        raise InputError(f"env: {kind} has processors of its own; apply them in a file.py:factory.")
    sim = SimSettings(**config.sim_settings())
    integration = importlib.import_module(f"lerobot.sim.integrations.{sim.type}")
    suites = integration.env_fns(task=sim.task, n_envs=1, **sim.kwargs)
    tasks = [(suite, number) for suite in suites for number in suites[suite]]
    chosen = [(suite, number) for suite, number in tasks if task_id in (None, number)]
    if len(chosen) != 1:
        raise InputError(
            f"env: {kind} holds the tasks {tasks[:10]}; choose one with --env-kwargs "
            "task=SUITE task_id=N."
        )
    suite, number = chosen[0]
    env = suites[suite][number][0]()
    # These envs leave their time limit to LeRobot's evaluation loop, so it is applied here.
    inner = env.unwrapped
    if inner.has_wrapper_attr(STEP_LIMIT_ATTRIBUTE) and (
        limit := inner.get_wrapper_attr(STEP_LIMIT_ATTRIBUTE)
    ):
        env = gym.wrappers.TimeLimit(env, limit)
    return _Canonical(env, integration.canonical_observation, SimConfig.resolve(sim, suite).fps)
