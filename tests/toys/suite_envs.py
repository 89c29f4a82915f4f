"""Envs that have tasks, stored starts or a real size. They import no torch."""

import os
import zlib
from pathlib import Path

import gymnasium as gym
import numpy as np

from tests.toys.envs import Reach

REACH_BY_LEVEL = {"easy": 9.0, "fair": 0.7, "also fair": 0.7, "hard": 0.0}


class Levels(Reach):
    """One tick, which succeeds if the action is near enough to (-0.5, -0.5)."""

    def __init__(self, level="fair"):
        self.within, self.level = REACH_BY_LEVEL[level], level
        self.task_description = ""

    def reset(self, *, seed=None, options=None):
        self.task_description = f"aim {self.level} from {seed}"
        return super().reset(seed=seed)

    def step(self, action):
        success = bool(np.linalg.norm(action + 0.5) < self.within)
        return self.position.astype(np.float32), float(success), True, False, {"success": success}


class OneInTen(Reach):
    """Task 0 pays for a positive first action. The others toss a coin that the actions decide."""

    stored_starts = 50

    def __init__(self, level):
        self.level = level

    def step(self, action):
        coin = zlib.crc32(action.tobytes() + self.position.tobytes()) % 2
        success = bool(action[0] > 0 if self.level == 0 else coin)
        return self.position.astype(np.float32), float(success), True, False, {"success": success}


class Stored(Reach):
    """As in LIBERO, the seed moves a stored start a little, so no hash shows a repeat."""

    def __init__(self, stored_starts=10, level=0, log=None):
        self.stored_starts, self.level, self.log = stored_starts, level, log

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed % self.stored_starts)
        self.position += np.random.default_rng(seed).uniform(0, 0.01, 2)
        if self.log:
            with Path(self.log).open("a") as file:
                print(self.level, seed, file=file)
        return self.position.astype(np.float32), {}


class Counted(Reach):
    """Each has a file while it is alive, and its rows say how many there were."""

    def __init__(self, folder, level=0, megabytes=0):
        self.file = Path(folder, f"{os.getpid()}-{id(self)}")
        self.file.touch()
        self.ballast = np.ones(megabytes << 20, np.uint8)

    def reset(self, *, seed=None, options=None):
        with self.file.parent.with_suffix(".log").open("a") as log:
            print(len(list(self.file.parent.iterdir())), file=log)
        return super().reset(seed=seed)

    def close(self):
        self.ballast = None
        self.file.unlink()


class Wider(Reach):
    def __init__(self, joints):
        self.action_space = gym.spaces.Box(-1.0, 1.0, (joints,))


class SharesAContext(Reach):
    """Like robosuite, it draws nothing sound once any other env of the process has closed."""

    observation_space = gym.spaces.Dict(
        {"state": Reach.observation_space, "pixels": gym.spaces.Box(0, 255, (8, 8, 3), np.uint8)}
    )
    closed = 0

    def reset(self, *, seed=None, options=None):
        self.closed_before = SharesAContext.closed
        return self.seen(super().reset(seed=seed)[0]), {}

    def step(self, action):
        state, *rest = super().step(action)
        return self.seen(state), *rest

    def seen(self, state):
        shade = 200 * (SharesAContext.closed == self.closed_before)
        return {"state": state, "pixels": np.full((8, 8, 3), shade, np.uint8)}

    def close(self):
        SharesAContext.closed += 1


class Noise:
    def act(self, observations, rngs):
        return np.stack([rng.normal(0, 0.5, (4, 2)).clip(-1, 1) for rng in rngs])


class SpellsItsInstruction:
    """Its first action value is the instruction's length, in hundredths."""

    reads_instruction = True

    def act(self, observations, rngs):
        assert observations["state"].shape == (len(rngs), 2)
        lengths = np.char.str_len(observations["task_description"]) / 100
        return np.array([[[n, rng.uniform()]] for n, rng in zip(lengths, rngs, strict=True)])


class DiffersByProcess(Reach):
    def step(self, action):
        return super().step(action + 1e-9 * os.getpid())


def coin(ending):
    return zlib.crc32(ending["observation"].tobytes()) % 2


class Pushes(Reach):
    """One tick that pays for the first action times the task's slope, besides a luck of its own."""

    def __init__(self, level=0, slopes=(1,)):
        self.level, self.slope = level, slopes[level] if level < len(slopes) else 0

    def step(self, action):
        luck = np.random.default_rng([self.level, *action.astype(np.float32).view(np.uint32)])
        reward = self.slope * float(action[0]) + 0.1 * luck.normal()
        return self.position.astype(np.float32), reward, True, False, {}
