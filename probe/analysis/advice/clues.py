"""What else the probe saw, where success is flat, low or fleeting. No clue changes the decision."""

from collections.abc import Iterator, Mapping

import polars as pl

from grpo_probe.probe.analysis.compare.policies import identical_policies
from grpo_probe.probe.analysis.measure.groups import Groups
from grpo_probe.probe.analysis.registered import CEILING_ABOVE, MIXED_BAR, RARELY_SUCCEEDS_BELOW
from grpo_probe.probe.analysis.results import (
    AnchorReads,
    CellReads,
    Clue,
    ClueCode,
    FollowUp,
    Learnability,
    Reason,
)
from grpo_probe.probe.analysis.signal import findings
from grpo_probe.probe.analysis.signal.learnability import read_learnability
from grpo_probe.probe.methods import with_gradient
from grpo_probe.probe.plan.frozen import FrozenPlan, plan_hash
from grpo_probe.probe.plan.settings import SAMPLER_KEYS
from grpo_probe.probe.table import KEY, Table

SUCCESS_AT_END = "success_at_end"
_MOSTLY = 0.5
_FEWEST_LOST_GOALS = 5
_LOST_SHARE = {True: 0.25, False: 0.75}  # by whether the advice turns on the success rate
_MOST_MEASURES = 4  # each costs a learnability test


def find_clues(
    table: Table,
    cells: Mapping[str, CellReads],
    anchors: Mapping[str, AnchorReads],
    groups: Mapping[str, Groups],
) -> list[Reason]:
    """The likeliest cause comes first. `groups` have the seeds that `--until-sure` added."""
    read = {name: groups[name] for name, cell in cells.items() if cell.groups}
    if table.frozen is None or not read:
        return []
    rates = [rate for name in read if (rate := cells[name].success_rate) is not None]
    is_flat = all((each.stds > 0).mean() < MIXED_BAR for each in read.values())
    is_low = max(rates) < RARELY_SUCCEEDS_BELOW if rates else is_flat
    return [
        *_same_weights(table, table.frozen),
        *(_actions_at_limits(read) if is_low else ()),
        *_goal_lost(table, cells, read),
        *_only_the_sampler_succeeds(table, table.frozen, cells, anchors),
        *(_another_measure(table, read) if is_low and is_flat else ()),
    ]


def _reason(code: ClueCode, cells: list[str], clue: Clue) -> Reason:
    return Reason(code=code, cells=cells, clue=clue)


def _same_weights(table: Table, frozen: FrozenPlan) -> Iterator[Reason]:
    again = FollowUp(verb="run", settings={"out": f"runs/{plan_hash(frozen.plan)}-again"})
    for cell, baseline, pairs in identical_policies(frozen.cells_by_policy, table.rows):
        yield _reason("same-weights", [baseline, cell], Clue(of=pairs, follow_up=again))


def _actions_at_limits(groups: Mapping[str, Groups]) -> Iterator[Reason]:
    shares = {n: g.rows.select(pl.mean("at_limit_fraction")).item() for n, g in groups.items()}
    name = min(shares, key=lambda each: shares[each] or 0)
    if (shares[name] or 0) > _MOSTLY:
        clue = Clue(share=shares[name], follow_up=FollowUp(verb="verify"))
        yield _reason("actions-at-limits", list(groups), clue)


def _goal_lost(
    table: Table, cells: Mapping[str, CellReads], groups: Mapping[str, Groups]
) -> Iterator[Reason]:
    if table.reward == SUCCESS_AT_END:
        return
    for name in sorted(groups, key=lambda each: -(cells[each].success_rate or 0)):
        rows, rate = groups[name].rows, cells[name].success_rate or 0
        at_end = rows.filter("success")[SUCCESS_AT_END].drop_nulls()
        lost, decides = int((~at_end).sum()), table.reward == "success" or rate > CEILING_ABOVE
        if lost >= max(_FEWEST_LOST_GOALS, _LOST_SHARE[decides] * len(at_end)):
            follow_up = FollowUp(verb="read", settings={"reward": SUCCESS_AT_END})
            clue = Clue(count=len(at_end) - lost, of=len(at_end), follow_up=follow_up)
            yield _reason("goal-lost", [name], clue)
            return


def _only_the_sampler_succeeds(
    table: Table,
    frozen: FrozenPlan,
    cells: Mapping[str, CellReads],
    anchors: Mapping[str, AnchorReads],
) -> Iterator[Reason]:
    for name, cell in sorted(cells.items(), key=lambda each: -(each[1].success_rate or 0)):
        anchor = anchors.get(cell.anchor or "")
        if not (anchor and anchor.success_ci95 and cell.success_ci95 and cell.success_rate):
            continue
        is_far_lower = (anchor.success_rate or 0) <= cell.success_rate / 4
        if is_far_lower and anchor.success_ci95[1] < cell.success_ci95[0]:
            clue = Clue(follow_up=_does_it_carry_over(table, frozen, name))
            yield _reason("only-sampler-succeeds", [name, str(cell.anchor)], clue)
            return


def _does_it_carry_over(table: Table, frozen: FrozenPlan, name: str) -> FollowUp:
    """A pilot measures the usual evaluation too. Else less noise shows where success ends."""
    if frozen.has_starts_to_train_on and with_gradient(table.collection.reads_of(name)):
        return FollowUp(verb="train", settings={"cell": name})
    cell = next(each for each in frozen.cells if each.name == name)
    for key in SAMPLER_KEYS.get(cell.family, ())[:1]:
        if (levels := frozen.plan.model_dump()[key]) and not frozen.plan.cells:
            return FollowUp(verb="run", settings={key: [min(levels) / 2, *levels]})
    return FollowUp(verb="verify")


def _another_measure(table: Table, groups: Mapping[str, Groups]) -> Iterator[Reason]:
    """The return if it can be learned, or else the measure that shows the clearest signal."""
    if table.measures is None:
        return
    measures = table.measures()
    names = sorted(set(measures.columns) - {*KEY, table.reward}, key=lambda n: (n != "return", n))
    found: list[tuple[str, str, Learnability | None]] = []
    for measure in names:
        by_cell = {name: _under(measures, measure, each) for name, each in groups.items()}
        by_cell = {n: g for n, g in by_cell.items() if g and (g.stds > 0).mean() >= MIXED_BAR}
        if by_cell and len(found) < _MOST_MEASURES:
            found.append((measure, *_strongest(table, by_cell)))

    def rank(each: tuple[str, str, Learnability | None]) -> tuple[bool, bool, float]:
        measure, _, read = each
        return (
            bool(read and read.finding == "learnable"),
            measure == "return",
            read.z if read else 0,
        )

    if found:
        measure, cell, read = best = max(found, key=rank)
        follow_up = FollowUp(verb="read", settings={"reward": measure})
        clue = Clue(
            measure=measure, z=read.z if read and rank(best)[0] else None, follow_up=follow_up
        )
        yield _reason("another-measure", [cell], clue)


def _under(measures: pl.DataFrame, measure: str, groups: Groups) -> Groups:
    rewards = measures.select(*KEY, reward=pl.when(pl.col(measure).is_finite()).then(measure))
    rows = groups.rows.drop("reward")
    return Groups.of(rows.join(rewards, list(KEY), "left", nulls_equal=True, maintain_order="left"))


def _strongest(table: Table, groups: Mapping[str, Groups]) -> tuple[str, Learnability | None]:
    reads = [
        (cell, read)
        for cell, of_cell in read_learnability(table, groups).items()
        for read in findings.deciding(of_cell).values()
    ]
    return min(reads, key=lambda each: each[1].p) if reads else (next(iter(groups)), None)
