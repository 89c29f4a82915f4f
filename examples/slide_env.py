"""An env of your own: slide a puck to the origin. Workers load this file, so it avoids torch."""

import gymnasium as gym
import numpy as np


class Slide(gym.Env):
    dt = 0.1  # seconds a tick, which lets --episode-seconds work
    action_space = gym.spaces.Box(-1.0, 1.0, (2,))
    observation_space = gym.spaces.Box(-np.inf, np.inf, (4,))

    def __init__(self, friction=0.05):
        self.friction = friction

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)  # the start must follow from the seed alone
        self.position, self.speed = self.np_random.uniform(-1, 1, 2), np.zeros(2)
        return self._observe(), {}

    def step(self, action):
        before = np.linalg.norm(self.position)
        self.speed = (1 - self.friction) * self.speed + self.dt * np.clip(action, -1, 1)
        self.position = self.position + self.dt * self.speed
        distance = float(np.linalg.norm(self.position))
        info = {"is_success": distance < 0.1, "distance": distance}
        return self._observe(), before - distance, info["is_success"], False, info

    def _observe(self):
        return np.concatenate([self.position, self.speed]).astype(np.float32)


def make_env(friction=0.05):
    return gym.wrappers.TimeLimit(Slide(friction), max_episode_steps=50)


def closeness(ending):
    """For --reward examples/slide_env.py:closeness. It sees the last info."""
    return -ending["distance"]


def is_near(tick):
    """For --success examples/slide_env.py:is_near. It sees the info of every tick."""
    return tick["distance"] < 0.3
