"""A decision for each task, since a median over a whole suite hides the few worth training."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

import polars as pl

from grpo_probe.errors import first_few
from grpo_probe.probe.analysis.groups import Groups
from grpo_probe.probe.analysis.results import (
    TASK_DECISIONS,
    Advice,
    CellReads,
    TaskCell,
    TaskDecision,
    TaskReads,
    Thresholds,
)
from grpo_probe.probe.analysis.verdict import (
    CEILING_ABOVE,
    MIXED_BAR,
    RARELY_SUCCEEDS_BELOW,
    Candidate,
    clears,
    costs_too_much,
)
from grpo_probe.probe.env_kwargs import MAX_TASKS
from grpo_probe.text import shorten

FEWEST_GROUPS = 3


def read_tasks(
    cells: Mapping[str, CellReads],
    groups: Mapping[str, Groups],
    thresholds: Thresholds,
    planned: Sequence[str],
) -> dict[str, TaskReads]:
    """By task, in the `planned` order. A table has tasks only if its rows name several."""
    found: dict[str, dict[str, TaskCell]] = defaultdict(dict)
    too_costly = set()
    for name, of_cell in groups.items():
        # With too many, the column holds prompts or scenes, and a list would not be read.
        if not of_cell or not (planned or 1 < of_cell.rows["task"].n_unique() <= MAX_TASKS):
            continue
        if not cells[name].groups:
            continue
        whole = Candidate.of(name, cells[name])
        if whole.family != "flow" and costs_too_much(whole, thresholds):
            too_costly.add(name)
        for figures in _by_task(of_cell).iter_rows(named=True):
            own = whole._replace(
                spread=figures["median_std"], mixed_fraction=figures["mixed_fraction"]
            )
            found[figures.pop("task")][name] = TaskCell(**figures, clears=clears(own, thresholds))
    names = planned if found and planned else sorted(found, key=_numbers_in_order)
    trainable = cells.keys() - too_costly
    return {
        name: TaskReads(decision=_decide(found[name], trainable), cells=found[name])
        for name in names
    }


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


def _decide(cells: Mapping[str, TaskCell], trainable: set[str]) -> TaskDecision:
    read = {name: cell for name, cell in cells.items() if cell.groups >= FEWEST_GROUPS}
    rates = [cell.success_rate for cell in read.values() if cell.success_rate is not None]
    if any(_has_spread(cell) for name, cell in read.items() if name in trainable):
        return "train"
    if rates and max(rates) > CEILING_ABOVE:
        return "solved"
    if rates and max(rates) < RARELY_SUCCEEDS_BELOW:
        return "never-solved"
    is_judged = any(cell.clears is not None or not cell.median_std for cell in read.values())
    return "park" if is_judged else "unsure"


def _has_spread(cell: TaskCell) -> bool:
    """Groups that mix success and failure count too, if there is no bar to hold the spread to."""
    if cell.clears is None:
        return cell.median_std > 0 and (cell.mixed_fraction or 0) >= MIXED_BAR
    return cell.clears


def cell_to_judge_in(tasks: Mapping[str, TaskReads], advice: Advice) -> str | None:
    """The cell to train first, or else the one that has the most tasks to offer.

    One cell decides, since among many cells some would clear in a solved task by chance.
    """
    if not tasks or advice.decision == "invalid":
        return None
    if advice.order:
        return advice.order[0].cell
    if advice.decision == "park" and advice.basis == "learnability":
        return None
    open_tasks = [task for task in tasks.values() if task.decision == "train"]
    names = [name for task in open_tasks for name, cell in task.cells.items() if _has_spread(cell)]
    return max(names, key=names.count, default=None)


def judged_in(
    tasks: Mapping[str, TaskReads], cell: str | None, advice: Advice
) -> dict[str, TaskReads]:
    """Without a cell, no task is worth training. In an invalid run, none is judged."""
    return {
        name: task.model_copy(
            update={
                "decision": "unsure"
                if advice.decision == "invalid"
                else _decide(task.cells, {str(cell)})
            }
        )
        for name, task in tasks.items()
    }


def tasks_in_words(tasks: Mapping[str, TaskReads], advice: Advice) -> list[str]:
    if not tasks or advice.decision == "invalid":
        return []
    parts = []
    for decision, words in TASK_DECISIONS.items():
        if names := [shorten(name) for name, task in tasks.items() if task.decision == decision]:
            if decision == "train":
                words = "spread enough to try" if advice.decision == "unsure" else words
                words += f" ({first_few(names, most=min(12, 130 // max(map(len, names))))})"
            parts.append(f"{len(names)} {'is' if len(names) == 1 else 'are'} {words}")
    said = [f"Of {len(tasks)} task{'s' * (len(tasks) > 1)}, {', '.join(parts)}."]
    if any(task.decision == "unsure" for task in tasks.values()):
        said.append(
            f"To be judged, a task needs {FEWEST_GROUPS} starts, and a success signal or --effect."
        )
    return said
