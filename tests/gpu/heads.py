"""Small heads for examples/slide_env.py, of the kinds that no example covers."""

import numpy as np
import torch
from torch import nn


class Lstm(nn.Module):
    """It has no `device`, and is in eval mode, in which cuDNN has no backward pass."""

    def __init__(self, device="cpu"):
        super().__init__()
        torch.manual_seed(0)
        self.memory, self.actor = nn.LSTM(4, 8), nn.Linear(8, 2)
        self.to(device).eval()

    def initial_state(self, batch):
        return dict.fromkeys("hc", self.actor.weight.new_zeros(batch, 8))

    def encode(self, observations, state):
        seen = torch.as_tensor(observations).to(state["h"])[None]
        out, (h, c) = self.memory(seen, (state["h"][None], state["c"][None]))
        return self.actor(out[0]), {"h": h[0], "c": c[0]}

    def mean_and_std(self, mean):
        return mean[:, None], torch.full_like(mean[:, None], 0.3)

    def to_actions(self, mean, x):
        return x.clamp(-1, 1)


class Plain:
    def __init__(self, device="cpu"):
        self.gain = torch.tensor([0.6, 0.6], device=device)

    def act(self, observations, rngs):
        noise = np.stack([rng.normal(0, 0.3, (5, 2)) for rng in rngs])
        position = torch.as_tensor(observations[:, None, :2]).to(self.gain)
        return (torch.as_tensor(noise).to(self.gain) - self.gain * position).clamp(-1, 1)
