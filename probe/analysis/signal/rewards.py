"""Which reward? Each measure's signal, and whether it pulls with the goal, from the same rollouts.

Of the 5% of runs that may raise any false alarm, the plan's reward takes half, the goal a fifth,
the pulls another fifth, and all other measures together a tenth.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from grpo_probe.probe.analysis.measure import statistics
from grpo_probe.probe.analysis.measure.goal import Measure
from grpo_probe.probe.analysis.measure.groups import Groups
from grpo_probe.probe.analysis.measure.measurements import Measurements
from grpo_probe.probe.analysis.results import Learnability, RewardReads, WithGoal
from grpo_probe.probe.analysis.signal.agreement import Group
from grpo_probe.probe.analysis.signal.findings import SUPPORTED_AT_P
from grpo_probe.probe.analysis.signal.learnability import (
    keys_of,
    level_of,
    read_learnability,
    that_decide,
    with_vectors,
)
from grpo_probe.probe.analysis.signal.pull import PairedGroup, association, first_order_pull
from grpo_probe.probe.table import KEY, Table, Vectors
from grpo_probe.sim.config import GOAL_SCORE

# Each as a share of the error rate of the plan's reward.
_GOAL_SHARE, _PULL_SHARE, _OTHERS_SHARE = 0.4, 0.4, 0.2
_PULL_TESTS = 3  # up and down by the gradients, and down within groups
_LEVEL_WITHOUT_VECTORS = 0.01
_MOST_OTHERS = 24

Reads = dict[str, dict[str, Learnability]]  # by cell and method


@dataclass(frozen=True)
class RewardOption:
    """A measure that could be trained on."""

    measure: Measure
    learnability: Reads
    with_goal: dict[str, dict[str, WithGoal]]  # by cell and method; "" stands for no read

    def pull(self, cell: str, method: str) -> WithGoal:
        pulls = self.with_goal.get(cell, {})
        return pulls.get(method) or pulls.get("", "unclear")

    def reads_of(self, cell: str) -> RewardReads:
        """The finding of the cell's strongest read."""
        reads = self.learnability.get(cell, {})
        if not reads:
            return RewardReads(finding="unsure", with_goal=self.pull(cell, ""))
        method = min(reads, key=lambda m: (reads[m].finding != "learnable", reads[m].p))
        finding, z = reads[method].finding, reads[method].z
        if finding == "not-detected" and any(r.finding == "unsure" for r in reads.values()):
            finding = "unsure"
        return RewardReads(finding=finding, with_goal=self.pull(cell, method), method=method, z=z)


def read_rewards(
    measured: Measurements, of_reward: Reads, with_others: bool
) -> dict[str, RewardOption]:
    """The plan's reward, then the goal, and then the other measures that vary, by name."""
    table, reward, goal = measured.table, measured.reward, measured.goal
    options = {reward.name: _option(measured, reward, of_reward, _PULL_SHARE / 2)}
    if measured.all_failed_checks:
        return options
    if goal is not reward:
        reads = of_reward
        if not measured.is_goal_the_reward:
            own = that_decide(table, read_learnability(table, goal.groups, _GOAL_SHARE))
            reads = _shown_by(options[reward.name], own)
        options[goal.name] = _option(measured, goal, reads, 0)
    others = _other_measures(measured) if with_others and of_reward else []
    for each in others:
        reads = read_learnability(table, each.groups, _OTHERS_SHARE / len(others))
        share = _PULL_SHARE / 2 / len(others)
        options[each.name] = _option(measured, each, that_decide(table, reads), share)
    return options


def _other_measures(measured: Measurements) -> list[Measure]:
    """The return and the numbers in `info`, if they differ between the draws of some groups."""
    if measured.table.measures is None:
        return []
    taken = {*KEY, measured.reward.name, measured.goal.name, GOAL_SCORE}
    names = [name for name in measured.table.measures().columns if name not in taken]
    varying = []
    for name in sorted(names, key=lambda each: (each != "return", each)):
        measure = measured.measure_of(name)
        if any((groups.stds > 0).sum() >= 2 for groups in measure.groups.values() if groups):
            varying.append(measure)
        if len(varying) == _MOST_OTHERS:
            break
    return varying


