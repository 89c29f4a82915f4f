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
from grpo_probe.training.grpo.request import read_request
from grpo_probe.training.grpo.results import TrainingResult
from grpo_probe.training.grpo.starts import TrainingStarts

_STARTS = 3


class BeforeAndAfter(NamedTuple):
    frozen: FrozenPlan
    before: list[Episode]
    after: list[Episode]
    finding: str  # how they compare with the pilot's own


def replay_held_out(folder: Path, task: str | None) -> BeforeAndAfter:
    """Under the usual evaluation. The starts are the first, whatever became of them."""
    result, request = TrainingResult.load(folder), read_request(folder, {})
    plan, stored = request.plan, request.stored
    assert stored is not None
    if task is not None and task not in plan.tasks:
        fix = f"give one of {first_few(plan.tasks, 12)}" if plan.suite else "leave it out"
        raise InputError(f"task: {folder} was not trained on {task!r}; {fix}.")
    every = TrainingStarts(plan.tasks, stored.stored_starts).held_out(
        stored.settings.held_out_seeds
    )
    starts = [start for start in every if task in (None, start.task)][:_STARTS]
    if not starts:
        raise InputError(f"task: {folder} has no held-out start of {task!r}; choose another.")
    announce_imports(plan)
    cell = (result.usual_evaluation or result.cell).rpartition("/")[2]
    frozen, before = _episodes(plan, cell, starts)
    trained = plan.model_copy(update={"policy": (str(folder.resolve()),)})
    _, after = _episodes(trained, cell, starts)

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


def _episodes(plan: Plan, cell_name: str, starts: list[Start]) -> tuple[FrozenPlan, list[Episode]]:
    with open_stack(plan, WorkerSettings(workers=1)) as stack:
        cell = next(each for each in stack.frozen.cells if each.name == cell_name)
        episodes = stack.runner.run([Job(cell, start, 0) for start in starts], keep_traces=True)
        return stack.frozen, sorted(episodes, key=lambda each: starts.index(each.job.start))
