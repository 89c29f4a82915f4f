"""What training on a reward would do for the goal, under the usual evaluation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from grpo_probe.arrays import Array
from grpo_probe.probe.analysis.forecast.cells import futures_of
from grpo_probe.probe.analysis.forecast.figures import Trainings, chance_of
from grpo_probe.probe.analysis.forecast.model import GROUPS_A_STEP
from grpo_probe.probe.analysis.forecast.results import Chance
from grpo_probe.probe.analysis.measure.goal import Measure
from grpo_probe.probe.analysis.measure.groups import Groups
from grpo_probe.probe.analysis.results import Learnability

_SURE_ENOUGH = 0.1  # as the end of a forecast's 80% interval


class GoalGain(NamedTuple):
    """The forecast gain in the goal, for one cell and method."""

    sampled: Chance  # under the cell's own sampler
    usual: Chance  # what is left of that for the usual evaluation
    usual_by_task: dict[str, Chance]


class BeyondTheNoise:
    """Futures of the usual evaluation. It gains only once the sampler has caught up with it."""

    def __init__(self, sampled: Trainings, lead: float) -> None:
        self._sampled, self._lead, self.weights = sampled, max(lead, 0), sampled.weights

    def gains(self, steps: Sequence[float]) -> Array:
        gains = self._sampled.gains(steps)
        return np.asarray(np.maximum(gains - self._lead, np.minimum(gains, 0)))


def goal_gain(
    goal: Measure, reward: Measure, cell: str, read: Learnability | None, episodes: int
) -> GoalGain:
    """The goal's own room, closed at the pace that the reward's signal allows."""
    groups = goal.ordinary_groups(cell)
    futures = futures_of(groups, goal.ends, read, reward.groups[cell])
    batch = GROUPS_A_STEP * groups.draws

    def usual(sampled: Trainings, own: Groups) -> Chance:
        lead = -float(own.costs.mean()) if len(own.costs) else 0.0
        return chance_of(BeyondTheNoise(sampled, lead), episodes, batch, goal.effect)

    by_task = groups.by_task()
    return GoalGain(
        chance_of(futures.whole, episodes, batch, goal.effect),
        usual(futures.whole, groups),
        {task: usual(each, by_task[task]) for task, each in futures.tasks.items()},
    )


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