def _shown_by(reward: RewardOption, of_goal: Reads) -> Reads:
    """A learnable reward that pulls the goal up proves that the goal has a gradient.

    The goal's own read then takes less evidence, as a second method does.
    """
    found = {cell: dict(reads) for cell, reads in of_goal.items()}
    for cell, reads in found.items():
        for method, read in reads.items():
            theirs = reward.learnability.get(cell, {}).get(method)
            is_shown = theirs is not None and theirs.finding == "learnable"
            is_shown = is_shown and reward.pull(cell, method) == "with"
            if is_shown and read.cause is None and read.p <= SUPPORTED_AT_P / 5:
                reads[method] = read.model_copy(update={"finding": "learnable"})
    return found


def _option(measured: Measurements, measure: Measure, reads: Reads, share: float) -> RewardOption:
    is_the_goal = measure is measured.goal or (
        measure is measured.reward and measured.is_goal_the_reward
    )
    pulls: dict[str, dict[str, WithGoal]] = {}
    for cell, groups in measure.groups.items():
        if is_the_goal:
            pulls[cell] = {"": "with"}
        elif groups and measured.goal.groups[cell]:
            both = _with_goal(groups, measured.goal.groups[cell])
            pulls[cell] = _pulls(measured.table, cell, both, reads.get(cell, {}), share)
    return RewardOption(measure, reads, pulls)


def _with_goal(groups: Groups, of_goal: Groups) -> Groups:
    """The groups of the episodes that have both scores. The goal's is in the column `goal`."""
    goals = of_goal.rows.select("start", "draw", goal="reward").unique(["start", "draw"])
    rows = groups.rows.drop("goal", strict=False)
    if rows.select("start", "draw").equals(of_goal.rows.select("start", "draw")):
        return Groups.of(rows.with_columns(goal=of_goal.rows["reward"]))  # draws may be unnamed
    return Groups.of(rows.join(goals, ["start", "draw"], maintain_order="left"))


def _pulls(
    table: Table, cell: str, both: Groups, reads: Mapping[str, Learnability], share: float
) -> dict[str, WithGoal]:
    if not both:
        return {}
    within = association(both.rewards, both.rows["goal"].to_numpy(), both.index)
    if not reads:  # going together is then all that can be seen
        level = _LEVEL_WITHOUT_VECTORS / 2 / len(table.cells)
        return {"": _direction(within.p_up, within.p_down, level)}
    level, pulls = share * level_of(table) / _PULL_TESTS, {}
    for method in reads:
        pull = first_order_pull(_paired_groups(both, table.vectors[cell][method]))
        pulls[method] = _direction(pull.p_up, min(pull.p_down, within.p_down), level)
    return pulls


def _direction(p_up: float, p_down: float, level: float) -> WithGoal:
    if p_down <= level:
        return "against"
    return "with" if p_up <= level else "unclear"


def _paired_groups(both: Groups, vectors: Vectors) -> list[PairedGroup]:
    """The groups in which the reward or the goal varies, and whose vectors are all there."""
    goal_varies = pl.col("goal").n_unique().over("group") > 1
    both = both.where(goal_varies | (pl.col("reward").n_unique().over("group") > 1))
    both, _ = with_vectors(both, vectors, needs_all=True)
    if not both:
        return []
    rewards = statistics.deviations(both.rewards, both.index)
    goals = statistics.deviations(both.rows["goal"].to_numpy(), both.index)
    keys, ends, pairs = keys_of(both), both.sizes.cumsum(), []
    starts = both.starts.rows()
    for last, size, std, (task, *start) in zip(ends, both.sizes, both.stds, starts, strict=True):
        rows = slice(last - size, last)
        advantages = rewards[rows] / std if std else np.zeros(size)
        own = [vectors[key] for key in keys[rows]]
        group = Group(advantages, own, start=None if task is None else tuple(start))
        pairs.append(PairedGroup(group, goals[rows]))
    return pairs
