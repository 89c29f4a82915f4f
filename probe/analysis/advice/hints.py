"""What else the probe saw, where success is flat, low or fleeting. No hint changes the decision.

Most have a command that follows them up, under the figure `follow_up`.
"""

from collections.abc import Iterator, Mapping

import polars as pl

from grpo_probe.notes import Note, hint
from grpo_probe.probe.analysis.advice import why_low
from grpo_probe.probe.analysis.advice.evidence import Evidence
from grpo_probe.probe.analysis.compare.policies import identical_policies
from grpo_probe.probe.analysis.measure.goal import SUCCESS, SUCCESS_AT_END
from grpo_probe.probe.analysis.measure.groups import Groups
from grpo_probe.probe.analysis.measure.measurements import Measurements
from grpo_probe.probe.analysis.registered import CEILING_ABOVE, MIXED_BAR, RARELY_SUCCEEDS_BELOW
from grpo_probe.probe.analysis.results import FollowUp
from grpo_probe.probe.analysis.signal.pull import association
from grpo_probe.probe.analysis.signal.rewards import RewardOption
from grpo_probe.probe.methods import with_gradient
from grpo_probe.probe.plan.frozen import FrozenPlan, plan_hash
from grpo_probe.probe.plan.settings import SAMPLER_KEYS
from grpo_probe.probe.table import Table

_MOSTLY = 0.5
_SURE = 0.005
_FEWEST_LOST_GOALS, _FEWEST_STARTS = 5, 5
_LOST_SHARE, _LOST_SHARE_IF_SUCCESS_DECIDES = 0.75, 0.25


def find_hints(evidence: Evidence, options: Mapping[str, RewardOption]) -> list[Note]:
    """The likeliest cause comes first."""
    measured, table, cells = evidence.measured, evidence.table, evidence.cells
    groups = {name: each for name, each in measured.all_groups.items() if cells[name].groups}
    if table.frozen is None or not groups:
        return []
    rates = {n: c.success_rate for n, c in cells.items() if c.success_rate is not None}
    best = max(rates, key=rates.__getitem__, default=next(iter(groups)))
    is_flat = not any(map(_often_varies, evidence.option.measure.groups.values()))
    is_rare = rates[best] < RARELY_SUCCEEDS_BELOW if rates else is_flat
    hints = list(_same_weights(table, table.frozen))
    at_limits = list(_actions_at_limits(groups)) if is_rare else []
    hints += at_limits or _same_actions(measured)  # actions on a limit are alike for that reason
    if is_rare and not at_limits:
        hints += why_low.about_actions(measured, best)
    if is_rare or rates.get(best, 1) < _MOSTLY:
        hints += why_low.about_endings(measured, best, is_rare)
    hints += _goal_against_success(measured, best)
    hints += _goal_lost(measured, groups)
    hints += _only_the_sampler_succeeds(measured, table.frozen)
    if is_rare and is_flat:
        hints += _another_measure(evidence, options)
    else:
        hints += _better_reward(evidence, options)
    return hints


def _often_varies(groups: Groups) -> bool:
    return bool(groups) and bool((groups.stds > 0).mean() >= MIXED_BAR)


def _same_weights(table: Table, frozen: FrozenPlan) -> Iterator[Note]:
    again = FollowUp(verb="run", settings={"out": f"runs/{plan_hash(frozen.plan)}-again"})
    for cell, baseline, pairs in identical_policies(frozen.cells_by_policy, table.rows):
        yield hint("same-weights", baseline, cell, pairs=pairs, follow_up=again)


def _same_actions(measured: Measurements) -> Iterator[Note]:
    """A usual evaluation that acts alike from every start does not use what it sees."""
    for name in measured.anchors:
        rows = measured.all_rows_by_cell[name].filter(pl.col("failure").is_null())
        starts = rows["start_digest"].n_unique()
        # In one call, a sound policy may well choose the same tokens from every start.
        has_several_calls = (rows["replans"] > 1).all()
        if starts >= _FEWEST_STARTS and rows["action_digest"].n_unique() == 1 and has_several_calls:
            yield hint("same-actions", name, starts=starts, follow_up=FollowUp(verb="verify"))


def _actions_at_limits(groups: Mapping[str, Groups]) -> Iterator[Note]:
    shares = [each.rows.select(pl.mean("at_limit_fraction")).item() for each in groups.values()]
    share = min(each or 0 for each in shares)
    if share > _MOSTLY:
        yield hint("actions-at-limits", *groups, share=share, follow_up=FollowUp(verb="verify"))


