"""A Stable-Baselines3 SAC agent as a Gaussian head. Run this where its two files are.

grpo-probe run --policy examples/sb3_sac.py:Agent --env Pendulum-v1 --effect 20

Stable-Baselines3 stores both files as pickles, so load only ones that you trust.
"""

import gymnasium as gym
import torch
from stable_baselines3 import SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize


class Agent:
    def __init__(self):
        self.actor = SAC.load("sac.zip", device="cpu").actor.eval()
        env = DummyVecEnv([lambda: gym.make("Pendulum-v1")])
        self.normalise = VecNormalize.load("vecnormalize.pkl", env).normalize_obs
        self.low, self.high = map(torch.tensor, (env.action_space.low, env.action_space.high))

    def encode(self, observations):
        return self.actor.obs_to_tensor(self.normalise(observations))[0]

    def mean_and_std(self, context):
        """Each is (batch, ticks, action_dim), and this agent acts one tick at a time."""
        mean, log_std, _ = self.actor.get_action_dist_params(context)
        return mean[:, None], log_std.exp()[:, None]

    def to_actions(self, context, x):
        """SAC squashes its sample, and then stretches it over the env's range."""
        return self.low + (x.tanh() + 1) / 2 * (self.high - self.low)
