"""A Stable-Baselines3 SAC agent as a Gaussian head. Run this where its files are.

grpo-probe run --policy examples/sb3_sac.py:Agent --env Pendulum-v1 --effect 20

Stable-Baselines3 stores its files as pickles, so load only ones that you trust.
"""

import pickle
from pathlib import Path

import torch
from stable_baselines3 import SAC

NORMALISER = "vecnormalize.pkl"  # or None, if it was trained without VecNormalize


class Agent:
    def __init__(self, device="cpu"):
        agent = SAC.load("sac.zip", device=device)
        self.normaliser = NORMALISER and pickle.loads(Path(NORMALISER).read_bytes())
        self.actor = agent.actor.eval()
        space = agent.action_space
        self.low, self.high = (torch.tensor(x, device=device) for x in (space.low, space.high))
        if agent.use_sde and agent.sde_sample_freq != 1:
            self.setup_remarks = ["gets new noise at each tick, where gSDE would hold it for many."]

    def encode(self, observations):
        if self.normaliser:
            observations = self.normaliser.normalize_obs(observations)
        return self.actor.obs_to_tensor(observations)[0]

    def mean_and_std(self, context):
        """Each is (batch, ticks, action_dim), and this agent acts one tick at a time."""
        mean, log_std, of_gsde = self.actor.get_action_dist_params(context)
        normal = self.actor.action_dist.proba_distribution(mean, log_std, **of_gsde).distribution
        return normal.mean[:, None], normal.stddev[:, None]

    def to_actions(self, context, x):
        """SAC squashes its sample, and then stretches it over the env's range."""
        return self.low + (x.tanh() + 1) / 2 * (self.high - self.low)
