"""A decision for each task, since a median over a whole suite hides the few worth training."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from grpo_probe.errors import first_few
from grpo_probe.probe.analysis.groups import Groups
from grpo_probe.probe.analysis.learnability import FEWEST_STORED_STARTS_FOR_A_MISS
from grpo_probe.probe.analysis.results import (
    TASK_DECISIONS,
    Advice,
    CellReads,
    Learnability,
    TaskCell,
    TaskDecision,
    TaskReads,
    Thresholds,
)
from grpo_probe.probe.analysis.strata import success_interval
from grpo_probe.probe.analysis.verdict import (
    CEILING_ABOVE,
    MIXED_BAR,
    RARELY_SUCCEEDS_BELOW,
    Candidate,
    clears,
    costs_too_much,
)
from grpo_probe.probe.env_kwargs import MAX_TASKS
from grpo_probe.text import counted, shorten

FEWEST_GROUPS = 3
_LUCK_BELOW_Z = 2.0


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
        rows = of_cell.rows.select("task", "seed", "group", "success")
        rows_of = rows.partition_by("task", as_dict=True)
        for figures in _by_task(of_cell).iter_rows(named=True):
            figures["success_ci95"] = success_interval(rows_of[figures["task"],])
            own = whole._replace(
                spread=figures["median_std"], mixed_fraction=figures["mixed_fraction"]
            )
            found[figures.pop("task")][name] = TaskCell(**figures, clears=clears(own, thresholds))
    names = planned if found and planned else sorted(found, key=_numbers_in_order)
    trainable = cells.keys() - too_costly
    return {name: _in_any_cell(found[name], trainable) for name in names}


def _in_any_cell(cells: dict[str, TaskCell], trainable: set[str]) -> TaskReads:
    """A first decision, for the advice to choose its cell by. `judged_in` makes the last."""
    is_open = any(_decide(cell) == "train" for name, cell in cells.items() if name in trainable)
    return TaskReads(decision="train" if is_open else "park", cells=cells)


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


def _decide(cell: TaskCell | None, may_train: bool = True) -> TaskDecision:
    if cell is None or cell.groups < FEWEST_GROUPS:
        return "unsure"
    # This goes first, since among many solved tasks a few would clear by chance.
    if (cell.success_rate or 0) > CEILING_ABOVE:
        return "solved"
    if may_train and _has_spread(cell):
        return "train"
    if cell.success_rate is not None and cell.success_rate < RARELY_SUCCEEDS_BELOW:
        return "never-solved"
    return "unsure" if may_train and cell.clears is None and cell.median_std else "park"


def _has_spread(cell: TaskCell) -> bool:
    """Groups that mix success and failure count too, if there is no bar to hold the spread to."""
    if cell.clears is None:
        return cell.median_std > 0 and (cell.mixed_fraction or 0) >= MIXED_BAR
    return cell.clears


def cell_with_most_tasks(tasks: Mapping[str, TaskReads]) -> str | None:
    """The one in which the most tasks are worth training, if any task is."""
    open_tasks = [task for task in tasks.values() if task.decision == "train"]
    names = [n for task in open_tasks for n, cell in task.cells.items() if _decide(cell) == "train"]
    return max(names, key=names.count, default=None)


def cell_to_judge_in(tasks: Mapping[str, TaskReads], advice: Advice) -> str | None:
    """One cell decides, since among many cells some would clear in any task by chance."""
    read = [name for task in tasks.values() for name in task.cells]
    if read and advice.order:
        return advice.order[0].cell
    return cell_with_most_tasks(tasks) or next(iter(read), None)


def judged_in(
    tasks: Mapping[str, TaskReads], cell: str, advice: Advice, reads: Iterable[Learnability]
) -> dict[str, TaskReads]:
    """`reads` are that cell's. Where they speak of a task, they count for more than its spread."""
    reads = list(reads)
    learnable = {task for read in reads for task in read.learnable_tasks}

    def decision(name: str, figures: TaskCell | None) -> TaskDecision:
        if advice.decision == "invalid":
            return "unsure"
        if name in learnable and advice.decision == "train":
            return "train"
        # Where another task has shown its signal, one with many starts and none has only luck.
        has_starts = figures is not None and figures.groups >= FEWEST_STORED_STARTS_FOR_A_MISS
        is_luck = (
            learnable and has_starts and all(r.task_z.get(name, 0) < _LUCK_BELOW_Z for r in reads)
        )
        return _decide(figures, may_train=advice.decision != "park" and not is_luck)

    return {
        name: task.model_copy(update={"decision": decision(name, task.cells.get(cell))})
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
    said = [f"Of {counted(len(tasks), 'task')}, {', '.join(parts)}."]
    if any(task.decision == "unsure" for task in tasks.values()):
        said.append(
            f"To be judged, a task needs {FEWEST_GROUPS} starts, and a success signal or --effect."
        )
    return said
