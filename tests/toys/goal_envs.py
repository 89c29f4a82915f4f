"""A cart on a rail, whose reward can be set to pay for the task or for something else."""

import gymnasium as gym
import numpy as np


class Rail(gym.Env):
    """Two pushes. Success is to stop within `tolerance` of `stop`, and the pay is at `paid`."""

    action_space = gym.spaces.Box(-9.0, 9.0, (1,))
    observation_space = gym.spaces.Box(-99.0, 99.0, (1,))
    ticks = 2

    def __init__(self, stop=0.0, paid=None, tolerance=0.35, signals=True, friction=0.0):
        self.stop, self.tolerance, self.signals, self.friction = stop, tolerance, signals, friction
        self.paid = stop if paid is None else paid

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.tick = self.np_random.uniform(-0.1, 0.1), 0
        return np.float32([self.place]), {}

    def step(self, action):
        self.place += (1 - self.friction) * float(action[0]) / self.ticks
        self.tick += 1
        reward, is_over, info = self.outcome(abs(self.place - self.stop))
        if not self.signals:
            info.pop("success")
        return np.float32([self.place]), reward, is_over, self.tick == self.ticks, info

    def outcome(self, miss):
        is_last = self.tick == self.ticks
        info = {"success": is_last and miss < self.tolerance, "miss": miss}
        return -abs(self.place - self.paid) * is_last, False, info


class Measured(Rail):
    """Its info also has a number that leads to the goal, one that repeats it, and one of luck."""

    def outcome(self, miss):
        reward, is_over, info = super().outcome(miss)
        extra = {"nearness": -miss, "bonus": 7.0 * info["success"], "hum": 1e7 * miss % 1}
        return reward, is_over, info | extra


class Passing(Rail):
    """It signals success at any tick on which the cart is at the stop."""

    ticks = 4

    def outcome(self, miss):
        return -miss, False, {"success": miss < self.tolerance}


class Cliff(Rail):
    """Each tick costs 1, and beyond `stop` the episode ends. With `signals`, that is the task."""

    ticks = 8

    def outcome(self, miss):
        return -1.0, self.place > self.stop, {"success": self.place > self.stop}


class Ditch(Cliff):
    """It says that no episode is a success, however it ends."""

    def outcome(self, miss):
        return -1.0, self.place > self.stop, {"success": False}


class Tolls(Rail):
    """Each tick pays 1, and a success ends the pay."""

    ticks = 8

    def outcome(self, miss):
        return 1.0, self.place > self.stop, {"success": self.place > self.stop}


class Gripping(Rail):
    """The second action value would have to be negative."""

    action_space = gym.spaces.Box(-1.0, 1.0, (2,))

    def step(self, action):
        observation, reward, is_over, is_cut, _ = super().step(action)
        return observation, reward, is_over, is_cut, {"success": action[1] < 0}


def far_out(ending):
    return float(ending["observation"][0])
