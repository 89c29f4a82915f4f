"""Build the env that a config names."""

import inspect
import math
from typing import Any

import gymnasium as gym

from grpo_probe.arrays import Observation, leaves
from grpo_probe.errors import InputError, suggest
from grpo_probe.extras import require_extra
from grpo_probe.factories import is_factory, load_callable, users_code
from grpo_probe.loaded_files import file_digests
from grpo_probe.sim import libero
from grpo_probe.sim.batched import IsBatchedError, adapter_of
from grpo_probe.sim.bundled import BUNDLED_TASK
from grpo_probe.sim.config import LEROBOT_PREFIX, METADATA_KEY, EnvConfig, EnvInfo
from grpo_probe.sim.lerobot_envs import make_lerobot_env
from grpo_probe.sim.robosuite_contexts import silence_greeting


def make_env(config: EnvConfig) -> gym.Env[Any, Any]:
    """Build the env from a Gymnasium id or a factory, and check that it can be driven."""
    with users_code("env", config.env):
        env = _build(config)
    if isinstance(env, gym.vector.VectorEnv):
        env.close()
        raise _batched(config)
    if not isinstance(env, gym.Env):
        raise InputError(
            f"env: {config.env} gave a {type(env).__name__}; return one gymnasium.Env instead."
        )
    check_action_space(config.env, env.action_space)
    return env


def describe_env(
    config: EnvConfig,
    metadata: dict[str, Any],
    action_space: gym.spaces.Box,
    observation: Observation,
    *,
    ticks_per_second: float | None,
    own_limit: int | None,
    instruction: str | None,
    stored_starts: int | None,
    provenance: dict[str, str],
) -> EnvInfo:
    """Describe a single env or one slot of a batched simulator, from an example observation."""
    limit = min(config.most_ticks(ticks_per_second), own_limit or math.inf)
    return EnvInfo(
        action_dim=action_space.shape[0],
        action_range=(tuple(action_space.low.tolist()), tuple(action_space.high.tolist())),
        ticks_per_second=float(ticks_per_second) if ticks_per_second else None,
        max_ticks=int(limit) if limit < math.inf else None,
        observation_shapes={path: array.shape for path, array in leaves(observation)},
        observation_dtypes={path: array.dtype.name for path, array in leaves(observation)},
        task_description=instruction,
        diagnostics=metadata.get(METADATA_KEY),
        stored_starts=stored_starts,
        provenance=provenance,
        files=file_digests([config.env, config.reward, config.success or ""]),
    )


def check_action_space(env: str, space: object) -> gym.spaces.Box:
    if not isinstance(space, gym.spaces.Box) or len(space.shape) != 1:
        raise InputError(
            f"env: {env} takes actions from {space}; wrap it to take a one-dimensional Box."
        )
    return space


def _batched(config: EnvConfig) -> IsBatchedError:
    return IsBatchedError(
        f"env: {config.env} is a batched simulator, so it has no single env to film."
    )


def _build(config: EnvConfig) -> object:
    if config.env == BUNDLED_TASK.id:  # not through gym.make, since the plan sets its time limit
        return load_callable(BUNDLED_TASK.entry_point, "env")(**config.env_kwargs)
    if adapter_of(config.env):
        raise _batched(config)
    if config.env == libero.OWN_ENV:
        require_extra("libero", "env")
        silence_greeting()
        from grpo_probe.sim.libero.task import LiberoTask

        return LiberoTask(**config.env_kwargs)
    if config.env.startswith(LEROBOT_PREFIX):
        return make_lerobot_env(config.env.removeprefix(LEROBOT_PREFIX), **config.env_kwargs)
    if is_factory(config.env):
        factory = load_callable(config.env, "env")
        slots = inspect.signature(factory).parameters.get("num_envs")
        if slots and slots.default is slots.empty and "num_envs" not in config.env_kwargs:
            raise _batched(config)
        return factory(**config.env_kwargs)
    if config.env.endswith(".py"):
        raise InputError(f"env: name the factory in {config.env} too, as {config.env}:make_env.")
    try:
        return gym.make(config.env, disable_env_checker=True, **config.env_kwargs)
    except gym.error.UnregisteredEnv as error:
        raise InputError(
            f"env: Gymnasium knows no {config.env!r}. Write package:Name-v0 if a package registers "
            f"it, or file.py:factory; or {suggest(config.env, gym.registry)}"
        ) from error
