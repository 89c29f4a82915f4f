"""From a table of rows to its reads and verdict."""

from dataclasses import dataclass

import polars as pl

from grpo_probe.errors import first_few
from grpo_probe.probe.reading.cell_reads import read_cell
from grpo_probe.probe.reading.decision import Standing, costs_too_much
from grpo_probe.probe.reading.groups import Groups, groups_of, with_starts
from grpo_probe.probe.reading.results import AnchorReads, CellReads, Reads, Thresholds
from grpo_probe.probe.reading.table import Table
from grpo_probe.probe.reading.validity import check_guards
from grpo_probe.probe.reading.verdict import verdict


@dataclass(frozen=True)
class Reading:
    """The reads, with the rows and groups behind them for the charts."""

    reads: Reads
    table: Table
    groups: dict[str, Groups]


def read_table(table: Table, effect: float | None = None) -> Reading:
    """Read every complete cell. `effect` replaces the plan's, with the thresholds that follow."""
    warnings = list(table.warnings)
    rows = with_starts(table.rows, warnings)
    warnings += _missing_rewards(rows)
    rows = rows.with_columns(reward=pl.when(pl.col("reward").is_finite()).then("reward"))
    values = rows["reward"].drop_nulls().unique().sort()
    # A distance is continuous, even if a tiny run happens to show only two values of it.
    gap = values[1] - values[0] if len(values) == 2 and not table.reward.endswith("_cm") else None
    if gap is not None:
        rows = rows.with_columns(success=pl.col("reward") == values[1])
    thresholds = _thresholds(table, effect, gap)

    by_cell = {str(name): part for (name,), part in rows.partition_by("cell", as_dict=True).items()}
    complete = [cell for cell in table.cells if cell.is_complete]
    groups = {cell.name: groups_of(cell, by_cell) for cell in complete if cell.is_stochastic}
    repeats = {cell.repeats_of: groups_of(cell, by_cell) for cell in complete if cell.repeats_of}
    cells = {
        cell.name: read_cell(cell, groups[cell.name], thresholds, repeats.get(cell.name))
        for cell in complete
        if cell.is_stochastic
    }
    warnings += [
        f"{name}: {cell.groups_left_out} of {cell.groups + cell.groups_left_out} groups had under "
        "two finite rewards, and were left out."
        for name, cell in cells.items()
        if cell.groups_left_out
    ]
    not_run = [
        cell.name
        for cell in table.cells
        if not cell.is_complete
        and (not cell.hedge_for or _needs_hedge(cell.hedge_for, cells, thresholds))
    ]
    guards = check_guards(table)
    faults = [check.detail for check in (*table.oracles, *guards) if check.status == "failed"]
    reads = Reads(
        reward=table.reward,
        thresholds=thresholds,
        cells=cells,
        anchors={
            cell.name: _read_anchor(by_cell[cell.name])
            for cell in complete
            if not cell.is_stochastic and not cell.repeats_of
        },
        not_run=not_run,
        paired_only=table.is_paired_only,
        guards=guards,
        oracles=table.oracles,
        warnings=warnings,
        verdict=verdict(cells, thresholds, reward=table.reward, faults=faults, not_run=not_run),
    )
    return Reading(reads, table, groups)


def _thresholds(table: Table, effect: float | None, gap: float | None) -> Thresholds:
    """`gap` is the distance between the values of a two-valued reward."""
    chosen: dict[str, float | None] = {}
    if table.frozen is not None and effect in (None, table.frozen.plan.effect):
        effect = table.frozen.plan.effect
        chosen = table.frozen.plan.model_dump(
            include={"bar", "live_threshold", "cost_floor"}, exclude_none=True
        )
    if effect is None and gap is not None:
        effect = gap / 10
    shares = {"bar": 1 / 4, "live_threshold": 1 / 20, "cost_floor": -1}
    scaled = {name: None if effect is None else effect * share for name, share in shares.items()}
    return Thresholds(effect=effect, two_valued=gap is not None, **(scaled | chosen))


def _needs_hedge(name: str, cells: dict[str, CellReads], thresholds: Thresholds) -> bool:
    cell = cells.get(name)
    return bool(cell and cell.groups and costs_too_much(Standing.of(name, cell), thresholds))


def _read_anchor(rows: pl.DataFrame) -> AnchorReads:
    reward, success = rows.select(pl.col("reward", "success").mean()).row(0)
    return AnchorReads(episodes=rows.height, mean_reward=reward, success_rate=success)


def _missing_rewards(rows: pl.DataFrame) -> list[str]:
    missing = rows.filter(~pl.col("reward").is_finite().fill_null(False))
    if missing.is_empty():
        return []
    named = [
        f"{cell} seed {seed} draw {draw} ({failure or ('missing' if reward is None else reward)})"
        for cell, seed, draw, reward, failure in missing.head(5)
        .select("cell", "seed", "draw", "reward", "failure")
        .iter_rows()
    ]
    more = f" and {missing.height - len(named)} more" if missing.height > len(named) else ""
    return [f"{missing.height} non-finite rewards were left out: {first_few(named)}{more}."]
