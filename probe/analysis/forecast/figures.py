"""From the model's futures to the figures that a user reads."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from grpo_probe.arrays import Array
from grpo_probe.decoders.settings import Decoder
from grpo_probe.probe.analysis.forecast.model import ProbeSummary
from grpo_probe.probe.analysis.forecast.results import (
    Chance,
    Extrapolation,
    Forecast,
    ForecastBasis,
    ForecastPoint,
)
from grpo_probe.probe.methods import METHODS

STUDIED_EPISODES = 2_560, 25_088
STUDIED_TICKS = 100
FEWEST_STUDIED_PILOT_STEPS = 6
_CURVE_SHARES = np.array([0, 1, 2, 4, 6, 8, 12, 16, 24, 32, 48, 64]) / 64
_STEPS_IN_SIGHT = np.geomspace(2, 8_192, 25)
_ENOUGH = 0.9


class Trainings(Protocol):
    """The futures of one summary, or of a suite."""

    weights: Array

    def gains(self, steps: Sequence[float]) -> Array: ...


def forecast_of(
    futures: Trainings,
    summary: ProbeSummary,
    episodes: int,
    batch: int,
    effect: float | None,
    basis: ForecastBasis,
    extrapolations: Sequence[Extrapolation],
) -> Forecast:
    """`episodes` is the budget, and `batch` the episodes of one step."""
    counts = np.unique(np.ceil(episodes * _CURVE_SHARES).astype(int)).tolist()
    gains = futures.gains([count / batch for count in counts])
    beyond: dict[Extrapolation, bool] = {
        "budget": not STUDIED_EPISODES[0] <= episodes <= STUDIED_EPISODES[1],
        "long-episodes": summary.ticks > STUDIED_TICKS,
    }
    return Forecast(
        **dict(chance_of(futures, episodes, batch, effect)),
        curve=[_point(n, each, futures.weights) for n, each in zip(counts, gains, strict=True)],
        basis=basis,
        start=summary.mean,
        room=_rounded(summary.room),
        has_ceiling=summary.bottom is not None,
        enough_episodes=_enough_episodes(futures, batch),
        extrapolations=[*(code for code, holds in beyond.items() if holds), *extrapolations],
    )


def beyond_the_study(
    decoder: Decoder | None, is_large: bool, is_a_suite: bool, method: str
) -> list[Extrapolation]:
    """The ways in which a policy and its training differ from all that the study tested."""
    is_ode = decoder is not None and not decoder.has_log_prob
    ways: dict[Extrapolation, bool] = {
        "large-policy": is_large,
        "suite": is_a_suite,
        "sampler": is_ode or not METHODS[method].takes_gradient,
    }
    return [code for code, holds in ways.items() if holds]


def chance_of(futures: Trainings, episodes: int, batch: int, effect: float | None) -> Chance:
    gains = futures.gains([episodes / batch])[0]
    p_gain = None if effect is None else round(float(futures.weights @ (gains >= effect)), 2)
    return Chance(**dict(_point(episodes, gains, futures.weights)), p_gain=p_gain)


def _point(episodes: int, gains: Array, weights: Array) -> ForecastPoint:
    order = gains.argsort()
    low, high = gains[order[np.searchsorted(weights[order].cumsum(), [0.1, 0.9])]]
    mean = _rounded(float(weights @ gains))
    return ForecastPoint(episodes=episodes, gain=mean, ci80=(_rounded(low), _rounded(high)))


def _enough_episodes(futures: Trainings, batch: int) -> int | None:
    """None if nothing is to be gained, or if the gain still grows where the sight ends."""
    expected = futures.gains(_STEPS_IN_SIGHT.tolist()) @ futures.weights
    steps = _STEPS_IN_SIGHT[np.argmax(expected >= _ENOUGH * expected.max())]
    is_in_sight = expected.max() > 0 and 4 * steps <= _STEPS_IN_SIGHT[-1]
    return int(float(f"{steps * batch:.2g}")) if is_in_sight else None


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
