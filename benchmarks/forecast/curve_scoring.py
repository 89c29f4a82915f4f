"""Score RLinf's pace on the published curves, each by a fit that left its suite out."""

from typing import NamedTuple

import numpy as np

from benchmarks.forecast import fitting, vla_curves
from grpo_probe.probe.analysis.forecast.track_record import PublishedRecord
from grpo_probe.probe.trainers.rlinf.published import PublishedCurve, published_curves

_LEAST_GAIN = 0.1  # a curve that gains less has no clear halfway point
_POINTS = 200


class LeftOut(NamedTuple):
    curve: PublishedCurve
    at_points: np.ndarray  # (3, points - 1): the percentiles of the gain
    episodes: np.ndarray  # (_POINTS,), along the whole curve
    along: np.ndarray  # (3, _POINTS)

    @property
    def gains(self) -> np.ndarray:
        return self.curve.success[1:] - self.curve.success[0]


def each_suite_left_out() -> list[LeftOut]:
    curves, found = published_curves(), []
    for suite in sorted({curve.suite for curve in curves}):
        pace = fitting.fit_rlinf([curve for curve in curves if curve.suite != suite])
        for curve in (each for each in curves if each.suite == suite):
            episodes = np.linspace(0, curve.episodes[-1], _POINTS)
            at_points = vla_curves.forecast_gains(curve, pace, curve.episodes[1:])
            along = vla_curves.forecast_gains(curve, pace, episodes)
            found.append(LeftOut(curve, at_points, episodes, along))
    return found


def record_of(curves: list[LeftOut]) -> PublishedRecord:
    gains = np.concatenate([each.gains for each in curves])
    low, median, high = np.concatenate([each.at_points for each in curves], axis=1)
    return PublishedRecord(
        curves=len(curves),
        held_share=round(((low <= gains) & (gains <= high)).mean(), 2),
        mean_error=round(abs(median - gains).mean(), 3),
    )


def episodes_to_half(episodes: np.ndarray, values: np.ndarray) -> float:
    best = np.maximum.accumulate(values)
    half = (best[0] + best[-1]) / 2
    after = int((best >= half).argmax())
    return float(np.interp(half, values[after - 1 : after + 1], episodes[after - 1 : after + 1]))


def print_figures(curves: list[LeftOut]) -> None:
    record = record_of(curves)
    widths = np.concatenate([each.at_points[2] - each.at_points[0] for each in curves])
    print(
        f"Along {record.curves} curves, at {len(widths)} points: a mean error of "
        f"{100 * record.mean_error:.1f} points, and {record.held_share:.0%} inside intervals of "
        f"{100 * widths.mean():.1f} points on average."
    )
    best = np.concatenate([vla_curves.best_gains(each.curve) for each in curves])
    low, _, high = np.concatenate([each.at_points for each in curves], axis=1)
    print(f"The best point so far was inside at {((low <= best) & (best <= high)).mean():.0%}.")
    gainers = [each for each in curves if each.gains.max() >= _LEAST_GAIN]
    real = np.array([episodes_to_half(e.curve.episodes, e.curve.success) for e in gainers])
    forecast = np.array([episodes_to_half(each.episodes, each.along[1]) for each in gainers])
    within = (abs(np.log2(forecast / real)) <= 1).sum()
    print(
        f"Half of the gain took a median of {np.median(real):,.0f} episodes, against a forecast "
        f"of {np.median(forecast):,.0f}. It was within a factor of two in {within} of {len(real)}."
    )
