"""Meta-World's tasks, made quick enough to train on. Workers load this, so no torch.

A tick takes two steps of the physics and not five, the hand is put at its start and not driven
there, and only the ticks that a policy sees are observed and judged.
"""

import warnings
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np
from metaworld.env_dict import ALL_V3_ENVIRONMENTS

CHUNK_TICKS, MAX_TICKS, STEPS_A_TICK = 4, 100, 2
# Where Meta-World's observation holds the hand, the gripper, the object and the goal.
_SENSED = [0, 1, 2, 3, 4, 5, 6, 36, 37, 38]
_ARM_JOINTS = 9


class MetaWorld(gym.Env):
    """One task, which ends at its first success. `among` are the tasks that one policy knows."""

    action_space = gym.spaces.Box(-1, 1, (4,))

    def __init__(self, task: str, among: str = "", bias_cm: float = 0.0) -> None:
        tasks = among.split() or [task]
        self._task, self._bias_m = task, bias_cm / 100
        self._one_hot = np.eye(len(tasks))[tasks.index(task)]
        state = gym.spaces.Box(-np.inf, np.inf, (len(_SENSED) + len(tasks),))
        self.observation_space = gym.spaces.Dict({"state": state})
        env = self._env = ALL_V3_ENVIRONMENTS[f"{task}-v3"]()
        # Draw each start from the seed, in place of a stored list, and show the goal.
        env._set_task_called, env._freeze_rand_vec, env.seeded_rand_vec = True, False, True
        env._partially_observable = False
        env.model.opt.timestep *= env.frame_skip / STEPS_A_TICK
        env.frame_skip = STEPS_A_TICK
        env._reset_hand()
        self._arm_at_start = env.data.qpos[:_ARM_JOINTS].copy()
        env._reset_hand = self._put_hand_at_start

    def _put_hand_at_start(self) -> None:
        env = self._env
        env.data.qpos[:_ARM_JOINTS], env.data.qvel[:_ARM_JOINTS] = self._arm_at_start, 0
        env.data.mocap_pos[0], env.data.mocap_quat[0] = env.hand_init_pos, [1, 0, 1, 0]
        mujoco.mj_forward(env.model, env.data)
        env.init_tcp = env.tcp_center

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self._env.np_random = self.np_random  # Meta-World's own reset ignores its seed
        self._env.reset()
        mujoco.mj_forward(self._env.model, self._env.data)
        self._ticks, self._seen = 0, self.observe()
        return self._seen, {}

    def step(self, action: np.ndarray) -> tuple[dict, float, bool, bool, dict]:
        env, self._ticks = self._env, self._ticks + 1
        wanted = env.data.mocap_pos[0] + env.action_scale * action[:3]
        env.data.mocap_pos[0] = np.minimum(np.maximum(wanted, env.mocap_low), env.mocap_high)
        env.data.ctrl[:] = action[3], -action[3]
        mujoco.mj_step(env.model, env.data, STEPS_A_TICK)
        if self._ticks % CHUNK_TICKS:
            return self._seen, 0.0, False, False, {}
        self._seen = self.observe()
        success = bool(env.evaluate_state(self._true_state, action)[1]["success"])
        return self._seen, float(success), success, self._ticks >= MAX_TICKS, {"success": success}

    def observe(self) -> dict[str, np.ndarray]:
        self._true_state = self._env._get_obs()
        sensed = self._true_state[_SENSED]
        sensed[0] += self._bias_m
        return {"state": np.concatenate([sensed, self._one_hot], dtype=np.float32)}

    def expert(self) -> np.ndarray:
        """Meta-World's own, at the last observation."""
        from metaworld.policies import ENV_POLICY_MAP

        warnings.filterwarnings("ignore", "Constant")  # it warns that its actions get clipped
        return ENV_POLICY_MAP[f"{self._task}-v3"]().get_action(self._true_state.copy())
