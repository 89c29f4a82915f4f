"""Measure a table: all that its rows show before any test, forecast or advice."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import polars as pl

from grpo_probe.notes import Note
from grpo_probe.probe.analysis.measure import warnings
from grpo_probe.probe.analysis.measure.ceilings import with_ceiling
from grpo_probe.probe.analysis.measure.cell_reads import over_every_seed, read_anchor, read_cell
from grpo_probe.probe.analysis.measure.endings import action_table, ending_table, with_endings
from grpo_probe.probe.analysis.measure.extremes import find_extremes
from grpo_probe.probe.analysis.measure.goal import (
    RATES,
    SUCCESS,
    SUCCESS_AT_END,
    USUAL_EFFECT_OF_A_RATE,
    Measure,
    name_of_goal,
    scored_by,
    two_values_of,
)
from grpo_probe.probe.analysis.measure.groups import Groups, groups_of
from grpo_probe.probe.analysis.measure.guards import check_guards
from grpo_probe.probe.analysis.measure.rows import prepare, split_by_cell
from grpo_probe.probe.analysis.registered import (
    Departures,
    candidates_of,
    costs_too_much,
    criteria_for,
)
from grpo_probe.probe.analysis.results import (
    ActionRange,
    AnchorReads,
    CellReads,
    Ending,
    Thresholds,
)
from grpo_probe.probe.checks import Check
from grpo_probe.probe.table import Table
from grpo_probe.sim.diagnostics import Diagnostics


@dataclass(frozen=True)
class Measurements:
    """The registered verdict goes by the plan's own seeds. All else has every seed that ran."""

    table: Table  # with its rows prepared
    thresholds: Thresholds
    diagnostics: Diagnostics
    cells: dict[str, CellReads]  # the complete cells that sample
    planned_cells: dict[str, CellReads]  # the same, with every figure from the plan's own seeds
    reward: Measure
    goal: Measure
    is_goal_the_reward: bool = True  # in every episode, whatever their names
    anchors: dict[str, AnchorReads] = field(default_factory=dict)
    groups: dict[str, Groups] = field(default_factory=dict)  # at the plan's own seeds
    all_groups: dict[str, Groups] = field(default_factory=dict)
    all_rows: pl.DataFrame = field(default_factory=pl.DataFrame)
    gap: float | None = None  # between the reward's values, if it has only two
    departures: Departures = field(default_factory=dict)
    not_run: list[str] = field(default_factory=list)  # the cells that are due but not complete
    guards: list[Check] = field(default_factory=list)
    failed_checks: list[Check] = field(default_factory=list)  # at the plan's own seeds
    all_failed_checks: list[Check] = field(default_factory=list)
    doubts: list[Note] = field(default_factory=list)  # the warnings that could undo the advice
    warnings: list[Note] = field(default_factory=list)

    @property
    def unit(self) -> str:
        return self.reward.unit

    @cached_property
    def all_rows_by_cell(self) -> dict[str, pl.DataFrame]:
        return split_by_cell(self.all_rows) if self.all_rows.height else {}

    @cached_property
    def ended_rows(self) -> dict[str, pl.DataFrame]:
        """By cell, the rows with their endings. A cell that lacks any has none, to avoid a bias."""
        if self.table.endings is None or not self.all_rows.height:
            return {}
        ended = split_by_cell(with_endings(self.all_rows, self.table.endings()))
        return {n: rows for n, rows in ended.items() if len(rows) == len(self.all_rows_by_cell[n])}

    @cached_property
    def endings(self) -> dict[str, dict[str, Ending]]:
        return {name: ending_table(rows) for name, rows in self.ended_rows.items()}

    @cached_property
    def action_ranges(self) -> dict[str, list[ActionRange]]:
        limits = self.table.frozen.action_range if self.table.frozen else []
        return {name: action_table(rows, limits) for name, rows in self.ended_rows.items()}

    def measure_of(self, name: str) -> Measure:
        """Another field of the rows, as a reward."""
        return _measure_of(name, self.all_rows, self.table, self.reward)

    def first_group_of(self, cell: str) -> dict[str, Any]:
        """The flags of `replay` for it."""
        seed, task = self.groups[cell].every_row.select("seed", "task").row(0)
        return {"cell": cell, "seed": seed} | ({} if task is None else {"task": task})


