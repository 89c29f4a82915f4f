"""Load a run folder for reading."""

from pathlib import Path

import polars as pl

from grpo_probe.errors import InputError
from grpo_probe.probe.cells import Cell
from grpo_probe.probe.checks import Verification
from grpo_probe.probe.frozen_plan import PLAN_FILE, ROWS_FILE, FrozenPlan
from grpo_probe.probe.reading.json_lines import read_json_lines
from grpo_probe.probe.reading.table import COLUMNS, CellFacts, Table

_KEY = ["cell", "seed", "draw"]


def load_rows(path: Path, warnings: list[str]) -> pl.DataFrame:
    """The rows of a rows.jsonl, which may be missing or empty."""
    blocks = read_json_lines(path, COLUMNS, warnings) if path.exists() else []
    return pl.concat([pl.DataFrame(schema=COLUMNS), *blocks])


def load_run(folder: Path) -> Table:
    frozen = FrozenPlan.load(folder)
    warnings: list[str] = []
    rows = load_rows(folder / ROWS_FILE, warnings)
    _check_against_plan(rows, frozen, folder / ROWS_FILE)
    if rows["success"].any():  # an env may signal success only when it happens
        unsignalled = pl.when(pl.col("failure").is_null()).then(False)
        rows = rows.with_columns(pl.col("success").fill_null(unsignalled))
    counts = dict(rows.group_by("cell").len().iter_rows())
    short = [
        cell
        for cell in frozen.cells
        if counts.get(cell.name) != len(frozen.plan.seeds) * cell.draws
    ]
    # A cell cannot be judged without its noise floor, so the two finish together.
    unfinished = {cell.repeats_of or cell.name for cell in short}
    cells = [
        cell_facts(cell, (cell.repeats_of or cell.name) not in unfinished) for cell in frozen.cells
    ]
    complete = rows.filter(pl.col("cell").is_in([cell.name for cell in cells if cell.is_complete]))
    verification = Verification.load(folder)
    oracles = verification.oracles if verification else []
    return Table(complete, cells, frozen.plan.reward, frozen, warnings, oracles)


def cell_facts(cell: Cell, is_complete: bool) -> CellFacts:
    return CellFacts(
        cell.name,
        cell.is_stochastic,
        cell.family,
        cell.anchor,
        cell.decoder,
        cell.hedge_for,
        cell.repeats_of,
        is_complete,
    )


def _check_against_plan(rows: pl.DataFrame, frozen: FrozenPlan, path: Path) -> None:
    draws = {cell.name: cell.draws for cell in frozen.cells}
    planned = pl.col("seed").is_in(frozen.plan.seeds) & pl.col("draw").is_between(
        0, pl.col("cell").replace_strict(draws, default=0, return_dtype=pl.Int64) - 1
    )
    keys = rows.select(_KEY)
    faults = {
        f"is not in {PLAN_FILE}": keys.filter(~planned.fill_null(False)),
        "has two rows": keys.filter(keys.is_duplicated()),
    }
    for fault, found in faults.items():
        if found.height:
            cell, seed, draw = found.row(0)
            raise InputError(
                f"{path}: {cell}, seed {seed}, draw {draw} {fault}; delete the stray line."
            )
