"""From the model's futures to the figures that a user reads."""

import math
from collections.abc import Mapping
from decimal import ROUND_DOWN, Context
from typing import NamedTuple

import numpy as np

from grpo_probe.arrays import Array
from grpo_probe.probe.analysis.forecast.model import Futures
from grpo_probe.probe.analysis.forecast.results import (
    Chance,
    Forecast,
    ForecastBasis,
    ForecastPoint,
    UsualForecast,
)
from grpo_probe.probe.analysis.forecast.summary import ProbeSummary
from grpo_probe.probe.trainers.pace import Schedule

NORMAL_90 = 1.2816
_CURVE_SHARES = np.array([0, 1, 2, 4, 6, 8, 12, 16, 24, 32, 48, 64]) / 64
_NEGLIGIBLE = 1e-4  # of a success, or of the std within a start
_ENOUGH, _POINTS_FOR_ENOUGH = 0.9, 32


class Question(NamedTuple):
    """What a forecast is asked."""

    schedule: Schedule
    episodes: int  # the budget
    effect: float | None
    is_large_policy: bool = False


class Errors(NamedTuple):
    """The standard errors of a pilot's own measurements. No interval is narrower than those."""

    sampled: float = 0.0
    usual: float = 0.0
    tasks: Mapping[str, float] | None = None
    episodes: int = 1  # after which they were measured

    def share_at(self, episodes: int) -> float:
        return min(1, episodes / max(self.episodes, 1))


def forecast_of(
    futures: Futures, question: Question, basis: ForecastBasis, errors: Errors | None = None
) -> Forecast:
    summary, (schedule, episodes, *_) = futures.summary, question
    errors = errors or Errors()
    counts = np.unique(np.ceil(episodes * _CURVE_SHARES).astype(int)).tolist()
    gains = _or_nothing(futures.gains(schedule, counts), summary)
    room = summary.room if summary.has_ceiling else math.inf
    curve = [
        _point(count, each, futures.weights, errors.sampled * errors.share_at(count), room)
        for count, each in zip(counts, gains, strict=True)
    ]
    unguessed = {
        name: task.gains_without_a_guess(schedule, [episodes])[0]
        for name, task in futures.tasks.items()
    }
    tasks = {}
    for name, task in futures.tasks.items() if len(futures.tasks) > 1 else ():
        own = _or_nothing(task.gains(schedule, [episodes])[0], summary)
        own_room = task.summary.room if task.summary.has_ceiling else math.inf
        error = (errors.tasks or {}).get(name, 0)
        point = _point(episodes // len(futures.tasks), own, futures.weights, error, own_room)
        tasks[name] = _chance(point, own, futures.weights, question.effect, unguessed[name])
    whole = _chance(curve[-1], gains[-1], futures.weights, question.effect, _mean(unguessed))
    enough = _enough_episodes(futures, question) if whole.gain > 0 else None
    return Forecast(
        **dict(whole),
        trainer=schedule.trainer,
        batch=schedule.batch,
        curve=curve,
        basis=basis,
        start=summary.mean,
        room=_rounded(summary.room),
        has_ceiling=summary.has_ceiling,
        is_two_valued=summary.is_two_valued,
        is_large_policy=question.is_large_policy,
        enough_episodes=enough[1] if enough else None,
        enough_ci80=(enough[0], enough[2]) if enough else None,
        usual=_usual_forecast(futures, question, counts, errors),
        tasks=tasks,
    )


def _usual_forecast(
    futures: Futures, question: Question, counts: list[int], errors: Errors
) -> UsualForecast | None:
    """`counts` are the episodes of the curve's points, up to the budget."""
    summary, (schedule, episodes, effect, _) = futures.summary, question
    if summary.usual_mean is None:
        return None
    weights, room = futures.weights, math.inf
    if summary.has_ceiling:
        room = max(summary.mean + summary.room - summary.usual_mean, 0)
    gains = {
        name: _or_nothing(task.usual_gains(schedule, counts), summary)
        for name, task in futures.tasks.items()
    }
    tasks = {
        name: _chance(_point(episodes // len(gains), own[-1], weights), own[-1], weights, effect)
        for name, own in gains.items()
        if len(gains) > 1
    }
    whole = _or_nothing(_mean(gains), summary)
    curve = [
        _point(count, each, weights, errors.usual * errors.share_at(count), room)
        for count, each in zip(counts, whole, strict=True)
    ]
    chance = _chance(curve[-1], whole[-1], weights, effect)
    return UsualForecast(**dict(chance), start=summary.usual_mean, curve=curve, tasks=tasks)


def _or_nothing(gains: Array, summary: ProbeSummary) -> Array:
    """So that no forecast reads 3e-12."""
    scale = max(task.starts.scale for task in summary.tasks.values())
    return np.where(gains < _NEGLIGIBLE * scale, 0.0, gains)


def _mean(by_task: Mapping[str, Array]) -> Array:
    return np.asarray(sum(by_task.values()) / len(by_task))


def _chance(
    point: ForecastPoint,
    gains: Array,
    weights: Array,
    effect: float | None,
    unguessed: Array | None = None,
) -> Chance:
    p_gain = None if effect is None else round(float(weights @ (gains >= effect)), 2)
    at_most = None if unguessed is None else _rounded(middle_80(unguessed, weights)[2])
    return Chance(**dict(point), p_gain=p_gain, at_most=at_most)


def _point(
    episodes: int, gains: Array, weights: Array, error: float = 0.0, room: float = math.inf
) -> ForecastPoint:
    low, median, high = middle_80(gains, weights)
    least_width = 2 * NORMAL_90 * error
    if high - low < least_width:
        # It widens on both sides, and is then moved to lie above 0 and under the ceiling.
        high = min(max((low + high + least_width) / 2, least_width), room)
        low = high - least_width
    ci80 = _rounded(low), _rounded(high)
    return ForecastPoint(episodes=episodes, gain=_rounded(median), ci80=ci80)


def middle_80(values: Array, weights: Array) -> tuple[float, float, float]:
    """The 10th, 50th and 90th percentiles."""
    order = values.argsort()
    ranks = np.searchsorted(weights[order].cumsum(), np.array([0.1, 0.5, 0.9]) * weights.sum())
    low, median, high = values[order[ranks]].tolist()
    return low, median, high


def _enough_episodes(futures: Futures, question: Question) -> list[int]:
    """The percentiles of where nine tenths of the gain is reached, among futures that gain."""
    schedule, budget, *_ = question
    counts = np.geomspace(min(schedule.batch, budget), budget, _POINTS_FOR_ENOUGH)
    gains = futures.gains(schedule, counts)
    wanted, each = _ENOUGH * gains[-1], np.arange(gains.shape[1])
    after = (gains >= wanted).argmax(axis=0)
    before = np.maximum(after - 1, 0)
    rise = np.maximum(gains[after, each] - gains[before, each], 1e-300)
    share = np.minimum(np.maximum(wanted - gains[before, each], 0), rise) / rise
    episodes = counts[before] + share * (counts[after] - counts[before])
    percentiles = middle_80(episodes, futures.weights * (wanted > 0))
    return [min(int(float(f"{count:.2g}")), budget) for count in percentiles]


def _rounded(value: float) -> float:
    """Towards zero, so that no ceiling is passed by rounding."""
    return float(Context(prec=3, rounding=ROUND_DOWN).create_decimal(f"{value:.9g}"))
