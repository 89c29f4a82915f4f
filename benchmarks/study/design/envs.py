"""The study's cheap task, and its rewards. Simulator workers load this, so it avoids torch."""

import zlib

import gymnasium as gym
import numpy as np

WITHIN_M = 0.02


class _Scored(gym.Wrapper):
    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        distance_m = float(np.linalg.norm(observation[8:]))
        info |= {"is_success": truncated and distance_m < WITHIN_M, "distance_m": distance_m}
        return observation, reward, terminated, truncated, info


def reacher():
    """Gymnasium's Reacher-v5 and its return. Success is ending within 2 cm of the target."""
    return _Scored(gym.make("Reacher-v5", disable_env_checker=True))


def mostly_luck(ending):
    """The return, plus noise of std 10 that no policy can steer: a hash of the last distance."""
    luck = np.random.default_rng(zlib.crc32(repr(ending["distance_m"]).encode()))
    return ending["return"] + 10 * luck.normal()
