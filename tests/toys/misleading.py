"""Envs and policies that run without an error, and could lead the probe to a wrong answer."""

import gymnasium as gym
import numpy as np

from tests.toys.envs import Reach


class ServesAnOldPlan:
    calls, plan = 0, None

    def act(self, observations, rngs):
        if self.calls % 7 == 0:
            self.plan = np.stack([rng.normal(-0.5, 0.5, (4, 2)) for rng in rngs])
        self.calls += 1
        return self.plan


class SeedsItself:
    def act(self, observations, rngs):
        return -0.4 * observations[:, None] + np.random.default_rng(0).normal(0, 0.5, (4, 2))


class GripsInPercent:
    def act(self, observations, rngs):
        return np.stack([np.c_[rng.uniform(-1, 0, (4, 2)), [5, 95, 95, 95]] for rng in rngs])


class WithGripper(Reach):
    action_space = gym.spaces.Box(-1.0, 1.0, (3,))

    def step(self, action):
        return super().step(action[:2])


class SolvedOnEvenSeeds(Reach):
    def __init__(self, every=2, says_so=True):
        self.every, self.says_so = every, says_so

    def reset(self, *, seed=None, options=None):
        self.is_solved = seed % self.every == 0
        return super().reset(seed=seed)[0], {"is_success": self.is_solved} if self.says_so else {}

    def step(self, action):
        observation, *rest = super().step(action)
        return observation, *((1.0, True, False, {"is_success": True}) if self.is_solved else rest)


def resets_itself():
    """Gymnasium's own vector env, unbatched, which resets within an episode's last step."""

    class Unbatched(Reach):
        def __init__(self):
            self.inner = gym.vector.SyncVectorEnv([Reach], autoreset_mode="SameStep")

        def reset(self, *, seed=None, options=None):
            return self.inner.reset(seed=seed)[0][0], {}

        def step(self, action):
            *rest, info = self.inner.step(action[None])
            return *(each[0] for each in rest), info

    return Unbatched()


class SignalsWith(Reach):
    def __init__(self, value):
        self.value = float("nan") if value == "nan" else value

    def step(self, action):
        return *super().step(action)[:4], {"is_success": self.value}


class GivesTensors(Reach):
    def step(self, action):
        import torch

        *rest, info = super().step(action)
        return *rest, {key: torch.tensor(np.array([value])) for key, value in info.items()}


class NeverEnds(Reach):
    def step(self, action):
        observation, reward, *_, info = super().step(action)
        return observation, reward, False, False, info
