"""An LSTM agent of sb3_contrib as a recurrent Gaussian head. Run this where its files are.

grpo-probe run --policy examples/sb3_lstm.py:Agent --env Pendulum-v1 --effect 20

Stable-Baselines3 stores its files as pickles, so load only ones that you trust.
"""

import pickle
from pathlib import Path

import torch
from gymnasium.spaces import Box
from sb3_contrib import RecurrentPPO

NORMALISER = "vecnormalize.pkl"  # or None, if it was trained without VecNormalize


class Agent:
    def __init__(self, device="cpu"):
        agent = RecurrentPPO.load("lstm.zip", device=device)
        self.normaliser = NORMALISER and pickle.loads(Path(NORMALISER).read_bytes())
        self.policy = agent.policy.eval()
        if not isinstance(space := agent.action_space, Box):
            raise ValueError(f"its actions come from {space}, and a Gaussian head needs a Box")
        self.low, self.high = (torch.tensor(x, device=device) for x in (space.low, space.high))
        if agent.use_sde and agent.sde_sample_freq != 1:
            self.setup_remarks = ["gets new noise at each tick, where gSDE would hold it for many."]

    def initial_state(self, batch):
        """The batch comes first here, where torch's LSTM has the layers first."""
        lstm = self.policy.lstm_actor
        return dict.fromkeys("hc", self.low.new_zeros(batch, lstm.num_layers, lstm.hidden_size))

    def encode(self, observations, state):
        if self.normaliser:
            observations = self.normaliser.normalize_obs(observations)
        seen = self.policy.obs_to_tensor(observations)[0]
        before = tuple(state[name].transpose(0, 1).contiguous() for name in "hc")
        found, (h, c) = self.policy.get_distribution(
            seen, before, self.low.new_zeros(len(state["h"]))
        )
        return found.distribution, {"h": h.transpose(0, 1), "c": c.transpose(0, 1)}

    def mean_and_std(self, normal):
        """Each is (batch, ticks, action_dim), and this agent acts one tick at a time."""
        return normal.mean[:, None], normal.stddev[:, None]

    def to_actions(self, context, x):
        if self.policy.squash_output:
            return self.low + (x.tanh() + 1) / 2 * (self.high - self.low)
        return x.clamp(self.low, self.high)
