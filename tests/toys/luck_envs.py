"""Envs whose reward is luck: a hash of the state, which repeats but which no policy can steer."""

import hashlib

import gymnasium as gym
import numpy as np


class Luck(gym.Env):
    """Every episode takes three ticks, and earns a normal reward with a std of 5."""

    action_space = gym.spaces.Box(-20.0, 20.0, (2,))
    observation_space = gym.spaces.Box(-100.0, 100.0, (2,))

    def __init__(self, salt=0):
        self.salt = salt

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.ticks = self.np_random.uniform(1, 2, 2), 0
        return self.position.astype(np.float32), {}

    def step(self, action):
        self.position, self.ticks = self.position + 0.1 * action, self.ticks + 1
        digest = hashlib.sha256(self.position.tobytes() + str(self.salt).encode()).digest()
        reward, is_over = self.outcome(np.random.default_rng(int.from_bytes(digest[:8])))
        return self.position.astype(np.float32), reward, is_over, False, {}

    def outcome(self, luck):
        return 5 * luck.normal() * (self.ticks == 3), self.ticks == 3


class LuckEndsEarly(Luck):
    """Success ends an episode, so good episodes are short and bad ones are long."""

    def outcome(self, luck):
        is_lucky = luck.random() < 0.25
        return float(is_lucky), is_lucky or self.ticks == 5


class RareLuck(Luck):
    """One episode in ten succeeds. Only the same actions in the same order have the same luck."""

    def step(self, action):
        self.position = self.position * 1.01
        return super().step(action)

    def outcome(self, luck):
        return float(self.ticks == 3 and luck.random() < 0.1), self.ticks == 3


class LuckLasts(Luck):
    """Each tick survived earns a lopsided reward, so good episodes are long."""

    def outcome(self, luck):
        return luck.exponential() ** 2, luck.random() < 0.4 or self.ticks == 8


class LuckWaitsForAPush(Luck):
    """A coin is the reward. After heads, the episode ends at the first action above zero."""

    def reset(self, *, seed=None, options=None):
        self.is_heads, self.start = None, seed
        return super().reset(seed=seed)

    def step(self, action):
        if self.is_heads is None:
            bits = action.astype(np.float32).view(np.uint32)
            self.is_heads = np.random.default_rng([self.salt, self.start, *bits]).random() < 0.5
        self.ticks += 1
        is_over = self.ticks == 8 or bool(self.is_heads and action[0] > 0)
        reward = float(self.is_heads and is_over)
        return self.position.astype(np.float32), reward, is_over, False, {}


class WithMeasures(gym.Wrapper):
    """Adds a success and six numbers to the info. They are luck too, and go with the reward's."""

    def step(self, action):
        observation, reward, is_over, is_cut, _ = super().step(action)
        bits = np.append(observation, action).astype(np.float32).view(np.uint32)
        luck = np.random.default_rng([self.env.salt, self.env.ticks, *bits])
        info = {f"number_{n}": n * reward + luck.exponential() for n in range(6)}
        info["success"] = is_over and luck.random() < (0.6 if reward > 0 else 0.2)
        return observation, reward, is_over, is_cut, info


def with_measures(kind, salt):
    return WithMeasures(globals()[kind](salt))
