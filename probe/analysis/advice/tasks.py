"""A decision for each task, since a median over a whole suite hides the few worth training."""

import itertools
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import polars as pl

from grpo_probe.probe.analysis.advice.evidence import Evidence, Outcome
from grpo_probe.probe.analysis.advice.standing import (
    FEWEST_GROUPS_TO_PARK,
    LIKELY_ENOUGH_FOR_A_TASK,
)
from grpo_probe.probe.analysis.measure.groups import Groups
from grpo_probe.probe.analysis.measure.strata import success_interval
from grpo_probe.probe.analysis.registered import (
    CEILING_ABOVE,
    MIXED_BAR,
    RARELY_SUCCEEDS_BELOW,
    Candidate,
    clears,
)
from grpo_probe.probe.analysis.results import (
    CellReads,
    Learnability,
    Reason,
    ReasonCode,
    TaskCell,
    TaskDecision,
    TaskReads,
    Thresholds,
)
from grpo_probe.probe.analysis.signal.findings import deciding
from grpo_probe.probe.plan.env_kwargs import MAX_TASKS

FEWEST_GROUPS = 3


class JudgedTasks(NamedTuple):
    reads: dict[str, TaskReads]
    judged_in: str | None = None
    reasons: Sequence[Reason] = ()
    opposed: Sequence[tuple[str, str]] = ()

    @property
    def to_train(self) -> list[str]:
        return [name for name, task in self.reads.items() if task.decision == "train"]


def read_tasks(
    cells: Mapping[str, CellReads],
    groups: Mapping[str, Groups],
    thresholds: Thresholds,
    planned: Sequence[str],
) -> dict[str, TaskReads]:
    """By task, in the `planned` order, and not yet judged. A table's rows must name several."""
    found: dict[str, dict[str, TaskCell]] = defaultdict(dict)
    for name, of_cell in groups.items():
        # With too many, the column holds prompts or scenes, and a list would not be read.
        if not of_cell or not (planned or 1 < of_cell.rows["task"].n_unique() <= MAX_TASKS):
            continue
        if not cells[name].groups:
            continue
        whole = Candidate.of(name, cells[name])
        rows = of_cell.rows.select("task", "seed", "group", "success")
        rows_of = rows.partition_by("task", as_dict=True)
        for figures in _by_task(of_cell).iter_rows(named=True):
            figures["success_ci95"] = success_interval(rows_of[figures["task"],])
            own = whole._replace(
                spread=figures["median_std"], mixed_fraction=figures["mixed_fraction"]
            )
            found[figures.pop("task")][name] = TaskCell(**figures, clears=clears(own, thresholds))
    names = planned if found and planned else sorted(found, key=_numbers_in_order)
    return {name: TaskReads(decision="unsure", cells=found[name]) for name in names}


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


def judge_tasks(evidence: Evidence, outcome: Outcome) -> JudgedTasks:
    """One cell decides, since among many cells some would clear in any task by chance."""
    read = [name for task in evidence.tasks.values() for name in task.cells]
    if not read:
        return JudgedTasks(dict(evidence.tasks))
    leading = outcome.leading or evidence.most_promising()
    cell = leading.cell if leading else read[0]
    forecasts = evidence.forecasts[cell][str(leading.method)].tasks if leading else {}
    reads = list(deciding(evidence.learnability.get(cell, {})).values())
    shown, opposed, apart = set[str](), list[tuple[str, str]](), list[str]()
    if (outcome.decision, outcome.basis) == ("train", "learnability"):
        shown = {task for each in reads for task in each.learnable_tasks}
        of_method = evidence.learnability[cell][str(outcome.order[0].method)]
        opposed = of_method.opposed_tasks
        if not of_method.is_shared:
            apart = _to_train_apart(shown, of_method)

    def decision(name: str, figures: TaskCell | None) -> TaskDecision:
        if outcome.decision == "invalid" or name in apart:
            return "unsure"
        forecast = forecasts.get(name)
        if name in shown and (not forecast or forecast.is_worth_having(LIKELY_ENOUGH_FOR_A_TASK)):
            return "train"
        by_spread = _decide(figures, may_train=outcome.decision != "park")
        if figures and by_spread in ("train", "park") and outcome.decision != "park":
            is_enough = figures.groups >= FEWEST_GROUPS_TO_PARK
            if is_enough and forecast and forecast.lies_below(evidence.effect):
                return "park"
            if by_spread == "park":  # a narrow spread is no reason why training would not pay
                return "unsure"
        # Luck gives spread too, so where there are reads it is no evidence for a task.
        return "unsure" if (by_spread, outcome.basis) == ("train", "learnability") else by_spread

    tasks = {
        name: task.model_copy(update={"decision": decision(name, task.cells.get(cell))})
        for name, task in evidence.tasks.items()
    }
    unsure = [name for name, task in tasks.items() if task.decision == "unsure"]
    no_figures = [name for name in unsure if _decide(tasks[name].cells.get(cell)) == "unsure"]
    no_evidence = [name for name in unsure if name not in (*no_figures, *apart)]
    about: dict[ReasonCode, list[str]] = {
        "tasks": list(tasks),
        "tasks-opposed": list(dict.fromkeys(itertools.chain(*opposed))),
        "tasks-cancel": apart,
        "tasks-need-figures": no_figures,
        "tasks-need-evidence": no_evidence if outcome.decision == "train" else [],
    }
    reasons = [Reason(code=code, cells=[cell], tasks=each) for code, each in about.items() if each]
    return JudgedTasks(tasks, cell, reasons, opposed)


def _to_train_apart(shown: set[str], read: Learnability) -> list[str]:
    """The tasks that oppose one that is kept. Those with few opponents and a high z are kept."""
    opposed, kept, apart = set(map(frozenset, read.opposed_tasks)), list[str](), list[str]()
    for task in sorted(
        shown, key=lambda n: (sum(n in pair for pair in opposed), -read.task_z.get(n, 0), n)
    ):
        (apart if any(frozenset((task, each)) in opposed for each in kept) else kept).append(task)
    return apart
