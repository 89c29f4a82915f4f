"""Does training on a reward pull the goal up or down? The rollouts show only how that begins."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from grpo_probe.arrays import Array
from grpo_probe.probe.analysis.measure import statistics
from grpo_probe.probe.analysis.signal.agreement import Group, whitened, whitening

FEWEST_GROUPS = 5  # in which each of the two varies


class PairedGroup(NamedTuple):
    """The draws from one start, under the reward and under the goal."""

    group: Group  # its advantages are the reward's
    goal_deviations: Array  # (draws,) from their mean


class Pull(NamedTuple):
    t: float = 0.0
    p_up: float = 1.0  # one-sided
    p_down: float = 1.0

    @classmethod
    def of(cls, t: float, groups: int) -> "Pull":
        from scipy.special import stdtr

        return cls(round(t, 2), float(stdtr(groups - 1, -t)), float(stdtr(groups - 1, t)))


def first_order_pull(pairs: Sequence[PairedGroup]) -> Pull:
    """The mean inner product of one start's update and another start's gradient of the goal.

    That is how a first small step changes the goal. Its error is the jackknife's, over starts.
    """
    varied = min(
        sum(bool(each.group.advantages.any()) for each in pairs),
        sum(bool(each.goal_deviations.any()) for each in pairs),
    )
    by_start: dict[object, list[PairedGroup]] = {}
    for number, each in enumerate(pairs):
        by_start.setdefault(each.group.start or number, []).append(each)
    count = len(by_start)
    if min(varied, count) < FEWEST_GROUPS:
        return Pull()
    factors = whitening([[each.group] for each in pairs])

    def sums() -> Iterator[Array]:
        """For each start, (2, coordinates): its update, and its gradient of the goal."""
        for together in by_start.values():
            weights = np.hstack([[e.group.advantages, e.goal_deviations] for e in together])
            yield weights @ whitened([each.group for each in together], factors)

    update, gradient = sum(sums(), np.zeros((2, len(factors))))
    with_the_rest = np.array([u @ (gradient - g) + g @ (update - u) for u, g in sums()])
    total = with_the_rest.sum() / 2  # over all ordered pairs of different starts
    without_each = (total - with_the_rest) / ((count - 1) * (count - 2))
    error = np.sqrt((count - 1) * without_each.var())
    if not error:
        return Pull()
    return Pull.of(float(total / (count * (count - 1)) / error), min(varied, count))


def association(rewards: Array, goals: Array, group: Array) -> Pull:
    """Whether, within a group, the draws that do better on the goal earn more or less.

    All three are (rows,). Shared luck can make the two go together, so only a fall proves much.
    """
    ours, theirs = statistics.deviations(rewards, group), statistics.deviations(goals, group)
    scales = np.sqrt(np.bincount(group, ours**2) * np.bincount(group, theirs**2))
    correlations = np.bincount(group, ours * theirs)[scales > 0] / scales[scales > 0]
    if len(correlations) < FEWEST_GROUPS:
        return Pull()
    # Shuffling a group gives the least variance. More is left where the two depend on each other.
    by_chance = np.mean(1 / (np.bincount(group)[scales > 0] - 1))
    t = correlations.mean() / np.sqrt(max(correlations.var(ddof=1), by_chance) / len(correlations))
    from scipy.special import ndtr

    return Pull(round(float(t), 2), float(ndtr(-t)), float(ndtr(t)))
