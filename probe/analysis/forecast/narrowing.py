"""Weigh the futures by what a training has measured."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from grpo_probe.arrays import Array
from grpo_probe.probe.analysis.forecast.model import Futures, normals, student
from grpo_probe.probe.trainers.pace import Schedule

_MISFIT = 0.2  # of a curve's shape, as a share of the gain; it lets a pilot overrule the model
_TAILS = 5  # degrees of freedom


class Measurement(NamedTuple):
    """The sum of a training's gains after these numbers of episodes, under these weights."""

    episodes: Sequence[float]
    weights: Sequence[float]
    value: float
    error: float | Array  # the standard error, which may be each future's own

    @classmethod
    def of_gain(cls, episodes: float, gain: float, error: float) -> "Measurement":
        return cls([episodes], [1.0], gain, error)


def narrow(futures: Futures, schedule: Schedule, measurements: Sequence[Measurement]) -> None:
    """`schedule` is that of the training which was measured, whatever is to be forecast."""
    weights = futures.weights
    for each in measurements:
        expected = np.array(each.weights) @ futures.gains(schedule, each.episodes)
        # The best weights are never worse than the first.
        value = np.maximum(each.value, -each.error)
        std = np.hypot(_misfit(expected, value), each.error)
        weights = weights * student(value - expected, std, _TAILS)
        weights /= weights.sum()
    futures.weights = weights


def keep_what_was_shown(
    futures: Futures,
    schedule: Schedule,
    sampled: Mapping[str, Measurement],
    usual: Mapping[str, Measurement],
) -> None:
    """Move each task's futures towards its measured gains, so that those can overrule the model."""
    for name, measured in sampled.items():
        task, episodes = futures.tasks[name], measured.episodes
        gains = _moved(task.gains(schedule, episodes)[0], measured, name)
        usual_gains = task.usual_gains(schedule, episodes)[0]
        if name in usual:
            usual_gains = _moved(usual_gains, usual[name], name)
        task.show(schedule, episodes[0], gains, usual_gains)


def _moved(expected: Array, measured: Measurement, task: str) -> Array:
    """The more precise the measurement, the further."""
    misfit = _misfit(expected, measured.value)
    trust = misfit**2 / (misfit**2 + measured.error**2)
    value = measured.value + measured.error * normals(len(expected), f"gain of {task}")
    return np.asarray(expected + trust * (value - expected))


def rise_of_batches(
    means: Sequence[float], errors: Sequence[float], batch: int
) -> Measurement | None:
    """How far a training's batches rose after the first quarter of them."""
    steps = len(means)
    early = steps // 4
    if not early or not errors:
        return None
    weights = np.repeat([-1 / early, 1 / (steps - early)], [early, steps - early])
    error = float(np.sqrt(np.mean(np.square(errors)) * (weights @ weights)))
    episodes = [batch * step for step in range(steps)]
    return Measurement(episodes, weights.tolist(), float(weights @ means), error)


def _misfit(expected: Array, value: Array | float) -> Array:
    return np.asarray(np.maximum(_MISFIT * np.maximum(abs(expected), np.abs(value)), 1e-100))
