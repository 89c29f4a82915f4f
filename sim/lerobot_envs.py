"""LeRobot's env configs, named as `lerobot:TYPE`."""

import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from grpo_probe.errors import InputError


class _Canonical(gym.ObservationWrapper[Any, Any, Any]):
    """Observations under LeRobot's feature names, as its own evaluation hands them to a policy."""

    def __init__(self, env: gym.Env[Any, Any], convert: Callable[[Any], Any], fps: float) -> None:
        super().__init__(env)
        self._convert, self._first_task = convert, None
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
        if hasattr(self.unwrapped, "init_state_id"):  # LIBERO counts resets to choose its start
            self.unwrapped.init_state_id = seed
        result = super().reset(seed=seed, options=options)
        task = getattr(self.unwrapped, "task_description", None)
        if self._first_task not in (None, task):
            raise InputError("env: its task description changes between episodes; fix one task.")
        self._first_task = task
        return result


def make_lerobot_env(kind: str, task_id: int | None = None, **settings: Any) -> gym.Env[Any, Any]:
    """One task of a config. `settings` are the config's fields."""
    if importlib.util.find_spec("lerobot") is None:
        raise InputError('env: this needs LeRobot. In a clone, run: pip install ".[lerobot]"')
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
    if limit := getattr(env.unwrapped, "_max_episode_steps", None):  # LeRobot's loop applies it
        env = gym.wrappers.TimeLimit(env, limit)
    return _Canonical(env, integration.canonical_observation, SimConfig.resolve(sim, suite).fps)
