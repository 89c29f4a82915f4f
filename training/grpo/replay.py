"""Recompute a pilot's first held-out episodes, before and after its training."""

from pathlib import Path
from typing import NamedTuple

from grpo_probe.errors import InputError, ProbeError, first_few
from grpo_probe.probe.plan.execution import WorkerSettings
from grpo_probe.probe.plan.frozen import FrozenPlan
from grpo_probe.probe.plan.imports import announce_imports
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.rollout.episode import Episode, Job
from grpo_probe.probe.rollout.stack import open_stack
from grpo_probe.probe.store.training import read_evaluations
from grpo_probe.sim.start import Start
from grpo_probe.training.grpo.folder import FrozenTraining
from grpo_probe.training.grpo.request import read_request
from grpo_probe.training.grpo.results import TrainingResult
from grpo_probe.training.grpo.starts import TrainingStarts, starts_to_watch
from grpo_probe.training.grpo.watched import watched_tasks, with_watched

_STARTS = 3


class BeforeAndAfter(NamedTuple):
    frozen: FrozenPlan
    before: list[Episode]
    after: list[Episode]
    finding: str  # how they compare with the pilot's own


def replay_held_out(folder: Path, task: str | None, is_trusted: bool = False) -> BeforeAndAfter:
    """Under the usual evaluation. The starts are the first, whatever became of them."""
    result = TrainingResult.load(folder)
    request = read_request(folder, {"trust_remote_code": True} if is_trusted else {})
    assert request.stored is not None
    plan = with_watched(request.plan, request.settings.watch)
    starts = _first_starts(request.stored, task, folder)
    announce_imports(plan)
    cell = (result.usual_evaluation or result.cell).rpartition("/")[2]
    frozen, before = _episodes(plan, cell, starts)
    trained = request.plan.model_copy(update={"policy": (str(folder.resolve()),)})
    _, after = _episodes(with_watched(trained, request.settings.watch), cell, starts)

    digests = {row.get("digest") for row in read_evaluations(folder).values()}
    finding = f"All {2 * len(starts)} episodes match those that the pilot measured."
    if not digests or not frozen.can_recompute(cell):
        finding = "The pilot's own episodes cannot be repeated, so these are new attempts."
    elif not all(each.row()["digest"] in digests for each in (*before, *after)):
        raise ProbeError(
            f"the episodes are not those that the pilot in {folder} measured, so no film was made. "
            "The policy, the env or the hardware has changed, or the pilot has gone on since."
        )
    return BeforeAndAfter(frozen, before, after, finding)


def _first_starts(training: FrozenTraining, task: str | None, folder: Path) -> list[Start]:
    plan, settings = training.plan, training.settings
    watched = watched_tasks(plan, settings.watch)
    if task is not None and task in watched:
        return starts_to_watch(task, _STARTS, None)
    every = TrainingStarts(plan.tasks, training.stored_starts).held_out(settings.held_out_seeds)
    starts = [start for start in every if task in (None, start.task)]
    if not starts:
        names = [*dict.fromkeys(start.task for start in every if start.task), *watched]
        fix = f"give one of {first_few(names, 12)}" if names else "leave it out"
        raise InputError(f"task: {folder} did not evaluate {task!r}; {fix}.")
    return starts[:_STARTS]


def _episodes(plan: Plan, cell_name: str, starts: list[Start]) -> tuple[FrozenPlan, list[Episode]]:
    with open_stack(plan, WorkerSettings(workers=1)) as stack:
        cell = next(each for each in stack.frozen.cells if each.name == cell_name)
        episodes = stack.runner.run([Job(cell, start, 0) for start in starts], keep_traces=True)
        return stack.frozen, sorted(episodes, key=lambda each: starts.index(each.job.start))
