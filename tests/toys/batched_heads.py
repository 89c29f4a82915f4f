"""Small heads of linear layers, whose episodes may share a backward pass."""

import numpy as np
import torch
from torch import nn


class Mlp(nn.Module):
    """It uses NumPy, and has a parameter outside its layers."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.network = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 2))
        self.log_std = nn.Parameter(torch.tensor([-1.0, -0.5]))

    def encode(self, observations):
        return self.network(torch.from_numpy(np.tanh(observations)))

    def mean_and_std(self, mean):
        return mean[:, None], self.log_std.exp().expand_as(mean)[:, None]

    def to_actions(self, mean, x):
        return x.clamp(-1, 1)


class Reorders(Mlp):
    def encode(self, observations):
        return super().encode(observations[::-1].copy()).flip(0)


class Recurrent(Mlp):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(2, 8)

    def initial_state(self, batch):
        return torch.zeros(batch, 8)

    def encode(self, observations, state):
        state = self.cell(torch.as_tensor(observations), state)
        return self.network(state[:, :2]), state


class Flow(nn.Module):
    noise_shape = (2, 2)

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.network = nn.Sequential(nn.Linear(7, 16), nn.Tanh(), nn.Linear(16, 4))

    def encode(self, observations):
        return torch.as_tensor(observations)

    def velocity(self, seen, x, t):
        inputs = torch.cat([seen, x.flatten(1), torch.full((len(x), 1), t)], dim=1)
        return self.network(inputs).view_as(x)

    def to_actions(self, seen, x):
        return x.clamp(-1, 1)


class Blind(Mlp):
    def encode(self, observations):
        rows = observations["xy"] if isinstance(observations, dict) else observations
        return torch.zeros(len(rows), 2)
