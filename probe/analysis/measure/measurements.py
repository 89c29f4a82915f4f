"""Measure a table: all that its rows show before any test, forecast or advice."""

from dataclasses import dataclass, field, replace

import polars as pl

from grpo_probe.notes import Note
from grpo_probe.probe.analysis.measure import warnings
from grpo_probe.probe.analysis.measure.cell_reads import read_anchor, read_cell
from grpo_probe.probe.analysis.measure.extremes import Extremes, find_extremes
from grpo_probe.probe.analysis.measure.groups import Groups, groups_of
from grpo_probe.probe.analysis.measure.guards import check_guards
from grpo_probe.probe.analysis.measure.rows import prepare
from grpo_probe.probe.analysis.registered import (
    Departures,
    candidates_of,
    costs_too_much,
    criteria_for,
)
from grpo_probe.probe.analysis.results import AnchorReads, CellReads, Thresholds
from grpo_probe.probe.checks import Check
from grpo_probe.probe.table import Table
from grpo_probe.sim.diagnostics import Diagnostics


@dataclass(frozen=True)
class Measurements:
    """Only the fields whose names begin with `all_` have the seeds that --until-sure added."""

    table: Table  # with its rows prepared
    thresholds: Thresholds
    diagnostics: Diagnostics
    cells: dict[str, CellReads]  # the complete cells that sample
    anchors: dict[str, AnchorReads] = field(default_factory=dict)
    rows_by_cell: dict[str, pl.DataFrame] = field(default_factory=dict)
    groups: dict[str, Groups] = field(default_factory=dict)
    all_groups: dict[str, Groups] = field(default_factory=dict)
    gap: float | None = None  # between the reward's values, if it has only two
    departures: Departures = field(default_factory=dict)
    not_run: list[str] = field(default_factory=list)  # the cells that are due but not complete
    guards: list[Check] = field(default_factory=list)
    failed_checks: list[Check] = field(default_factory=list)
    all_failed_checks: list[Check] = field(default_factory=list)
    extremes: Extremes | None = None
    doubts: list[Note] = field(default_factory=list)  # the warnings that could undo the advice
    warnings: list[Note] = field(default_factory=list)

    @property
    def unit(self) -> str:
        return self.diagnostics.unit_of(self.table.reward)


def measure(table: Table, effect: float | None, knock_away: float | None) -> Measurements:
    """`effect` and `knock_away` replace the plan's."""
    unit = table.diagnostics.unit_of(table.reward)
    known_effect = criteria_for(table, effect, None, None).thresholds.effect
    guards = all_guards = check_guards(table)
    planned = every = prepare(table.rows, table.reward, unit, known_effect)
    if table.added_rows is not None:
        every_row = pl.concat([table.rows.select(table.added_rows.columns), table.added_rows])
        all_guards = check_guards(replace(table, rows=every_row))
        every = prepare(every_row, table.reward, unit, known_effect)
    table = replace(table, rows=planned.rows)
    thresholds, knock_away, departures = criteria_for(table, effect, knock_away, planned.gap)
    diagnostics = table.diagnostics.with_knock_away(knock_away)

    by_cell, all_by_cell = planned.by_cell(), every.by_cell()
    complete = [cell for cell in table.cells if cell.is_complete]
    sampled = [cell for cell in complete if cell.is_stochastic]
    groups = all_groups = {cell.name: groups_of(cell, by_cell) for cell in sampled}
    if every is not planned:
        all_groups = {cell.name: groups_of(cell, all_by_cell) for cell in sampled}
    repeats = {cell.repeats_of: groups_of(cell, by_cell) for cell in complete if cell.repeats_of}
    cells = {
        cell.name: read_cell(
            cell, groups[cell.name], repeats.get(cell.name), thresholds, diagnostics, planned.gap
        )
        for cell in sampled
    }
    anchors = [cell.name for cell in complete if not cell.is_stochastic and not cell.repeats_of]
    failed = _failed([*table.oracles, *guards])
    extremes = find_extremes(every.rows, thresholds.effect)
    return Measurements(
        table=table,
        thresholds=thresholds,
        diagnostics=diagnostics,
        cells=cells,
        anchors={name: read_anchor(by_cell[name]) for name in anchors},
        rows_by_cell=by_cell,
        groups=groups,
        all_groups=all_groups,
        gap=planned.gap,
        departures=departures,
        not_run=_due_but_not_run(table, cells, thresholds, departures),
        guards=guards,
        failed_checks=failed,
        all_failed_checks=failed or _failed(all_guards),
        extremes=extremes,
        doubts=list(warnings.doubts(table, every.rows, extremes)),
        warnings=[*warnings.about_table(table), *every.warnings, *warnings.about_groups(groups)],
    )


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
