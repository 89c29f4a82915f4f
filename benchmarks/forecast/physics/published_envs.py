"""The envs of the published policies.

The Adroit hand and the Fetch arm need gymnasium-robotics and MuJoCo 3.3.
"""

import gymnasium as gym
import numpy as np


class Miscalibrated(gym.Wrapper):
    """Each actuator is off by a fixed amount, which gives a finished policy room to gain.

    An episode ends at its first success. With `shows_time`, the time that is left is observed too.
    """

    def __init__(self, name: str, offset_std: float = 0.0, shows_time: bool = False):
        env = gym.make(
            f"gymnasium_robotics:{name}" if name.startswith(("Adroit", "Fetch")) else name
        )
        if shows_time:
            from sb3_contrib.common.wrappers import TimeFeatureWrapper

            env = TimeFeatureWrapper(env)
        super().__init__(env)
        self._offsets = np.random.default_rng(0).normal(0, offset_std, self.action_space.shape)

    def step(self, action):
        seen, reward, ended, cut, info = self.env.step(np.clip(action + self._offsets, -1, 1))
        return seen, reward, ended or bool(info.get("success")), cut, info


class FetchReach(Miscalibrated):
    """The hand must be at the goal after 12 ticks. Its agent sees how much of 50 ticks is left."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (17,), np.float64)

    def __init__(self, offset_std: float = 0.0):
        super().__init__("FetchReach-v4", offset_std)

    def reset(self, *, seed=None, options=None):
        self._ticks = 0
        return self._flat(super().reset(seed=seed)[0]), {}

    def step(self, action):
        seen, *_, info = super().step(action)
        self._ticks += 1
        if self._ticks < 12:
            return self._flat(seen), 0.0, False, False, {}
        success = bool(info["is_success"])
        return self._flat(seen), float(success), False, True, {"is_success": success}

    def _flat(self, seen):
        return np.concatenate([*(seen[key] for key in sorted(seen)), [1 - self._ticks / 50]])


def push_t() -> gym.Env:
    """It pays the most of the goal that the T has covered at the end of a chunk, in 160 ticks."""
    from gym_pusht.envs import PushTEnv
    from pymunk import Vec2d

    class QuickPushT(PushTEnv):
        def reset(self, *, seed=None, options=None):
            self._ticks, self._paid = 0, 0.0
            return super().reset(seed=seed)[0], {}

        def step(self, action):
            self._ticks += 1
            seen, covered, is_solved, *_ = super().step(Vec2d(*action.tolist()))
            reward = max(covered - self._paid, 0.0)
            self._paid += reward
            return seen, reward, bool(is_solved), self._ticks >= 160, {}

        def _get_coverage(self):
            return 0.0 if self._ticks % 8 else super()._get_coverage()

        def _get_info(self):
            return {}

    return QuickPushT(obs_type="state")
