"""One throw at a target, with envs for which the most that training can gain is known."""

import gymnasium as gym
import numpy as np


class Throw(gym.Env):
    """It pays the length of the throw, and has no ceiling in sight."""

    action_space = gym.spaces.Box(-9.0, 9.0, (1,))
    observation_space = gym.spaces.Box(-1.0, 1.0, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wind = self.np_random.uniform(-1, 1)
        return np.float32([self.wind]), {}

    def step(self, action):
        reward, info = self.outcome(float(action[0]))
        return np.float32([self.wind]), float(reward), True, False, info

    def outcome(self, length):
        return length, {}


class Capped(Throw):
    """Training can gain 0.02. Each start adds up to `handicap` to all its rewards."""

    def __init__(self, handicap=0.0):
        self.handicap = handicap

    def outcome(self, length):
        return 0.04 * np.clip(length + 0.5, 0, 1) + self.handicap * self.wind, {}


class Wall(Throw):
    """It pays for a throw over the wall. At a share of the starts, no throw gets over."""

    def __init__(self, height=0.4, hopeless_share=0.0, cost=0.0):
        self.height, self.hopeless_share, self.cost = height, hopeless_share, cost

    def outcome(self, length):
        is_over = length > self.height and self.wind > 2 * self.hopeless_share - 1
        return is_over - self.cost * abs(np.sin(1e4 * length)), {"success": bool(is_over)}


def walls(task="low"):
    """The low wall is cleared 95% of the time, and the endless one never."""
    return Wall({"low": -0.82, "endless": 99}[task])


class Lottery(Throw):
    """It pays by luck alone."""

    def outcome(self, length):
        return 1e5 * length % 1, {}


class Rings(Throw):
    """A point for each ring that the throw passes."""

    def outcome(self, length):
        return sum(length > ring for ring in (-0.25, 0.45, 0.85)), {}
