"""What may make the figures wrong, or mean something other than they seem to."""

from collections.abc import Iterator, Mapping

import polars as pl

from grpo_probe.notes import Note, warning
from grpo_probe.probe.analysis.measure.extremes import Extremes
from grpo_probe.probe.analysis.measure.groups import Groups
from grpo_probe.probe.table import Table

_MOST_NAMED = 3


def doubts(table: Table, rows: pl.DataFrame, extremes: Extremes | None) -> Iterator[Note]:
    """The warnings that could undo the advice, and so go before its reasons."""
    yield from table.assumptions
    solved = rows.filter("solved_at_reset")["start"].unique().sort().to_list()
    if solved:
        yield warning("some-solved-at-reset", solved=solved, starts=rows["start"].n_unique())
    if extremes:
        first = extremes.rows.head(_MOST_NAMED).select("cell", "start", "draw", value="reward")
        count = extremes.rows.height
        yield warning("extreme-rewards", count=count, usual=extremes.usual, first=first.to_dicts())


def about_table(table: Table) -> Iterator[Note]:
    """The warnings from loading the rows, and those about how a run made them."""
    yield from table.warnings
    if table.frozen is None:
        return
    if table.frozen.diagnostics is not None and not table.rows.is_empty():
        # A misspelt column would otherwise turn its event or guard off in silence.
        absent = [name for name in table.diagnostics.columns if not table.rows[name].count()]
        if absent:
            yield warning("diagnostics-absent", columns=absent)
    unkeyed = [cell.name for cell in table.frozen.cells if cell.owns_noise]
    if unkeyed:
        yield warning("owns-noise", *unkeyed, is_env_noisy=table.is_paired_only)


def about_groups(by_cell: Mapping[str, Groups]) -> Iterator[Note]:
    for cell, groups in by_cell.items():
        if groups.left_out:
            in_all = len(groups) + groups.left_out
            yield warning("groups-left-out", cell, count=groups.left_out, groups=in_all)
        if 2 * groups.rows["saturated"].sum() > groups.rows.height:
            yield warning("saturated", cell)
        if groups.anchors is not None and len(groups.costs) < len(groups):
            yield warning("some-anchors-missing", cell, count=len(groups.costs), groups=len(groups))
