"""Where the goal stands under the usual evaluation."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from grpo_probe.arrays import Array
from grpo_probe.probe.analysis.measure.goal import Measure
from grpo_probe.probe.analysis.measure.groups import Groups

_SURE_ENOUGH = 0.1  # as the end of a forecast's 80% interval


def usual_score(groups: Groups) -> float | None:
    """The mean score of the cell's usual evaluation, if it has one."""
    return float(np.nanmean(groups.anchor_rewards)) if len(groups.costs) else None


def is_solved(scores: Sequence[float] | Array, ends: tuple[float, float], effect: float) -> bool:
    """Whether scores of two values leave less than one effect to gain, by Jeffreys' posterior."""
    from scipy.special import betaincinv

    low, high = ends
    hits = float(np.sum(np.asarray(scores) == high))
    least_rate = betaincinv(hits + 0.5, len(scores) - hits + 0.5, _SURE_ENOUGH)
    return bool((1 - least_rate) * (high - low) < effect)


def is_usually_solved(goal: Measure, cell: str) -> bool:
    """Whether the cell's usual evaluation has nothing to gain, in any task."""
    groups = goal.groups[cell]
    if goal.ends is None or goal.effect is None or not len(groups.costs):
        return False
    scores = pl.Series(groups.anchor_rewards).drop_nans().to_numpy()
    of_tasks = [usual_score(each) for each in groups.by_task().values()]
    rooms = [goal.ends[1] - (goal.ends[0] if each is None else each) for each in of_tasks]
    return is_solved(scores, goal.ends, goal.effect) and all(each < goal.effect for each in rooms)
