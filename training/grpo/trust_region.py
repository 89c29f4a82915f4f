"""Size each step by how far it moves the policy, whatever the scale of its weights."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from grpo_probe.arrays import Array
from grpo_probe.decoders.noise import second_keys
from grpo_probe.policies.chunk import Calls, rows_among
from grpo_probe.policies.parameters import count_of
from grpo_probe.policies.sampling import SampledHead
from grpo_probe.probe.methods.method import Method
from grpo_probe.training.grpo.learner import Learner, Weights
from grpo_probe.training.grpo.settings import TARGET_KL_A_VALUE

_FEWEST_CALLS, _MOST_CALLS = 32, 128
_TOLERANCE = 1.25  # a KL within this factor of its target is accepted
_MOST_TRIES = 16
_TRIAL_RATE = 1e-5  # of the weights' size: too small to harm, and too large to round away
_MOST_FIRST_STRETCH = 1e7
_MOST_STRETCH = 2.0
# A head that grows sure of itself barely moves under any step, and its rate would grow for ever.
_MOST_GROWTH = 10.0


class StepSize(NamedTuple):
    learning_rate: float
    kl: float


def rows_to_meter(calls: Sequence[Calls], asked_at_once: int, rng: np.random.Generator) -> Array:
    """How many there are follows from the settings, and not from the memory that is free."""
    count = min(max(asked_at_once, _FEWEST_CALLS), _MOST_CALLS)
    return rng.integers(sum(map(len, calls)), size=count)


def kl_meter(
    head: SampledHead, method: Method, calls: Sequence[Calls], rows: Array, at_once: int
) -> Callable[[], float]:
    """Gives the mean KL of a policy call, from the weights that the head has now to later ones."""
    parts = []
    for first in range(0, len(rows), at_once):
        some = rows_among(calls, rows[first : first + at_once])
        # New noise, since an update moves the head furthest at the samples that it learned from.
        keys = second_keys(some.keys)
        keys["draw"] = first + np.arange(len(keys))
        with torch.no_grad():
            parts.append(method.kl_meter(head, replace(some, keys=keys)))

    @torch.no_grad()
    def kl() -> float:
        mean = float(torch.cat([part() for part in parts]).mean())
        return math.inf if math.isnan(mean) else mean

    return kl


def usual_target_kl(acting_counts: Array) -> float:
    """A call's KL is a sum over its values, so a long chunk may move further than a single tick."""
    return TARGET_KL_A_VALUE * max(1.0, float(np.median(acting_counts)))


def trial_rate(weights: Weights) -> float:
    """The rate of a first step, which `hold_to_target` then stretches."""
    squares = sum(float(each.double().square().sum()) for each in weights.values())
    return _TRIAL_RATE * (math.sqrt(squares / count_of(weights.values())) or 1.0)


def hold_to_target(
    learner: Learner, before: Weights, rate: float, kl: Callable[[], float], target_kl: float
) -> StepSize:
    """Stretch or shrink the step that Adam took from `before`, until it moves the policy enough."""
    history, after = learner.history, learner.weights()

    def kl_at(stretch: float) -> float:
        learner.set_weights_between(before, after, stretch)
        return kl()

    most = _MOST_FIRST_STRETCH
    if history.learning_rate is not None and history.first_learning_rate is not None:
        most = min(_MOST_STRETCH, _MOST_GROWTH * history.first_learning_rate / rate)
    stretch, reached = stretch_to_target(kl_at, target_kl, most)
    learner.set_weights_between(before, after, stretch)
    if stretch and reached:
        history.learning_rate = rate * stretch
        history.first_learning_rate = history.first_learning_rate or history.learning_rate
    return StepSize(rate * stretch, reached)


def stretch_to_target(
    kl_at: Callable[[float], float], target_kl: float, most: float
) -> tuple[float, float]:
    """A stretch of at most `most`, and its KL, which is never far above the target."""
    stretch = min(1.0, most)
    short = 0.0, 0.0  # the last stretch that fell short, and its KL
    too_long = math.inf
    for _ in range(_MOST_TRIES):
        kl = kl_at(stretch)
        if kl > _TOLERANCE * target_kl:
            too_long = stretch
        elif kl >= target_kl / _TOLERANCE or stretch >= most:
            return stretch, kl
        else:
            short = stretch, kl
        # The KL of a small step grows with its square.
        stretch = min(most, stretch * float(np.clip(math.sqrt(target_kl / (kl or 1e-30)), 0.1, 10)))
        if not short[0] < stretch < too_long:
            stretch = math.sqrt(short[0] * too_long)
    return short
