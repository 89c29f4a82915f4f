"""The figures of each task of a suite."""

import re
from collections import defaultdict

import polars as pl

from grpo_probe.probe.analysis.measure.groups import Groups
from grpo_probe.probe.analysis.measure.measurements import Measurements
from grpo_probe.probe.analysis.measure.strata import success_interval
from grpo_probe.probe.analysis.registered import Candidate, clears
from grpo_probe.probe.analysis.results import TaskCell
from grpo_probe.probe.plan.env_kwargs import MAX_TASKS


def read_tasks(measured: Measurements) -> dict[str, dict[str, TaskCell]]:
    """By task and cell, over every seed that ran. A table's rows must name several tasks."""
    frozen = measured.table.frozen
    planned = list(frozen.plan.env_config.tasks) if frozen else []
    found: dict[str, dict[str, TaskCell]] = defaultdict(dict)
    for name, groups in measured.all_groups.items():
        if not groups or not measured.cells[name].groups:
            continue
        # With too many, the column holds prompts or scenes, and a list would not be read.
        if not planned and not 1 < groups.rows["task"].n_unique() <= MAX_TASKS:
            continue
        whole = Candidate.of(name, measured.cells[name])
        groups = Groups(groups.rows.with_columns(success="is_solved"), groups.every_row, None)
        rows = groups.rows.select("task", "seed", "group", "success")
        rows_by_task = rows.partition_by("task", as_dict=True)
        for figures in _by_task(groups).iter_rows(named=True):
            task, spread = figures.pop("task"), figures["median_std"]
            own = whole._replace(spread=spread, mixed_fraction=figures["mixed_fraction"])
            found[task][name] = TaskCell(
                **figures,
                success_ci95=success_interval(rows_by_task[task,]),
                clears=clears(own, measured.thresholds),
            )
    names = planned if found and planned else sorted(found, key=_numbers_in_order)
    return {name: found[name] for name in names}


def _numbers_in_order(name: str) -> str:
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name)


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
