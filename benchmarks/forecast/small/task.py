"""What the study's small tasks share. Workers load this, so it imports no torch."""

import zlib
from functools import cache

import gymnasium as gym
import numpy as np


class Task(gym.Env):
    """A few actions in [-1, 1], and then a reward of minus the miss. A state is observed whole."""

    actions: int
    ticks: int
    tolerance: float  # a miss under this is a success

    def start(self, rng):
        raise NotImplementedError

    def move(self, state, action):
        raise NotImplementedError

    def miss(self, state):
        raise NotImplementedError

    def expert(self, state):
        raise NotImplementedError

    def __init__(self):
        size = len(self.start(np.random.default_rng(0)))
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,), np.float64)
        self.action_space = gym.spaces.Box(-1, 1, (self.actions,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._state, self._tick = np.array(self.start(self.np_random), float), 0
        self._hash = (seed or 0) % 2**32
        return self._state, {}

    def step(self, action):
        self._state = np.array(self.move(self._state, action.astype(float)), float)
        self._tick, self._hash = self._tick + 1, zlib.crc32(action.tobytes(), self._hash)
        if self._tick < self.ticks:
            return self._state, 0.0, False, False, {}
        miss = float(self.miss(self._state))
        # It repeats for the same start and actions, and nothing can learn it. Its std is 1 effect.
        luck = (
            (self._hash * 0x9E3779B97F4A7C15 % 2**64 / 2**64 - 0.5) * 12**0.5 * effect(type(self))
        )
        return self._state, -miss, True, False, {"is_success": miss < self.tolerance, "luck": luck}


def walk(task, policy, rng):
    """The states of one episode, with its last."""
    states = [np.array(task.start(rng), float)]
    for _ in range(task.ticks):
        action = np.clip(policy(states[-1]), -1, 1)
        states.append(np.array(task.move(states[-1], action), float))
    return states


@cache
def effect(kind):
    """A tenth of the way from doing nothing to the expert's return."""
    task, rng = kind(), np.random.default_rng(0)
    idle, expert = (
        np.mean([task.miss(walk(task, policy, rng)[-1]) for _ in range(100)])
        for policy in (lambda _: np.zeros(task.actions), task.expert)
    )
    return float(f"{(idle - expert) / 10:.2g}")


def some_luck(ending):
    return ending["return"] + 3 * ending["luck"]


def mostly_luck(ending):
    return ending["return"] + 30 * ending["luck"]


def pure_luck(ending):
    return 10 * ending["luck"]
