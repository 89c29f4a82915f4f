"""A decision for each task, since a median over a whole suite hides the few worth training."""

from collections import defaultdict
from collections.abc import Mapping

import polars as pl

from grpo_probe.probe.analysis.groups import Groups
from grpo_probe.probe.analysis.results import CellReads, TaskCell, TaskReads, Thresholds
from grpo_probe.probe.analysis.verdict import (
    CEILING_ABOVE,
    RARELY_SUCCEEDS_BELOW,
    Candidate,
    clears,
    costs_too_much,
)

MAX_TASKS = 1_000  # with more, the column holds prompts or scenes, and a list would not be read
_FEWEST_GROUPS = 3


def read_tasks(
    cells: Mapping[str, CellReads], groups: Mapping[str, Groups], thresholds: Thresholds
) -> dict[str, TaskReads]:
    """By task, if the rows have several."""
    found: dict[str, dict[str, TaskCell]] = defaultdict(dict)
    too_costly = set()
    for name, of_cell in groups.items():
        if not of_cell or not 1 < of_cell.rows["task"].n_unique() <= MAX_TASKS:
            continue
        whole = Candidate.of(name, cells[name])
        if whole.family != "flow" and costs_too_much(whole, thresholds):
            too_costly.add(name)
        for figures in _by_task(of_cell).iter_rows(named=True):
            own = whole._replace(
                spread=figures["median_std"], mixed_fraction=figures["mixed_fraction"]
            )
            found[figures.pop("task")][name] = TaskCell(**figures, clears=clears(own, thresholds))
    return {task: _decide(of_task, too_costly) for task, of_task in found.items()}


def _by_task(groups: Groups) -> pl.DataFrame:
    per_group = groups.rows.group_by("group", maintain_order=True).agg(
        pl.col("task").first(), pl.col("success").mean()
    )
    mixed = pl.lit(None, pl.Float64) if groups.mixed is None else pl.Series(groups.mixed)
    return (
        per_group.with_columns(mean=pl.Series(groups.means), std=pl.Series(groups.stds), mix=mixed)
        .drop_nulls("task")
        .group_by("task", maintain_order=True)
        .agg(
            groups=pl.len(),
            mean_reward=pl.mean("mean"),
            success_rate=pl.mean("success"),
            median_std=pl.median("std"),
            mixed_fraction=pl.mean("mix"),
        )
    )


def _decide(cells: dict[str, TaskCell], too_costly: set[str]) -> TaskReads:
    read = {name: cell for name, cell in cells.items() if cell.groups >= _FEWEST_GROUPS}
    rates = [cell.success_rate for cell in read.values() if cell.success_rate is not None]
    if any(cell.clears and name not in too_costly for name, cell in read.items()):
        return TaskReads(decision="train", cells=cells)
    if rates and max(rates) > CEILING_ABOVE:
        return TaskReads(decision="solved", cells=cells)
    if rates and max(rates) < RARELY_SUCCEEDS_BELOW:
        return TaskReads(decision="never-solved", cells=cells)
    is_judged = any(cell.clears is not None for cell in read.values())
    return TaskReads(decision="park" if is_judged else "unsure", cells=cells)
