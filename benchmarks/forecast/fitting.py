"""Fit the model's constants to the design cases, and RLinf's pace to the published curves.

The loss is that of the three percentiles that a user is shown, after a probe and after a pilot.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import optimize

from benchmarks.forecast import cases, records, vla_curves
from benchmarks.forecast.case import BATCH, Case
from grpo_probe.probe.analysis.forecast import model
from grpo_probe.probe.analysis.forecast.model import Constants, Futures
from grpo_probe.probe.analysis.forecast.narrowing import Measurement, narrow
from grpo_probe.probe.analysis.forecast.summary import ProbeSummary
from grpo_probe.probe.trainers import own
from grpo_probe.probe.trainers.pace import Pace, Schedule
from grpo_probe.probe.trainers.rlinf.published import PublishedCurve, published_curves

# Where the searches begin. A weak pull back keeps a constant that the data say little about.
_FIRST_CONSTANTS = Constants(0.35, 0.9, 0.6, 0.9, 0.9, 8.0, 0.8, 4.0, 1.0, 0.5, 0.5, 0.12, 1.2)
_FIRST_OWN_PACE = Pace(7.0, 0.8, 1.3, 0.2, BATCH, 0.25, 0.7)
_FIRST_RLINF_PACE = Pace(60.0, 0.7, 0.9, 0.15, 512, 0.2, 0.0)
_PULL_STD = 0.7  # of a value's logarithm
_LEVELS = np.array([0.1, 0.5, 0.9])
_WEIGHT_OF_A_SMALL_CASE = 0.4
_EARLIER_PARTS = 1, 3  # of a training's curve, at which it is scored too
_USUAL_LOSS, _USUAL_LOSS_OF_A_CURVE = 0.25, 0.02  # these put a loss on the scale of a likelihood
_FUTURES = 500


class DesignCase(NamedTuple):
    case: Case
    effect: float
    looks: list[ProbeSummary]
    pilot: Measurement | None
    # (horizons,), the last of which is the whole budget
    episodes: np.ndarray
    gains: np.ndarray
    errors: np.ndarray

    @property
    def weight(self) -> float:
        return 1.0 if self.case in cases.DESIGN_ON_PHYSICS else _WEIGHT_OF_A_SMALL_CASE


def design_set(folder: Path) -> list[DesignCase]:
    """The cases that our own trainer trained."""
    probes, trainings = records.load(folder, "design-probes"), records.load(folder, "trainings")
    pilots = {
        name: Measurement.of_gain(BATCH * len(line["means"]), line["gain"], line["error"])
        for name, line in records.load(folder, "design-pilots").items()
    }
    return [
        DesignCase(
            case,
            probes[case.name]["effect"],
            [ProbeSummary(**each) for each in probes[case.name]["looks"]],
            pilots.get(case.name),
            *_horizons(trainings[case.name]),
        )
        for case in cases.DESIGN
        if case.trainer == own.NAME and case.name in probes
    ]


def _horizons(truth: dict) -> np.ndarray:
    """Early on, the gain is the final one, less what the batches rose from there."""
    rewards = np.array(truth["training_rewards"])
    noise = np.diff(rewards[3:], 2).std() / 6**0.5
    rows = [
        (
            truth["episodes"] * (part + 0.5) / len(rewards),
            truth["gain"] - (rewards[-2:].mean() - rewards[part]),
            np.hypot(truth["error"], 1.5**0.5 * noise),
        )
        for part in _EARLIER_PARTS
    ]
    episodes, gains, errors = np.array(
        [*rows, (truth["episodes"], truth["gain"], truth["error"])]
    ).T
    return np.array([episodes, np.maximum.accumulate(gains.clip(0)), errors])


def pinball(percentiles: np.ndarray, truths: np.ndarray) -> np.ndarray:
    """(3, points) and (points,), to (points,)."""
    misses = truths - percentiles
    return np.maximum(_LEVELS[:, None] * misses, (_LEVELS[:, None] - 1) * misses).sum(axis=0)


def _loss_of(each: DesignCase, constants: Constants, pace: Pace) -> float:
    schedule, total = Schedule(own.NAME, pace, BATCH), 0.0
    noise = each.errors[:, None] * model.normals(_FUTURES, "measurement")
    truths = np.arcsinh(each.gains / each.effect)
    for summary in each.looks:
        futures = Futures(summary, _FUTURES, constants)
        measured = np.arcsinh(
            (futures.gains(schedule, each.episodes) + noise).clip(0) / each.effect
        )
        losses = pinball(np.quantile(measured, _LEVELS, axis=1), truths)
        total += (losses[:-1].mean() + 2 * losses[-1]) / _USUAL_LOSS / len(each.looks)
    if each.pilot is not None:
        narrow(futures, schedule, [each.pilot])
        order = measured[-1].argsort()
        percentiles = np.interp(_LEVELS, futures.weights[order].cumsum(), measured[-1, order])
        total += 2 * pinball(percentiles[:, None], truths[-1:])[0] / _USUAL_LOSS
    (task,) = each.looks[-1].tasks.values()
    return total - np.log(model.signal_likelihood(task, each.looks[-1], constants).sum())


def _minimised(loss: Callable[[np.ndarray], float], first: list[float]) -> list[float]:
    def pulled(logs: np.ndarray) -> float:
        return logs @ logs / _PULL_STD**2 / 2 + loss(first * np.exp(logs))

    # The steps are long, since a percentile of a few hundred futures has kinks.
    options = {"eps": 0.01, "ftol": 2e-4, "maxiter": 30}
    found = optimize.minimize(pulled, np.zeros(len(first)), method="L-BFGS-B", options=options)
    return [float(f"{value:.2g}") for value in first * np.exp(found.x)]


def fit_design(design: list[DesignCase]) -> tuple[Constants, Pace]:
    free = "iterations", "iterations_std", "steepness", "steepness_std", "by_signal"

    def parts(values) -> tuple[Constants, Pace]:
        pace = _FIRST_OWN_PACE._replace(**dict(zip(free, values[-len(free) :], strict=True)))
        return Constants(*values[: -len(free)]), pace

    def loss(values: np.ndarray) -> float:
        return sum(each.weight * _loss_of(each, *parts(values)) for each in design)

    first = [*_FIRST_CONSTANTS, *(getattr(_FIRST_OWN_PACE, name) for name in free)]
    return parts(_minimised(loss, first))


def fit_rlinf(curves: list[PublishedCurve], constants: Constants = model.FITTED) -> Pace:
    """The reach stays as the design cases gave it."""
    free = "iterations", "iterations_std", "steepness", "steepness_std", "by_batch"

    def pace_of(values) -> Pace:
        return _FIRST_RLINF_PACE._replace(**dict(zip(free, values, strict=True)))

    def loss_along(curve: PublishedCurve, pace: Pace) -> float:
        forecast = vla_curves.forecast_gains(curve, pace, curve.episodes[1:], constants, _FUTURES)
        return pinball(forecast, vla_curves.best_gains(curve)).mean() / _USUAL_LOSS_OF_A_CURVE

    def loss(values: np.ndarray) -> float:
        return sum(loss_along(curve, pace_of(values)) for curve in curves)

    return pace_of(_minimised(loss, [getattr(_FIRST_RLINF_PACE, name) for name in free]))


def report(folder: Path) -> None:
    constants, pace = fit_design(design_set(folder))
    print(constants)
    print("Our own trainer:", pace)
    print("RLinf:", fit_rlinf(published_curves(), constants))
