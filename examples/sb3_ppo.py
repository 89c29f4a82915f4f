"""A Stable-Baselines3 PPO agent as a Gaussian head. Run this where its files are.

grpo-probe run --policy examples/sb3_ppo.py:Agent --env Pendulum-v1 --effect 20

Stable-Baselines3 stores its files as pickles, so load only ones that you trust.
"""

import pickle
from pathlib import Path

import torch
from gymnasium.spaces import Box
from stable_baselines3 import PPO

NORMALISER = "vecnormalize.pkl"  # or None, if it was trained without VecNormalize


class Agent:
    def __init__(self, device="cpu"):
        agent = PPO.load("ppo.zip", device=device)
        self.normaliser = NORMALISER and pickle.loads(Path(NORMALISER).read_bytes())
        self.policy = agent.policy.eval()
        if not isinstance(space := agent.action_space, Box):
            raise ValueError(f"its actions come from {space}, and a Gaussian head needs a Box")
        self.low, self.high = (torch.tensor(x, device=device) for x in (space.low, space.high))
        if agent.use_sde and agent.sde_sample_freq != 1:
            self.setup_remarks = ["gets new noise at each tick, where gSDE would hold it for many."]

    def encode(self, observations):
        if self.normaliser:
            observations = self.normaliser.normalize_obs(observations)
        return self.policy.obs_to_tensor(observations)[0]

    def mean_and_std(self, context):
        """Each is (batch, ticks, action_dim), and this agent acts one tick at a time."""
        normal = self.policy.get_distribution(context).distribution
        return normal.mean[:, None], normal.stddev[:, None]

    def to_actions(self, context, x):
        if self.policy.squash_output:
            return self.low + (x.tanh() + 1) / 2 * (self.high - self.low)
        return x.clamp(self.low, self.high)
