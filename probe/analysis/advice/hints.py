"""What else the probe saw, where success is flat, low or fleeting. No hint changes the decision.

Each has a command that follows it up, under the figure `follow_up`.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import polars as pl

from grpo_probe.notes import Note, hint
from grpo_probe.probe.analysis.compare.policies import identical_policies
from grpo_probe.probe.analysis.measure.groups import Groups
from grpo_probe.probe.analysis.measure.measurements import Measurements
from grpo_probe.probe.analysis.registered import CEILING_ABOVE, MIXED_BAR, RARELY_SUCCEEDS_BELOW
from grpo_probe.probe.analysis.results import FollowUp
from grpo_probe.probe.analysis.signal.learnability import read_learnability, that_decide
from grpo_probe.probe.methods import with_gradient
from grpo_probe.probe.plan.frozen import FrozenPlan, plan_hash
from grpo_probe.probe.plan.settings import SAMPLER_KEYS
from grpo_probe.probe.table import KEY, Table

SUCCESS_AT_END = "success_at_end"
_MOSTLY = 0.5
_FEWEST_LOST_GOALS = 5
_LOST_SHARE, _LOST_SHARE_IF_SUCCESS_DECIDES = 0.75, 0.25
_MOST_MEASURES = 4  # each costs a learnability test


def find_hints(measured: Measurements) -> list[Note]:
    """The likeliest cause comes first."""
    table, cells = measured.table, measured.cells
    groups = {name: each for name, each in measured.all_groups.items() if cells[name].groups}
    if table.frozen is None or not groups:
        return []
    rates = [cell.success_rate for cell in cells.values() if cell.success_rate is not None]
    is_flat = not any(map(_often_varies, groups.values()))
    is_low = max(rates) < RARELY_SUCCEEDS_BELOW if rates else is_flat
    hints = list(_same_weights(table, table.frozen))
    if is_low:
        hints += _actions_at_limits(groups)
    hints += _goal_lost(measured, groups)
    hints += _only_the_sampler_succeeds(measured, table.frozen)
    if is_low and is_flat:
        hints += _another_measure(table, groups)
    return hints


def _often_varies(groups: Groups) -> bool:
    return bool(groups) and bool((groups.stds > 0).mean() >= MIXED_BAR)


def _same_weights(table: Table, frozen: FrozenPlan) -> Iterator[Note]:
    again = FollowUp(verb="run", settings={"out": f"runs/{plan_hash(frozen.plan)}-again"})
    for cell, baseline, pairs in identical_policies(frozen.cells_by_policy, table.rows):
        yield hint("same-weights", baseline, cell, pairs=pairs, follow_up=again)


def _actions_at_limits(groups: Mapping[str, Groups]) -> Iterator[Note]:
    shares = [each.rows.select(pl.mean("at_limit_fraction")).item() for each in groups.values()]
    share = min(each or 0 for each in shares)
    if share > _MOSTLY:
        yield hint("actions-at-limits", *groups, share=share, follow_up=FollowUp(verb="verify"))


def _goal_lost(measured: Measurements, groups: Mapping[str, Groups]) -> Iterator[Note]:
    reward = measured.table.reward
    if reward == SUCCESS_AT_END:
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


class _VaryingMeasure(NamedTuple):
    """The fields are in the order by which measures are ranked."""

    is_learnable: bool
    is_the_return: bool
    z: float
    name: str
    cell: str


def _another_measure(table: Table, groups: Mapping[str, Groups]) -> Iterator[Note]:
    """The return if it can be learned, or else the measure that shows the clearest signal."""
    if table.measures is None:
        return
    measures = table.measures()
    names = sorted(set(measures.columns) - {*KEY, table.reward}, key=lambda n: (n != "return", n))
    found: list[_VaryingMeasure] = []
    for name in names:
        by_cell = {cell: _rewarded_by(measures, name, each) for cell, each in groups.items()}
        varying = {cell: each for cell, each in by_cell.items() if _often_varies(each)}
        if varying:
            found.append(_read_measure(table, name, varying))
        if len(found) == _MOST_MEASURES:
            break
    if found:
        best = max(found, key=lambda each: each[:3])
        follow_up = FollowUp(verb="read", settings={"reward": best.name})
        z = best.z if best.is_learnable else None
        yield hint("another-measure", best.cell, measure=best.name, z=z, follow_up=follow_up)


def _rewarded_by(measures: pl.DataFrame, name: str, groups: Groups) -> Groups:
    rewards = measures.select(*KEY, reward=pl.when(pl.col(name).is_finite()).then(name))
    rows = groups.rows.drop("reward")
    return Groups.of(rows.join(rewards, list(KEY), "left", nulls_equal=True, maintain_order="left"))


def _read_measure(table: Table, name: str, groups: Mapping[str, Groups]) -> _VaryingMeasure:
    """The measure in the cell where its learnability read is the strongest."""
    learnability = that_decide(table, read_learnability(table, groups))
    reads = [(cell, read) for cell, each in learnability.items() for read in each.values()]
    if not reads:
        return _VaryingMeasure(False, name == "return", 0, name, next(iter(groups)))
    cell, read = min(reads, key=lambda each: each[1].p)
    return _VaryingMeasure(read.finding == "learnable", name == "return", read.z, name, cell)