def _goal_against_success(measured: Measurements, cell: str) -> Iterator[Note]:
    """More of a goal counts as better, which is wrong for a distance or a cost."""
    groups = measured.goal.groups[cell].where(pl.col("is_solved").is_not_null())
    if measured.table.goal is not None and groups:
        solved = groups.rows["is_solved"].cast(pl.Float64).to_numpy()
        if association(groups.rewards, solved, groups.index).p_down < _SURE:
            yield hint("goal-against-success", cell, goal=measured.goal.name, follow_up=None)


def _goal_lost(measured: Measurements, groups: Mapping[str, Groups]) -> Iterator[Note]:
    reward = measured.table.reward
    if reward == SUCCESS_AT_END or measured.goal.name == SUCCESS:
        return
    rates = {name: measured.cells[name].success_rate or 0 for name in groups}
    for name in sorted(groups, key=lambda each: -rates[each]):
        at_end = groups[name].rows.filter("success")[SUCCESS_AT_END].drop_nulls()
        reached, kept = len(at_end), int(at_end.sum())
        success_decides = reward == "success" or rates[name] > CEILING_ABOVE
        share = _LOST_SHARE_IF_SUCCESS_DECIDES if success_decides else _LOST_SHARE
        if reached - kept >= max(_FEWEST_LOST_GOALS, share * reached):
            follow_up = FollowUp(verb="read", settings={"reward": SUCCESS_AT_END})
            yield hint("goal-lost", name, reached=reached, kept=kept, follow_up=follow_up)
            return


def _only_the_sampler_succeeds(measured: Measurements, frozen: FrozenPlan) -> Iterator[Note]:
    for name, cell in sorted(measured.cells.items(), key=lambda each: -(each[1].success_rate or 0)):
        anchor = measured.anchors.get(cell.anchor or "")
        if not (anchor and anchor.success_ci95 and cell.success_ci95 and cell.success_rate):
            continue
        is_far_lower = (anchor.success_rate or 0) <= cell.success_rate / 4
        if is_far_lower and anchor.success_ci95[1] < cell.success_ci95[0]:
            yield hint(
                "only-sampler-succeeds",
                name,
                str(cell.anchor),
                rate=cell.success_rate,
                anchor_rate=cell.anchor_success_rate or 0,
                follow_up=_does_it_carry_over(measured.table, frozen, name),
            )
            return


def _does_it_carry_over(table: Table, frozen: FrozenPlan, name: str) -> FollowUp:
    """A pilot measures the usual evaluation too. Or less noise shows where success ends."""
    if frozen.has_starts_to_train_on and with_gradient(table.collection.reads_of(name)):
        return FollowUp(verb="train", settings={"cell": name})
    family = next(cell.family for cell in frozen.cells if cell.name == name)
    if family in SAMPLER_KEYS and not frozen.plan.cells:
        key = SAMPLER_KEYS[family][0]
        levels = frozen.plan.model_dump()[key]
        if levels:
            return FollowUp(verb="run", settings={key: [min(levels) / 2, *levels]})
    return FollowUp(verb="verify")


def _another_measure(evidence: Evidence, options: Mapping[str, RewardOption]) -> Iterator[Note]:
    """The return if it can be learned, or else the measure that shows the clearest signal."""
    ranked = []
    for name, option in options.items():
        for cell, groups in option.measure.groups.items():
            reads = option.reads_of(cell)
            if _often_varies(groups) and reads.with_goal != "against":
                rank = reads.finding == "learnable", name == "return", reads.z or 0
                ranked.append((rank, name, cell))
    if ranked:
        (is_learnable, _, z), name, cell = max(ranked)
        follow_up = FollowUp(verb="read", settings={"reward": name})
        z_shown = z if is_learnable else None
        yield hint("another-measure", cell, measure=name, z=z_shown, follow_up=follow_up)


def _better_reward(evidence: Evidence, options: Mapping[str, RewardOption]) -> Iterator[Note]:
    """The goal itself is the better reward, wherever it has a signal."""
    goal = evidence.measured.goal.name
    if evidence.is_on_the_goal:
        return
    reads = {cell: options[goal].reads_of(cell) for cell in options[goal].learnability}
    cells = [cell for cell, each in reads.items() if each.finding == "learnable"]
    if cells:
        follow_up = FollowUp(verb="read", settings={"reward": goal})
        yield hint("better-reward", *cells, goal=goal, follow_up=follow_up)
