"""The policy and env of the stored fixtures. Their hashes are in those, so never edit this file.

Actions are multiples of a half and steps are multiples of an eighth, so that every CPU computes
the same rows.
"""

import gymnasium as gym
import numpy as np
import torch


class Walk(gym.Env):
    """Walk to the origin in four ticks."""

    action_space = gym.spaces.Box(-1.0, 1.0, (1,))
    observation_space = gym.spaces.Box(-10.0, 10.0, (1,))

    def reset(self, *, seed=None, options=None):
        self.position, self.ticks = 1 + seed % 16 / 8, 0
        return np.array([self.position], np.float32), {}

    def step(self, action):
        before = abs(self.position)
        self.position += float(action[0]) / 2
        self.ticks += 1
        info = {"is_success": abs(self.position) < 0.75}
        observation = np.array([self.position], np.float32)
        return observation, before - abs(self.position), False, self.ticks == 4, info


class Steps:
    """One token a tick, which picks one of five speeds."""

    max_tokens = 1
    stop_token = None

    def __init__(self):
        self.logits = torch.nn.Parameter(torch.tensor([0.0, 0.5, 0.0, -0.5, -1.0]))

    def encode(self, observations):
        return len(observations)

    def next_logits(self, batch, tokens):
        return self.logits.expand(batch, -1)

    def to_actions(self, batch, tokens):
        return (tokens[:, None] - 2) / 2, np.ones(batch, bool)
