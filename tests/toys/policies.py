"""Small heads of each kind for the Reach env."""

import functools

import numpy as np
import torch


class Flow:
    """The exact flow to a Gaussian around "head for the origin"."""

    noise_shape = (4, 2)
    data_std = 0.3

    def encode(self, observations):
        return -0.4 * torch.as_tensor(observations)[:, None]

    def velocity(self, context, x, t):
        variance = t**2 + (1 - t) ** 2 * self.data_std**2
        return (t - (1 - t) * self.data_std**2) / variance * (x - (1 - t) * context) - context

    def to_actions(self, context, x):
        return x


class FragileFlow(Flow):
    """Sharp, and driven backwards by any departure from its mean."""

    data_std = 0.001

    def to_actions(self, context, x):
        return context + 30 * (x - context).abs()


class Tokens:
    """One token for each axis, out of five speeds, repeated for four ticks."""

    max_tokens = 2
    stop_token = None
    sharpness = 2.0
    speeds = torch.linspace(-1, 1, 5)

    def encode(self, observations):
        return -0.5 * torch.as_tensor(observations)

    def next_logits(self, context, tokens):
        return -self.sharpness * (self.speeds - context[:, tokens.shape[1], None]).abs()

    def to_actions(self, context, tokens):
        return self.speeds[tokens][:, None].repeat(1, 4, 1), np.ones(len(tokens), bool)


class Plain:
    def act(self, observations, rngs):
        noise = np.stack([rng.normal(0, 0.5, (4, 2)) for rng in rngs])
        return -0.4 * observations[:, None] + noise


class Deterministic:
    def act(self, observations, rngs):
        return np.repeat(-0.4 * observations[:, None], 4, axis=1)


class ShowsItsSlot(Plain):
    """Stands for a kernel whose rounding depends on the slot and the width, only louder."""

    def act(self, observations, rngs):
        slots = np.arange(len(rngs))[:, None, None]
        return super().act(observations, rngs) + 1e-3 * slots + 1e-4 * len(rngs)


class NotFinite(Plain):
    def act(self, observations, rngs):
        return super().act(observations, rngs) * np.nan


class WrongWidth:
    def act(self, observations, rngs):
        return np.zeros((len(rngs), 4, 3))


class Raises:
    def act(self, observations, rngs):
        raise RuntimeError("the attention wandered")


class NeverDecodes(Tokens):
    def to_actions(self, context, tokens):
        return super().to_actions(context, tokens)[0], np.zeros(len(tokens), bool)


class Wander:
    def __init__(self, size, mean=0.0, std=1.0):
        self.size, self.mean, self.std = size, mean, std

    def act(self, observations, rngs):
        return np.stack(
            [rng.normal(self.mean, self.std, (1, self.size)).repeat(4, 0) for rng in rngs]
        )


wander_in_pusher = functools.partial(Wander, 7)
wander_in_pusht = functools.partial(Wander, 2, mean=256, std=80)
wander_in_metaworld = functools.partial(Wander, 4, std=0.5)


class RaisesOnOneKey(Plain):
    def act(self, observations, rngs):
        if any(
            rng.bit_generator.state["state"]["counter"].tolist() == [0, 1, 1, 3] for rng in rngs
        ):
            raise RuntimeError("replan 1 of seed 3, draw 1")
        return super().act(observations, rngs)


class WantsAllMemory:
    def act(self, observations, rngs):
        return torch.empty(2**60, dtype=torch.uint8)


def rounded_by_slot(actions):
    """What some CPUs' batched kernels do: each slot is off by a last bit or two."""
    slots = np.arange(len(actions), dtype=np.float32)[:, None, None]
    return np.asarray(actions, np.float32) + np.float32(2.4e-7) * slots


class RoundsBySlot(Deterministic):
    def act(self, observations, rngs):
        return rounded_by_slot(super().act(observations, rngs))


class SharpTokensRoundBySlot(Tokens):
    sharpness = 1e6

    def to_actions(self, context, tokens):
        actions, decoded = super().to_actions(context, tokens)
        return rounded_by_slot(0.9 * actions), decoded


class NoisyAfterItsFirstCall(Plain):
    def act(self, observations, rngs):
        is_far = (observations.min(axis=1) >= 1)[:, None, None]  # as every start is
        return np.where(is_far, -1.0, super().act(observations, rngs))
