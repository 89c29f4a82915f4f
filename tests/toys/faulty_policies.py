"""Policies with one planted fault each, for the Reach env."""

import os

import numpy as np
import torch

from tests.toys.kinds import Gaussian
from tests.toys.policies import Deterministic, Flow, Plain, Tokens, rounded_by_slot


class GlobalNumpy(Deterministic):
    def act(self, observations, rngs):
        return super().act(observations, rngs) + np.random.normal(size=(len(rngs), 4, 2))  # noqa: NPY002


class Dropout(Flow):
    def velocity(self, context, x, t):
        return torch.nn.functional.dropout(super().velocity(context, x, t), 0.1)


class KeepsState(Plain):
    calls = 0

    def act(self, observations, rngs):
        self.calls += 1
        return super().act(observations, rngs) + 1e-3 * self.calls


class CentresTheBatch(Plain):
    def act(self, observations, rngs):
        return super().act(observations - 0.1 * observations.mean(axis=0), rngs)


class UsesOneGenerator(Plain):
    def act(self, observations, rngs):
        return super().act(observations, [rngs[0]] * len(rngs))


class DependsOnTheProcess(Plain):
    def act(self, observations, rngs):
        return super().act(observations, rngs) + 1e-7 * os.getpid()


class RandomWeights(Plain):
    def __init__(self):
        self.layer = torch.nn.Linear(2, 2)


class FlowIgnoresItsSample(Flow):
    def to_actions(self, context, x):
        return context.expand_as(x)


class TokensIgnoreTheirSample(Tokens):
    def to_actions(self, context, tokens):
        return super().to_actions(context, torch.ones_like(tokens))


class StudentIgnoresItsSample(FlowIgnoresItsSample):
    one_step = True


class GaussianIgnoresItsSample(Gaussian):
    def to_actions(self, batch, x):
        return self.mean_and_std(batch)[0] - 0.3


class GaussianOfNoStd(GaussianIgnoresItsSample):
    """No fault: it draws nothing, so there is no sample to use."""

    def mean_and_std(self, batch):
        mean, std = super().mean_and_std(batch)
        return mean, 0 * std


class ClampedGaussian(Gaussian):
    """No fault: a clamp inside the env's range hides all of its noise."""

    def to_actions(self, batch, x):
        return (x - 50).clamp(-0.5, 0.5)


class RoundedGaussian(Gaussian):
    """No fault: its steps are far wider than its noise."""

    def to_actions(self, batch, x):
        return 0.5 * (x / 4).round() - 0.3


class RoundedFlow(Flow):
    """No fault, likewise."""

    def to_actions(self, context, x):
        return 0.5 * (x / 20).round() - 0.3


class SharpTokens(Tokens):
    """No fault: its draws repeat because it is sure of itself."""

    sharpness = 1e4


class TiedTokens(Tokens):
    """No fault: low precision ties logits like this."""

    sharpness = 0.0


class CachesItsActions(Flow):
    def to_actions(self, context, x):
        return torch.full_like(x, 0.5)


class Saturated(Flow):
    """No fault: its clamp hides all of its noise."""

    def to_actions(self, context, x):
        return (x + 50).clamp(-1, 1)


class WidthShiftsLogits(Tokens):
    def next_logits(self, context, tokens):
        return super().next_logits(context, tokens) * (1 if len(tokens) > 1 else 3)


class HasItsOwnSampler(Flow):
    first_time = 1.0

    def own_actions(self, observations, noise, steps):
        context, x, dt = self.encode(observations), noise, -1 / steps
        for step in range(steps):
            x = x + dt * self.velocity(context, x, self.first_time + step * dt)
        return x


class OwnSamplerHasAnotherGrid(HasItsOwnSampler):
    first_time = 0.95


class SeesACamera(Plain):
    def act(self, observations, rngs):
        return super().act(observations["agent_pos"], rngs)


class WeightsByNode(Plain):
    def __init__(self):
        self.layer = torch.nn.LayerNorm(len(os.environ["NODE"]))


class IgnoresItsSampleAndRoundsBySlot(FlowIgnoresItsSample):
    def to_actions(self, context, x):
        return rounded_by_slot(super().to_actions(context, x))
