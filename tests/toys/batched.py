"""Batched simulators."""

import time
from functools import partial

import gymnasium as gym
import numpy as np
from gymnasium.vector import SyncVectorEnv

from tests.toys.envs import Reach

# Gymnasium 1.0 has only the first.
AUTORESET_MODES = ["NEXT_STEP", "SAME_STEP", "DISABLED"][: 1 if gym.__version__ < "1.1" else 3]


class Far(Reach):
    """Its level moves its start, and it ends as soon as it succeeds."""

    def __init__(self, level=0):
        self.level = level

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.position / 2 + self.level
        return self.position.astype(np.float32), {}

    def step(self, action):
        seen, reward, _, is_cut_off, info = super().step(action)
        return seen, reward, np.bool_(info["distance"] < 0.6), is_cut_off, info


def synced(num_envs, mode="NEXT_STEP", level=0):
    named = {} if mode == "NEXT_STEP" else {"autoreset_mode": gym.vector.AutoresetMode[mode]}
    return SyncVectorEnv([partial(Far, level)] * num_envs, **named)


class Points(gym.vector.VectorEnv):
    """All of its slots share one seed. `jitter` is noise that no seed fixes, as on a GPU."""

    single_action_space = gym.spaces.Box(-1.0, 1.0, (2,))
    single_observation_space = gym.spaces.Box(-100.0, 100.0, (2,))
    max_episode_steps = 3

    def __init__(self, num_envs, jitter=0.0, pays=1.0, leak=0.0):
        self.num_envs, self.jitter, self.pays, self.leak = num_envs, jitter, pays, leak
        self.entropy = np.random.default_rng()

    def starts(self, seed):
        return np.random.default_rng(int(seed)).uniform(1, 2, (self.num_envs, 2))

    def reset(self, *, seed=None, options=None):
        self.position, self.ticks = self.starts(seed), 0
        return self.seen(), {}

    def seen(self):
        return self.position.astype(np.float32)

    def step(self, actions):
        self.ticks += 1
        luck = self.entropy.normal(0, self.jitter, self.position.shape) + self.leak * actions.sum(0)
        self.position = self.position + 0.1 * actions + luck
        rewards = -(self.pays * 0.1 * actions + luck).sum(axis=1)
        is_over = np.full(self.num_envs, self.ticks >= self.max_episode_steps)
        return (
            self.seen(),
            rewards,
            np.zeros(self.num_envs, bool),
            is_over,
            {"height": self.position[:, 1]},
        )


class SeededPoints(Points):
    def starts(self, seed):
        return np.stack([np.random.default_rng(each).uniform(1, 2, 2) for each in seed])


class TensorPoints(SeededPoints):
    """It writes each observation into the same tensor."""

    def __init__(self, num_envs, device="cpu"):
        super().__init__(num_envs)
        self.device = device

    def seen(self):
        import torch

        self.buffer = vars(self).get("buffer", torch.zeros(self.num_envs, 2, device=self.device))
        return self.buffer.copy_(torch.from_numpy(self.position))


class BreaksOnce(SeededPoints):
    has_broken = False

    def step(self, actions):
        if self.ticks == 1 and not BreaksOnce.has_broken:
            BreaksOnce.has_broken = True
            raise RuntimeError("the device was lost")
        return super().step(actions)


class Unsettled(SeededPoints):
    def starts(self, seed):
        if 4 in seed:
            raise RuntimeError("the objects did not settle")
        return super().starts(seed)


class Untidy(SeededPoints):
    """Its rewards and ends are columns, and its infos are lists."""

    stored_starts = 50

    def step(self, actions):
        seen, *columns, infos = super().step(actions)
        return seen, *(each[:, None] for each in columns), {"height": infos["height"].tolist()}


class Gusty(SeededPoints):
    unkeyed_luck = ("the wind",)

    def __init__(self, num_envs):
        super().__init__(num_envs, jitter=0.02)


class FailsAtASeed(SeededPoints):
    """The slots of seed 4 raise or hang at their second tick."""

    def __init__(self, num_envs, fate="raise"):
        super().__init__(num_envs)
        self.fate = fate

    def starts(self, seed):
        self.seeds = seed
        return super().starts(seed)

    def step(self, actions):
        if self.ticks == 1 and 4 in self.seeds:
            time.sleep(1000 * (self.fate == "hang"))
            raise RuntimeError("the contacts overflowed")
        return super().step(actions)


class Endless(SeededPoints):
    """It ends its episodes late, and does not say when."""

    max_episode_steps = None

    def step(self, actions):
        self.ticks += 1
        is_over = np.full(self.num_envs, self.ticks > 2100)
        return self.seen(), actions.sum(axis=1), is_over, is_over, {}


class Tabled(SeededPoints):
    def __init__(self, num_envs, as_a_table):
        super().__init__(num_envs)
        self.as_a_table = as_a_table
        if as_a_table:
            self.single_observation_space = gym.spaces.Dict(xy=self.single_observation_space)

    def seen(self):
        return {"xy": super().seen()} if self.as_a_table else super().seen()


class ResetsLikeManiSkill(Tabled):
    """It resets within a step, and keeps the whole batch's last observation under the older key."""

    def step(self, actions):
        seen, rewards, terminated, is_over, infos = super().step(actions)
        if is_over.any():
            infos = {"final_observation": seen, "final_info": infos}
            infos |= {"_final_observation": is_over, "_final_info": is_over}
            seen, _ = self.reset(seed=[99] * self.num_envs)
        return seen, rewards, terminated, is_over, infos


class OneLingers(Endless):
    """Only seed 1 ends late."""

    def starts(self, seed):
        self.lingers = np.equal(seed, 1)
        return super().starts(seed)

    def step(self, actions):
        seen, rewards, is_over, _, infos = super().step(actions)
        return seen, rewards, is_over | ~self.lingers, is_over, infos


class CountsOn(Points):
    """It takes only one seed, as torch does, and gives slot i the seed plus i."""

    def starts(self, seed):
        if not isinstance(seed, int):
            raise RuntimeError("manual_seed expected a long")
        return SeededPoints.starts(self, range(seed, seed + self.num_envs))


class FailsAtSeedOne(SeededPoints):
    def starts(self, seed):
        if 1 in seed:
            raise RuntimeError("the objects did not settle")
        return super().starts(seed)
