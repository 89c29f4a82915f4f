"""Envs with one planted fault each. Most are faults that users of other harnesses have hit."""

import itertools
import os

import gymnasium as gym
import numpy as np

from tests.toys.envs import Reach

_resets = itertools.count()


class StartsFromACounter(Reach):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=next(_resets))


class FewStarts(Reach):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed % 2)


class ResetsItselfOnSuccess(Reach):
    def step(self, action):
        observation, reward, _, truncated, info = super().step(action)
        if info["is_success"]:
            observation, _ = self.reset(seed=int.from_bytes(os.urandom(4)))
        return observation, reward, info["is_success"], truncated, info


class NoisyPhysics(Reach):
    noise = 0.5

    def step(self, action):
        return super().step(action + np.random.default_rng().normal(0, self.noise, 2))


class FaintlyNoisyPhysics(NoisyPhysics):
    noise = 1e-3


class NoisyReward(Reach):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + np.random.default_rng().normal(), *rest


class DependsOnTheProcess(Reach):
    def step(self, action):
        return super().step(action + 1e-7 * os.getpid())


class ForgetsItsStart(Reach):
    def reset(self, *, seed=None, options=None):
        observation, info = super().reset(seed=seed)
        super().reset(seed=0)
        return observation, info


class TakesRadians(Reach):
    action_space = gym.spaces.Box(-0.02, 0.02, (2,))


class FlickeringCamera(gym.ObservationWrapper):
    def __init__(self):
        super().__init__(Reach())
        pixels = gym.spaces.Box(0, 255, (16, 16, 3), np.uint8)
        self.observation_space = gym.spaces.Dict(agent_pos=Reach.observation_space, pixels=pixels)

    def observation(self, observation):
        pixels = np.random.default_rng().integers(2, size=(16, 16, 3), dtype=np.uint8)
        return {"agent_pos": observation, "pixels": pixels}


class SeedsTheGlobalGenerator(Reach):
    """Sound alone, but the envs of one process then share their noise."""

    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)  # noqa: NPY002
        return super().reset(seed=seed)

    def step(self, action):
        return super().step(action + np.random.normal(0, 0.3, 2))  # noqa: NPY002
