"""Choose the reward to advise on. A reward that the user has named is always the one."""

from collections.abc import Callable, Mapping

import polars as pl

from grpo_probe.probe.analysis.advice.decide import decide
from grpo_probe.probe.analysis.advice.evidence import Evidence
from grpo_probe.probe.analysis.measure.measurements import Measurements
from grpo_probe.probe.analysis.registered import MIXED_BAR
from grpo_probe.probe.analysis.signal.findings import supported_methods
from grpo_probe.probe.analysis.signal.rewards import RewardOption


def choose_reward(
    measured: Measurements,
    options: Mapping[str, RewardOption],
    evidence_on: Callable[[RewardOption], Evidence],
) -> Evidence:
    """The evidence on the goal if that has a signal, and else on a reward that leads to it."""
    planned = evidence_on(options[measured.reward.name])
    is_settled = "reward" in measured.table.named or measured.is_goal_the_reward
    if is_settled or not planned.learnability or measured.all_failed_checks:
        return planned
    on_goal = evidence_on(options[measured.goal.name])
    if has_a_signal(on_goal.option) or on_goal.can_get_more_seeds:
        return on_goal
    stand_ins = [evidence_on(each) for each in _stand_ins(measured, options)]
    for decision in "train", "unsure":
        for each in stand_ins:
            if decide(each).decision == decision:
                return each
    # The goal shows nothing, which is no reason to park while the plan's reward may yet lead to it.
    is_open = decide(planned).decision == "unsure" and decide(on_goal).decision == "park"
    return planned if is_open else on_goal


def has_a_signal(option: RewardOption) -> bool:
    return any(map(supported_methods, option.learnability.values()))


def _stand_ins(measured: Measurements, options: Mapping[str, RewardOption]) -> list[RewardOption]:
    """The other rewards that have a signal, the likeliest to serve the goal first.

    A number in `info` must be shown to pull with the goal, since more of it need not be better.
    """
    ranked = []
    for name, option in options.items():
        is_meant_as_a_reward = name in (measured.reward.name, "return")
        for cell in option.learnability if name != measured.goal.name else ():
            reads = option.reads_of(cell)
            if reads.finding != "learnable" or reads.with_goal == "against":
                continue
            pulls_with = reads.with_goal == "with"
            if is_meant_as_a_reward or (pulls_with and _guides_failures(measured, option, cell)):
                ranked.append(((pulls_with, is_meant_as_a_reward, reads.z), name))
    names = dict.fromkeys(name for _, name in sorted(ranked, reverse=True))
    return [options[name] for name in names]


def _guides_failures(measured: Measurements, option: RewardOption, cell: str) -> bool:
    """Whether it tells failures apart. The tick of a success, say, only repeats the success."""
    if measured.goal.ends is None:
        return True
    groups = option.measure.groups[cell]
    failures = groups.where(~pl.col("is_solved").fill_null(False))
    return bool(failures) and bool((failures.stds > 0).sum() >= MIXED_BAR * len(groups))
