"""A Stable-Baselines3 TD3 agent, with its noise, as a Gaussian head. Run this where its files are.

grpo-probe run --policy examples/sb3_td3.py:Agent --env Pendulum-v1 --effect 20

Stable-Baselines3 stores its files as pickles, so load only ones that you trust.
"""

import pickle
from pathlib import Path

import torch
from stable_baselines3 import TD3
from stable_baselines3.common.noise import NormalActionNoise

NORMALISER = "vecnormalize.pkl"  # or None, if it was trained without VecNormalize


class Agent:
    def __init__(self, device="cpu"):
        agent = TD3.load("td3.zip", device=device)
        self.normaliser = NORMALISER and pickle.loads(Path(NORMALISER).read_bytes())
        self.actor = agent.actor.eval()
        space = agent.action_space
        self.low, self.high = (torch.tensor(x, device=device) for x in (space.low, space.high))
        if not isinstance(noise := agent.action_noise, NormalActionNoise) or noise._mu.any():
            raise ValueError(
                f"its action_noise is {noise}, and a Gaussian head has noise with a mean of zero "
                "that is new at each tick; set self.std to the std that you would train with"
            )
        self.std = torch.tensor(noise._sigma, device=device).float()

    def encode(self, observations):
        if self.normaliser:
            observations = self.normaliser.normalize_obs(observations)
        return self.actor.obs_to_tensor(observations)[0]

    def mean_and_std(self, context):
        """Each is (batch, ticks, action_dim), and this agent acts one tick at a time."""
        mean = self.actor(context)[:, None]
        return mean, self.std.expand_as(mean)

    def to_actions(self, context, x):
        """TD3 adds its noise between -1 and 1, and then stretches that over the env's range."""
        return self.low + (x.clamp(-1, 1) + 1) / 2 * (self.high - self.low)
