"""Published trainings of full-size VLAs in RLinf, and what the model forecasts for them.

The values in vla_curves.jsonl are model-read from the plots that RLinf's authors publish under
Apache-2.0, to about 2 points. Each line names its plot. They are of training batches.
"""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import binom

from grpo_probe.probe.analysis.forecast.model import FITTED, Constants, Futures
from grpo_probe.probe.analysis.forecast.starts import USUAL_LEVEL_STD
from grpo_probe.probe.analysis.forecast.summary import ProbeSummary, Successes, TaskSummary
from grpo_probe.probe.trainers.pace import Pace, Schedule

_GROUPS, _DRAWS = 120, 8


class Curve(NamedTuple):
    name: str
    suite: str
    batch: int
    episodes: np.ndarray  # (points,), from 0
    success: np.ndarray

    @property
    def best_gains(self) -> np.ndarray:
        """(points - 1,), of the best point so far."""
        return np.maximum.accumulate(self.success)[1:] - self.success[0]


def load() -> list[Curve]:
    lines = map(json.loads, Path(__file__).with_suffix(".jsonl").read_text().splitlines())
    return [
        Curve(
            f"{line['model']}, {line['suite']}, {line['algorithm']}",
            line["suite"],
            line["batch"],
            line["batch"] * (np.array(line["iterations"]) - line["iterations"][0]),
            np.array(line["success"]),
        )
        for line in lines
    ]


@cache
def summary_at(success: float) -> ProbeSummary:
    """None of them was probed. This is a probe with no read, whose starts differ as usual."""
    ranks = (np.arange(_GROUPS) + 0.5) / _GROUPS
    levels = ndtri(success) * np.hypot(1, USUAL_LEVEL_STD) + USUAL_LEVEL_STD * ndtri(ranks)
    shares = binom.pmf(np.arange(_DRAWS + 1)[:, None], _DRAWS, ndtr(levels)).mean(axis=1)
    counts = np.bincount(np.searchsorted(shares.cumsum(), ranks), minlength=_DRAWS + 1).tolist()
    groups = [(successes, _DRAWS, count) for successes, count in enumerate(counts) if count]
    task = TaskSummary(
        mean=success,
        room=1 - success,
        has_ceiling=True,
        starts=Successes(gap=1, groups=groups),
        groups=_GROUPS,
        varied_groups=sum(counts[1:-1]),
    )
    return ProbeSummary(tasks={"": task}, draws=_DRAWS, calls=1)


def forecast_gains(
    curve: Curve, pace: Pace, episodes: np.ndarray, constants: Constants = FITTED, count: int = 1000
) -> np.ndarray:
    """(3, points): the 10th, 50th and 90th percentiles."""
    futures = Futures(summary_at(float(curve.success[0])), count, constants)
    gains = futures.gains(Schedule("rlinf", pace, curve.batch), episodes)
    return np.quantile(gains, [0.1, 0.5, 0.9], axis=1)
