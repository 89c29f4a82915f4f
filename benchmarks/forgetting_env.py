"""Meta-World's tasks, short and seeded. Workers load this, so no torch."""

from typing import Any

import gymnasium as gym
import numpy as np
from metaworld.env_dict import ALL_V3_ENVIRONMENTS

TASKS = ("reach-v3", "push-v3", "button-press-topdown-v3")
MAX_TICKS = 100
# Where Meta-World's observation holds the hand, the gripper, the object and the goal.
_SENSED = [0, 1, 2, 3, 4, 5, 6, 36, 37, 38]
OBSERVATION_SIZE = len(_SENSED) + len(TASKS)


class MetaWorld(gym.Env):
    """One task, which ends at its first success. The observation ends with the task, one-hot.

    In `push-v3+2cm`, the sensor puts the hand 2 cm further along x than it is.
    """

    action_space = gym.spaces.Box(-1, 1, (4,))
    observation_space = gym.spaces.Box(-np.inf, np.inf, (OBSERVATION_SIZE,))

    def __init__(self, task: str) -> None:
        name, _, bias = task.partition("+")
        self._bias_m = float(bias.removesuffix("cm") or 0) / 100
        self._one_hot = np.eye(len(TASKS))[TASKS.index(name)]
        self._env = ALL_V3_ENVIRONMENTS[name]()
        # Draw each start from the seed, in place of a stored list, and show the goal.
        self._env._set_task_called = True
        self._env._freeze_rand_vec = False
        self._env.seeded_rand_vec = True
        self._env._partially_observable = False
        del self._env.sawyer_observation_space  # it is cached, and would clip the goal to 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._env.np_random = self.np_random  # Meta-World's own reset ignores its seed
        self.true_state, _ = self._env.reset()
        self._ticks = 0
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.true_state, reward, _, _, info = self._env.step(action)
        self._ticks += 1
        success = bool(info["success"])
        return self._observe(), reward, success, self._ticks >= MAX_TICKS, {"success": success}

    def _observe(self) -> np.ndarray:
        sensed = self.true_state[_SENSED]
        sensed[0] += self._bias_m
        return np.concatenate([sensed, self._one_hot], dtype=np.float32)
