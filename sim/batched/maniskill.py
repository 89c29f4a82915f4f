"""A task of ManiSkill, in which each slot starts from the state that its own seed gives."""

from importlib.metadata import version
from typing import Any

import gymnasium as gym
import mani_skill.envs  # noqa: F401
import torch
from mani_skill.utils import gym_utils
from mani_skill.utils.registration import REGISTERED_ENVS

from grpo_probe.arrays import Array, combine
from grpo_probe.errors import InputError, suggest


class ManiSkill(gym.vector.VectorEnv[Any, Any, Any]):
    """On a CPU, ManiSkill has only one slot. `settings` are its own, such as control_mode."""

    def __init__(self, task: str, num_envs: int, device: str, **settings: Any) -> None:
        if task not in REGISTERED_ENVS:
            raise InputError(
                f"env: ManiSkill has no task {task!r}; {suggest(task, REGISTERED_ENVS)}"
            )
        on_cpu = device == "cpu"
        self.num_envs = 1 if on_cpu else num_envs
        backend = {"sim_backend": "physx_cpu" if on_cpu else f"physx_{device}"}
        backend |= {"render_backend": "cpu"} if on_cpu else {}
        # A scene that is built again would give each slot other objects.
        usual: dict[str, Any] = {"obs_mode": "state", "reconfiguration_freq": 0, **backend}
        try:
            self._env: Any = gym.make(task, num_envs=self.num_envs, **usual | settings)
        except RuntimeError as error:
            if "device" not in str(error):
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
        """ManiSkill seeds every slot from the first seed, so each start is drawn and copied."""
        starts = {each: self._start_of(each) for each in dict.fromkeys(seed)}
        states = combine(lambda rows: torch.cat(list(rows)), [starts[each] for each in seed])
        seen, infos = self._env.reset(
            seed=seed, options={"reset_to_env_states": {"env_states": states}}
        )
        return seen, infos

    def _start_of(self, seed: int) -> Any:
        self._env.reset(seed=[seed] * self.num_envs)
        return combine(lambda state: state[0][:1].clone(), [self._env.unwrapped.get_state_dict()])

    def step(self, actions: Array) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        seen, rewards, terminated, truncated, infos = self._env.step(torch.from_numpy(actions))
        return seen, rewards, terminated, truncated, infos

    def close_extras(self, **_: Any) -> None:
        self._env.close()
