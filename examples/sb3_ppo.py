"""A Stable-Baselines3 PPO agent as a Gaussian head. Run this where its two files are.

grpo-probe run --policy examples/sb3_ppo.py:Agent --env Pendulum-v1 --effect 20

Stable-Baselines3 stores both files as pickles, so load only ones that you trust.
"""

import gymnasium as gym
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize


class Agent:
    def __init__(self):
        self.policy = PPO.load("ppo.zip", device="cpu").policy.eval()
        env = DummyVecEnv([lambda: gym.make("Pendulum-v1")])
        self.normalise = VecNormalize.load("vecnormalize.pkl", env).normalize_obs
        self.low, self.high = map(torch.tensor, (env.action_space.low, env.action_space.high))

    def encode(self, observations):
        return self.policy.obs_to_tensor(self.normalise(observations))[0]

    def mean_and_std(self, context):
        """Each is (batch, ticks, action_dim), and this agent acts one tick at a time."""
        normal = self.policy.get_distribution(context).distribution
        return normal.mean[:, None], normal.stddev[:, None]

    def to_actions(self, context, x):
        return x.clamp(self.low, self.high)
