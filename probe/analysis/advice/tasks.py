"""A decision for each task, since a median over a whole suite hides the few worth training."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from grpo_probe.notes import Note, reason
from grpo_probe.probe.analysis.advice.evidence import Conclusion, Evidence
from grpo_probe.probe.analysis.advice.worth import FEWEST_GROUPS_TO_PARK, LIKELY_ENOUGH_FOR_A_TASK
from grpo_probe.probe.analysis.forecast.results import Chance
from grpo_probe.probe.analysis.measure.task_reads import read_tasks
from grpo_probe.probe.analysis.registered import CEILING_ABOVE, MIXED_BAR, RARELY_SUCCEEDS_BELOW
from grpo_probe.probe.analysis.results import Learnability, TaskCell, TaskDecision, TaskReads

FEWEST_GROUPS = 3


class JudgedTasks(NamedTuple):
    reads: dict[str, TaskReads]
    judged_in: str | None = None  # the cell
    reasons: Sequence[Note] = ()
    to_train_apart: Sequence[str] = ()

    @property
    def to_train(self) -> list[str]:
        return [name for name, task in self.reads.items() if task.decision == "train"]

    @property
    def in_the_mix(self) -> list[str]:
        """The tasks to train on. A solved or unjudged task stays, since it could be forgotten."""
        kept = [
            n for n, task in self.reads.items() if task.decision not in ("park", "never-solved")
        ]
        return [name for name in kept if name not in self.to_train_apart] if self.to_train else []


class _Signals(NamedTuple):
    """What the learnability reads of an advised cell say of its tasks."""

    learnable: frozenset[str] = frozenset()  # each on its own evidence
    opposed: Sequence[tuple[str, str]] = ()
    to_train_apart: Sequence[str] = ()


def judge_tasks(evidence: Evidence, conclusion: Conclusion) -> JudgedTasks:
    """One cell decides, since among many cells some would clear in any task by chance."""
    by_task = read_tasks(evidence.measured)
    if not by_task:
        return JudgedTasks({})
    leading = conclusion.leading or evidence.most_promising()
    cell = leading.cell if leading else next(name for each in by_task.values() for name in each)
    forecasts = evidence.forecast_of(leading).tasks if leading else {}
    signals = _signals(evidence, conclusion)
    tasks = {}
    for name, cells in by_task.items():
        forecast = forecasts.get(name)
        is_worth_it = forecast is None or forecast.is_worth_having(LIKELY_ENOUGH_FOR_A_TASK)
        decision: TaskDecision
        if conclusion.decision == "invalid" or name in signals.to_train_apart:
            decision = "unsure"
        elif name in signals.learnable and is_worth_it:
            decision = "train"
        else:
            decision = _without_a_signal(cells.get(cell), forecast, conclusion, evidence.effect)
        tasks[name] = TaskReads(decision=decision, cells=cells)
    return JudgedTasks(
        tasks, cell, list(_reasons(tasks, cell, signals, conclusion)), signals.to_train_apart
    )


def _signals(evidence: Evidence, conclusion: Conclusion) -> _Signals:
    if not conclusion.order:
        return _Signals()
    first = conclusion.order[0]
    reads = evidence.learnability[first.cell]
    learnable = frozenset(task for read in reads.values() for task in read.learnable_tasks)
    chosen = reads[first.method]
    apart = [] if chosen.is_shared else _to_train_apart(learnable, chosen)
    return _Signals(learnable, chosen.opposed_tasks, apart)


def _to_train_apart(learnable: frozenset[str], read: Learnability) -> list[str]:
    """The tasks that oppose one that is kept. Those with few opponents and a high z are kept."""
    opposed = set(map(frozenset, read.opposed_tasks))

    def rank(task: str) -> tuple[int, float, str]:
        return sum(task in pair for pair in opposed), -read.task_z.get(task, 0), task

    kept: list[str] = []
    apart: list[str] = []
    for task in sorted(learnable, key=rank):
        if any(frozenset((task, other)) in opposed for other in kept):
            apart.append(task)
        else:
            kept.append(task)
    return apart


def _without_a_signal(
    cell: TaskCell | None, forecast: Chance | None, conclusion: Conclusion, effect: float | None
) -> TaskDecision:
    is_parked = conclusion.decision == "park"
    by_spread = _by_spread(cell, may_train=not is_parked)
    if cell is None or is_parked or by_spread not in ("train", "park"):
        return by_spread
    if cell.groups >= FEWEST_GROUPS_TO_PARK and forecast and forecast.lies_below(effect):
        return "park"
    # A narrow spread is no reason why training would not pay. Luck gives a wide one too, so that
    # counts only where there are no reads.
    return "train" if by_spread == "train" and conclusion.basis == "spread" else "unsure"


def _by_spread(cell: TaskCell | None, may_train: bool = True) -> TaskDecision:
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


def _reasons(
    tasks: dict[str, TaskReads], cell: str, signals: _Signals, conclusion: Conclusion
) -> Iterator[Note]:
    by_decision: dict[str, list[str]] = {}
    for name, task in tasks.items():
        by_decision.setdefault(task.decision, []).append(name)
    counts = {decision: len(names) for decision, names in by_decision.items()}
    to_train, is_by_spread = by_decision.get("train", []), conclusion.basis == "spread"
    yield reason("tasks", cell, counts=counts, to_train=to_train, is_by_spread=is_by_spread)
    if signals.opposed:
        yield reason("tasks-opposed", cell, pairs=signals.opposed)
    if signals.to_train_apart:
        yield reason("tasks-cancel", cell, tasks=signals.to_train_apart)
    unsure = by_decision.get("unsure", [])
    no_figures = [name for name in unsure if _by_spread(tasks[name].cells.get(cell)) == "unsure"]
    no_evidence = [name for name in unsure if name not in (*no_figures, *signals.to_train_apart)]
    if no_figures:
        yield reason("tasks-need-figures", cell, tasks=no_figures, starts=FEWEST_GROUPS)
    if no_evidence and conclusion.decision == "train":
        yield reason("tasks-need-evidence", cell, tasks=no_evidence)
