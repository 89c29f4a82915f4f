"""Build the env that a task names."""

from typing import Any

import gymnasium as gym

from grpo_probe.errors import InputError, suggest
from grpo_probe.factories import is_factory, load_callable, users_code
from grpo_probe.sim.config import LEROBOT_PREFIX, PICK_PLACE_ID, Task
from grpo_probe.sim.lerobot_envs import make_lerobot_env
from grpo_probe.sim.pick_place.env import PickPlaceEnv


def make_env(task: Task) -> gym.Env[Any, Any]:
    """Build the env from a Gymnasium id or a factory, and check that it can be driven."""
    with users_code(f"env {task.env}"):
        env = _build(task)
    if not isinstance(env, gym.Env):
        raise InputError(
            f"env: {task.env} gave a {type(env).__name__}; return one gymnasium.Env instead."
        )
    space = env.action_space
    if not isinstance(space, gym.spaces.Box) or len(space.shape) != 1:
        raise InputError(
            f"env: {task.env} takes actions from {space}; wrap it to take a one-dimensional Box."
        )
    return env


def _build(task: Task) -> object:
    if task.env == PICK_PLACE_ID:
        return PickPlaceEnv(**task.env_kwargs)  # no time limit of its own: the plan sets it
    if task.env.startswith(LEROBOT_PREFIX):
        return make_lerobot_env(task.env.removeprefix(LEROBOT_PREFIX), **task.env_kwargs)
    if is_factory(task.env):
        return load_callable(task.env, "env")(**task.env_kwargs)
    if task.env.endswith(".py"):
        raise InputError(f"env: name the factory in {task.env} too, as {task.env}:make_env.")
    try:
        return gym.make(task.env, disable_env_checker=True, **task.env_kwargs)
    except gym.error.UnregisteredEnv as error:
        raise InputError(
            f"env: Gymnasium knows no {task.env!r}. Write package:Name-v0 if a package registers "
            f"it, or file.py:factory; or {suggest(task.env, gym.registry)}"
        ) from error
