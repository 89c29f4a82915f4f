"""A task of mjlab as it trains, in which all of an episode's luck follows from its slot's seed."""

import contextlib
import io
from importlib.metadata import version
from typing import Any

import gymnasium as gym
import mjlab.tasks  # noqa: F401
import numpy as np
import torch
from mjlab.tasks.registry import list_tasks, load_env_cfg

from grpo_probe.arrays import Array
from grpo_probe.errors import InputError, suggest
from grpo_probe.sim.batched import GPU_LUCK
from grpo_probe.sim.batched.mjlab_luck import KeyedEnv

_CURRICULUM_STAGES = ("start", "end")


class Mjlab(gym.vector.VectorEnv[Any, Any, Any]):
    """Its observation is the one group that the policy reads, as a tensor on its device."""

    def __init__(
        self, task: str, num_envs: int, device: str, group: str = "actor", curriculum: str = "start"
    ) -> None:
        if task not in list_tasks():
            raise InputError(f"env: mjlab has no task {task!r}; {suggest(task, list_tasks())}")
        if curriculum not in _CURRICULUM_STAGES:
            raise InputError(f"env-kwargs: curriculum: give start or end, not {curriculum!r}.")
        config = load_env_cfg(task)
        if group not in config.observations:
            raise InputError(
                f"env-kwargs: group: {task} has no {group!r}; {suggest(group, config.observations)}"
            )
        config.observations = {group: config.observations[group]}
        config.scene.num_envs, config.seed = num_envs, 0
        with contextlib.redirect_stdout(io.StringIO()), torch.no_grad():
            self._env = env = KeyedEnv(config, device, at_curriculums_end=curriculum == "end")
            self.unkeyed_luck = env.unkeyed_luck() + ([] if device == "cpu" else [GPU_LUCK])
        self.num_envs, self.device, self._group = num_envs, device, group
        # Where each slot has a mesh of its own, a start cannot move to another slot.
        self.seeds_each_slot = not env.scene.collect_variant_info()
        self.max_episode_steps = env.max_episode_length
        self.metadata = {"render_fps": 1 / env.step_dt}
        self.single_action_space = _as_space(env.single_action_space)
        self.single_observation_space = _as_space(env.single_observation_space.spaces[group])
        self.provenance = {name: version(name) for name in ("mjlab", "mujoco-warp")}
        self.provenance["luck"] = f"keyed, on the {torch.device(device).type}"
        self.setup_remarks = []
        if config.curriculum and curriculum == "start":
            self.setup_remarks.append(
                "has a curriculum, and runs as its training begins. For a policy that has been "
                "through it, give --env-kwargs curriculum=end."
            )

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if not self.seeds_each_slot:
            seed = range(seed, seed + self.num_envs)
        with torch.no_grad():
            return self._env.reset_to(seed)[self._group], self._infos()

    def step(self, actions: Array) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        with torch.no_grad():
            seen, rewards, terminated, truncated, _ = self._env.step(torch.from_numpy(actions))
        return seen[self._group], rewards, terminated, truncated, {}

    def _infos(self) -> dict[str, Any]:
        """Each row says on which terrain it ran."""
        terrain = self._env.generated_terrain
        if terrain is None:
            return {}
        return {"terrain_type": terrain.terrain_types, "terrain_level": terrain.terrain_levels}

    def close_extras(self, **_: Any) -> None:
        self._env.close()


def _as_space(space: Any) -> gym.Space[Any]:
    if type(space).__name__ == "Box":
        return gym.spaces.Box(-np.inf, np.inf, space.shape)
    return gym.spaces.Dict({name: _as_space(each) for name, each in space.spaces.items()})
