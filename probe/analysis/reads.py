"""From a table of rows to its reads and verdict."""

from dataclasses import dataclass, replace

import polars as pl

from grpo_probe.errors import InputError
from grpo_probe.probe.analysis.cautions import cautions
from grpo_probe.probe.analysis.cell_reads import read_cell
from grpo_probe.probe.analysis.decision import Standing, costs_too_much
from grpo_probe.probe.analysis.groups import Groups, groups_of, with_starts
from grpo_probe.probe.analysis.guards import check_guards
from grpo_probe.probe.analysis.oddities import about_groups, about_rewards
from grpo_probe.probe.analysis.results import AnchorReads, CellReads, Reads, Thresholds
from grpo_probe.probe.analysis.stability import Contest, stability
from grpo_probe.probe.analysis.terms import terms_of
from grpo_probe.probe.analysis.verdict import unit_of, verdict
from grpo_probe.probe.table import Table

_LARGEST_REWARD = 1e100  # its square must stay finite


@dataclass(frozen=True)
class Reading:
    """The reads, with the rows and groups behind them for the charts."""

    reads: Reads
    table: Table
    groups: dict[str, Groups]


def read_table(
    table: Table, effect: float | None = None, knock_away: float | None = None
) -> Reading:
    """Read every complete cell. `effect` and `knock_away` replace the plan's."""
    warnings = list(table.warnings)
    guards = check_guards(table)
    rows = with_starts(table.rows, warnings)
    table = replace(table, rows=rows)  # so that the unsorted rows can be freed
    warnings += about_rewards(rows)
    rows = rows.with_columns(reward=pl.when(pl.col("reward").is_finite()).then("reward"))
    if rows.select((pl.col("reward").abs() > _LARGEST_REWARD).any()).item():
        raise InputError(f"{table.reward}: values pass {_LARGEST_REWARD:g}; rescale or blank them.")
    values = rows["reward"].drop_nulls().unique().sort()
    # A distance is continuous, even if a tiny run happens to show only two values of it.
    gap = values[1] - values[0] if len(values) == 2 and not unit_of(table.reward) else None
    if gap is not None:
        is_higher = pl.col("reward") == values[1]
        if clashes := rows.select((pl.col("success") != is_higher).sum()).item():
            warnings.append(
                f"The reward has two values, so the higher counts as success, though the success "
                f"column says otherwise in {clashes} rows."
            )
        rows = rows.with_columns(success=is_higher)
    terms = terms_of(table, effect, knock_away, gap)
    rows, thresholds = rows.with_columns(knocked_away=terms.knocked_away), terms.thresholds

    by_cell = _split_by_cell(rows)
    complete = [cell for cell in table.cells if cell.is_complete]
    groups = {cell.name: groups_of(cell, by_cell) for cell in complete if cell.is_stochastic}
    repeats = {cell.repeats_of: groups_of(cell, by_cell) for cell in complete if cell.repeats_of}
    cells = {
        cell.name: read_cell(cell, groups[cell.name], thresholds, repeats.get(cell.name))
        for cell in complete
        if cell.is_stochastic
    }
    warnings += [f"{name}: {text}" for name, each in groups.items() for text in about_groups(each)]
    not_run = [
        cell.name
        for cell in table.cells
        if not cell.is_complete
        and (
            not cell.hedge_for
            or (not terms.departures and _needs_hedge(cell.hedge_for, cells, thresholds))
        )
    ]
    faults = [check.detail for check in (*table.oracles, *guards) if check.status == "failed"]
    decided = verdict(cells, thresholds, reward=table.reward, faults=faults, not_run=not_run)
    standings = {name: Standing.of(name, cell) for name, cell in cells.items() if cell.groups}
    contest = Contest(standings, groups, thresholds, is_partial=bool(not_run))
    is_judged = standings and not faults and thresholds.bar is not None
    stable = stability(contest) if is_judged else None
    facts = {cell.name: cell for cell in table.cells}
    label = [f"This reading is exploratory: {'; '.join(terms.departures)}."]
    amendments = table.frozen.amendments if table.frozen else []
    decided = decided.model_copy(
        update={
            "reasons": decided.reasons
            + (label if terms.departures else [])
            + list(map(str, amendments)),
            "cautions": cautions(decided, cells, contest, stable, unit_of(table.reward)),
            "stability": stable,
            "settings": {
                name: decoder.settings() | {"group_size": groups[name].draws}
                for name in decided.order
                if (decoder := facts[name].decoder)
            },
        }
    )
    reads = Reads(
        reward=table.reward,
        exploratory=bool(terms.departures),
        departures=terms.departures,
        thresholds=thresholds,
        cells=cells,
        anchors={
            cell.name: _read_anchor(by_cell[cell.name])
            for cell in complete
            if not cell.is_stochastic and not cell.repeats_of
        },
        not_run=not_run,
        lost=table.lost,
        amendments=amendments,
        paired_only=table.is_paired_only,
        guards=guards,
        oracles=table.oracles,
        warnings=warnings,
        verdict=decided,
    )
    return Reading(reads, table, groups)


def _split_by_cell(rows: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Slices of the sorted rows, which share their memory."""
    parts, first = {}, 0
    for name, count in rows.group_by("cell", maintain_order=True).len().iter_rows():
        parts[name], first = rows.slice(first, count), first + count
    return parts


def _needs_hedge(name: str, cells: dict[str, CellReads], thresholds: Thresholds) -> bool:
    cell = cells.get(name)
    return bool(cell and cell.groups and costs_too_much(Standing.of(name, cell), thresholds))


def _read_anchor(rows: pl.DataFrame) -> AnchorReads:
    reward, success = rows.select(pl.col("reward", "success").mean()).row(0)
    return AnchorReads(episodes=rows.height, mean_reward=reward, success_rate=success)
