"""What the model forecasts for the published trainings of VLAs."""

import numpy as np

from grpo_probe.probe.analysis.forecast.model import FITTED, Constants, Futures
from grpo_probe.probe.analysis.forecast.unprobed import usual_successes
from grpo_probe.probe.trainers.pace import Pace, Schedule
from grpo_probe.probe.trainers.rlinf.published import PublishedCurve


def best_gains(curve: PublishedCurve) -> np.ndarray:
    """(points - 1,), of the best point so far."""
    return np.maximum.accumulate(curve.success)[1:] - curve.success[0]


def forecast_gains(
    curve: PublishedCurve,
    pace: Pace,
    episodes: np.ndarray,
    constants: Constants = FITTED,
    count: int = 1000,
) -> np.ndarray:
    """(3, points): the 10th, 50th and 90th percentiles."""
    futures = Futures(usual_successes(float(curve.success[0])), count, constants)
    gains = futures.gains(Schedule("rlinf", pace, curve.batch), episodes)
    return np.quantile(gains, [0.1, 0.5, 0.9], axis=1)
