"""A task of mjlab, in which each slot's episode follows from its own seed alone."""

import contextlib
import io
import random
from importlib.metadata import version
from typing import Any

import gymnasium as gym
import mjlab.tasks  # noqa: F401
import numpy as np
import torch
from mjlab.envs import ManagerBasedRlEnv
from mjlab.tasks.registry import list_tasks, load_env_cfg

from grpo_probe.arrays import Array
from grpo_probe.errors import InputError, suggest

_NEVER_SECONDS = (1e9, 1e9)


class _SeededBySlot(ManagerBasedRlEnv):  # type: ignore[misc]
    seeds: list[int] | None = None

    def _reset_idx(self, env_ids: torch.Tensor) -> None:
        """Without seeds, mjlab means to reset a slot that has ended, which is not wanted."""
        seeds, self.seeds = self.seeds, None
        if not seeds:
            return
        # Clearing the physics draws nothing, and costs as much for one slot as for all of them.
        self.sim.reset(env_ids)
        self.sim.reset = lambda _: None
        try:
            for slot, seed in enumerate(seeds):
                for seed_with in torch.manual_seed, np.random.seed, random.seed:
                    seed_with(seed % 2**32)
                super()._reset_idx(env_ids[slot : slot + 1])
        finally:
            del self.sim.reset


class Mjlab(gym.vector.VectorEnv[Any, Any, Any]):
    """Its observation is the one group that the policy reads, as a tensor on its device."""

    def __init__(self, task: str, num_envs: int, device: str, group: str = "actor") -> None:
        if task not in list_tasks():
            raise InputError(f"env: mjlab has no task {task!r}; {suggest(task, list_tasks())}")
        config = load_env_cfg(task)
        if group not in config.observations:
            raise InputError(
                f"env-kwargs: group: {task} has no {group!r}; {suggest(group, config.observations)}"
            )
        config.observations = {group: config.observations[group]}
        left_out = _without_luck(config)
        config.scene.num_envs, config.seed = num_envs, 0
        with contextlib.redirect_stdout(io.StringIO()):
            self._env = env = _SeededBySlot(config, device)
        env.scene.env_origins[:] = env.scene.env_origins[0].clone()  # other places round otherwise
        self.num_envs, self._group, self.max_episode_steps = num_envs, group, env.max_episode_length
        self.metadata = {"render_fps": 1 / env.step_dt}
        self.single_action_space = _as_space(env.single_action_space)
        self.single_observation_space = _as_space(env.single_observation_space.spaces[group])
        self.provenance = {name: version(name) for name in ("mjlab", "mujoco-warp")}
        remark = f"runs without {', '.join(left_out)}, which would differ between a group's draws."
        self.setup_remarks = [remark] if left_out else []

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._env.seeds = seed
        with torch.no_grad():
            return self._env.reset()[0][self._group], {}

    def step(self, actions: Array) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        with torch.no_grad():
            seen, rewards, terminated, truncated, _ = self._env.step(torch.from_numpy(actions))
        return seen[self._group], rewards, terminated, truncated, {}

    def close_extras(self, **_: Any) -> None:
        self._env.close()


def _without_luck(config: Any) -> list[str]:
    """Turn off what is drawn for each slot as it is built, or for all the slots as they run."""
    left_out = [name for name, event in config.events.items() if event.mode != "reset"]
    config.events = {name: each for name, each in config.events.items() if name not in left_out}
    for group in config.observations.values():
        if group.enable_corruption and any(term.noise for term in group.terms.values()):
            left_out.append("observation noise")
        group.enable_corruption = False
    for name, command in config.commands.items():
        if command.resampling_time_range[0] < config.episode_length_s:
            left_out.append(f"new {name} commands")
        command.resampling_time_range = _NEVER_SECONDS
    if config.curriculum:
        left_out.append("its curriculum")
    config.curriculum = {}
    return left_out


def _as_space(space: Any) -> gym.Space[Any]:
    if type(space).__name__ == "Box":
        return gym.spaces.Box(-np.inf, np.inf, space.shape)
    return gym.spaces.Dict({name: _as_space(each) for name, each in space.spaces.items()})