def measure(table: Table, effect: float | None, knock_away: float | None) -> Measurements:
    """`effect` and `knock_away` replace the plan's."""
    unit = table.diagnostics.unit_of(table.reward)
    known_effect = criteria_for(table, effect, None, None).thresholds.effect
    guards = all_guards = check_guards(table)
    planned = every = prepare(table.rows, table.reward, unit, known_effect)
    every_row = table.rows
    if table.added_rows is not None:
        every_row = pl.concat([table.rows.select(table.added_rows.columns), table.added_rows])
        all_guards = check_guards(replace(table, rows=every_row))
        every = prepare(every_row, table.reward, unit, known_effect)
    plan = table.frozen.plan if table.frozen else None
    goal_name = name_of_goal(table.goal, table.reward, every_row, plan, table.diagnostics)
    table = replace(table, rows=planned.rows)
    thresholds, knock_away, departures = criteria_for(table, effect, knock_away, planned.gap)
    diagnostics = table.diagnostics.with_knock_away(knock_away)

    rows = every.rows.with_columns(is_solved=_is_solved(goal_name))
    rows, about_the_ceiling = with_ceiling(rows, table.reward, _best_reward(table.reward, table))
    by_cell, all_by_cell = split_by_cell(planned.rows), split_by_cell(rows)
    complete = [cell for cell in table.cells if cell.is_complete]
    sampled = [cell for cell in complete if cell.is_stochastic]
    groups = {cell.name: groups_of(cell, by_cell) for cell in sampled}
    all_groups = {cell.name: groups_of(cell, all_by_cell) for cell in sampled}
    repeats = {cell.repeats_of: groups_of(cell, by_cell) for cell in complete if cell.repeats_of}
    cells = {
        cell.name: read_cell(
            cell, groups[cell.name], repeats.get(cell.name), thresholds, diagnostics, planned.gap
        )
        for cell in sampled
    }
    extremes = find_extremes(rows, thresholds.effect)
    ends = two_values_of(table.reward, rows["reward"], planned.gap is not None)
    reward = Measure(table.reward, unit, thresholds.effect, ends, all_groups, extremes)
    goal, is_the_reward = _goal(goal_name, rows, table, reward, effect)
    anchors = [cell.name for cell in complete if not cell.is_stochastic and not cell.repeats_of]
    failed = _failed([*table.oracles, *guards])
    return Measurements(
        table=table,
        thresholds=thresholds,
        diagnostics=diagnostics,
        cells={name: over_every_seed(cell, all_groups[name]) for name, cell in cells.items()},
        planned_cells=cells,
        reward=reward,
        goal=goal,
        is_goal_the_reward=is_the_reward,
        anchors={name: read_anchor(all_by_cell[name]) for name in anchors},
        groups=groups,
        all_groups=all_groups,
        all_rows=rows,
        gap=planned.gap,
        departures=departures,
        not_run=_due_but_not_run(table, cells, thresholds, departures),
        guards=guards,
        failed_checks=failed,
        all_failed_checks=failed or _failed(all_guards),
        doubts=[*warnings.doubts(table, rows, extremes), *about_the_ceiling],
        warnings=[*warnings.about_table(table), *every.warnings, *warnings.about_groups(groups)],
    )


def _best_reward(name: str, table: Table) -> float | str | None:
    """The user's own is of the table's reward. A rate cannot be given a higher one."""
    if name == table.reward and table.best_reward is not None:
        return min(table.best_reward, 1.0) if name in RATES else table.best_reward
    return table.diagnostics.best_rewards.get(name)


def _is_solved(goal: str) -> pl.Expr:
    return pl.coalesce(SUCCESS_AT_END, SUCCESS) if goal == SUCCESS_AT_END else pl.col(SUCCESS)


def _goal(
    name: str, rows: pl.DataFrame, table: Table, reward: Measure, effect: float | None
) -> tuple[Measure, bool]:
    """The goal, and whether it is the reward in every episode."""
    if name == reward.name or rows.is_empty():
        return reward, True
    if scored_by(rows, name, table)["reward"].equals(rows["reward"]):
        ends = two_values_of(name, rows["reward"], reward.ends is not None)
        return replace(reward, name=name, ends=ends), True
    goal = _measure_of(name, rows, table, reward)
    has_effect = effect is not None or "effect" in table.named
    if table.goal is not None and has_effect and "reward" not in table.named:
        return replace(goal, effect=reward.effect), False
    return goal, False


def _measure_of(name: str, rows: pl.DataFrame, table: Table, reward: Measure) -> Measure:
    rows, unit = scored_by(rows, name, table), table.diagnostics.unit_of(name)
    ends = two_values_of(name, rows["reward"], is_two_valued=False)
    effect = USUAL_EFFECT_OF_A_RATE if ends else None
    if unit and unit == reward.unit:
        effect = reward.effect
    by_cell = split_by_cell(with_ceiling(rows, name, _best_reward(name, table))[0])
    groups = {c.name: groups_of(c, by_cell) for c in table.cells if c.name in reward.groups}
    return Measure(name, unit, effect, ends, groups, find_extremes(rows, effect))


def _failed(checks: list[Check]) -> list[Check]:
    return [check for check in checks if check.status == "failed"]


def _due_but_not_run(
    table: Table, cells: dict[str, CellReads], thresholds: Thresholds, departures: Departures
) -> list[str]:
    """A hedge is due only if its cell costs too much by the plan's own criteria."""
    costly = []
    if not departures:
        costly = [cell.name for cell in candidates_of(cells) if costs_too_much(cell, thresholds)]
    incomplete = [cell for cell in table.cells if not cell.is_complete]
    return [cell.name for cell in incomplete if cell.hedge_for is None or cell.hedge_for in costly]
