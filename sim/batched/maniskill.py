"""A task of ManiSkill, in which a seed fixes the objects and goals as well as the poses.

On a GPU, a slot's shapes are built into it, and many tasks keep their goal outside the state that
can be copied. So no start moves to another slot: the whole simulator is reset as ManiSkill's own
training resets it, and a start's draws run in turn.
"""

from importlib.metadata import version
from typing import Any

import gymnasium as gym
import mani_skill.envs  # noqa: F401
import torch
from mani_skill.utils import gym_utils
from mani_skill.utils.registration import REGISTERED_ENVS

from grpo_probe.arrays import Array
from grpo_probe.errors import InputError, suggest
from grpo_probe.sim.batched import GPU_LUCK


class ManiSkill(gym.vector.VectorEnv[Any, Any, Any]):
    """On a CPU, ManiSkill has only one slot. `settings` are its own, such as control_mode."""

    seeds_each_slot = False

    def __init__(self, task: str, num_envs: int, device: str, **settings: Any) -> None:
        if task not in REGISTERED_ENVS:
            raise InputError(
                f"env: ManiSkill has no task {task!r}; {suggest(task, REGISTERED_ENVS)}"
            )
        on_cpu = device == "cpu"
        self.num_envs, self.device = 1 if on_cpu else num_envs, device
        self.unkeyed_luck = [] if on_cpu else [GPU_LUCK]
        backend = {"sim_backend": "physx_cpu" if on_cpu else f"physx_{device}"}
        backend |= {"render_backend": "cpu"} if on_cpu else {}
        usual: dict[str, Any] = {"obs_mode": "state", **backend}
        try:
            self._env: Any = gym.make(task, num_envs=self.num_envs, **usual | settings)
        except RuntimeError as error:
            if "device" not in str(error) and "vk::" not in str(error):
                raise
            raise InputError(
                f"env: ManiSkill could not build {task} ({error}). It needs Vulkan even without "
                "cameras; on a CPU, name a recent lavapipe driver in VK_ICD_FILENAMES."
            ) from None
        inner: Any = self._env.unwrapped
        self.single_action_space = inner.single_action_space
        self.single_observation_space = inner.single_observation_space
        self.max_episode_steps = gym_utils.find_max_episode_steps_value(self._env)
        self.metadata = {"render_fps": inner.control_freq}
        self.provenance = {name: version(name) for name in ("mani-skill", "sapien")}

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        # A task that builds its scene anew from time to time must do so for every seed.
        reconfigure = self._env.unwrapped.reconfiguration_freq != 0
        seen, infos = self._env.reset(seed=seed % 2**32, options={"reconfigure": reconfigure})
        return seen, infos

    def step(self, actions: Array) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        seen, rewards, terminated, truncated, infos = self._env.step(torch.from_numpy(actions))
        return seen, rewards, terminated, truncated, infos

    def close_extras(self, **_: Any) -> None:
        self._env.close()
