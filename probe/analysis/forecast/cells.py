"""The forecasts of a run or a table: one for each cell and method, and within that each task."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from grpo_probe.arrays import Array
from grpo_probe.probe.analysis.forecast.figures import (
    Trainings,
    beyond_the_study,
    chance_of,
    forecast_of,
)
from grpo_probe.probe.analysis.forecast.inputs import Ends, summarise_groups, with_read
from grpo_probe.probe.analysis.forecast.model import (
    GROUPS_A_STEP,
    Futures,
    ProbeSummary,
    fitted_constants,
)
from grpo_probe.probe.analysis.forecast.results import (
    Extrapolation,
    Forecast,
    ForecastBasis,
    Forecasts,
)
from grpo_probe.probe.analysis.measure.goal import Measure
from grpo_probe.probe.analysis.measure.groups import Groups
from grpo_probe.probe.analysis.results import Learnability
from grpo_probe.probe.analysis.signal.findings import ReadsOfCell
from grpo_probe.probe.methods import DEFAULT_METHOD, methods_for
from grpo_probe.probe.plan.collection import Coverage
from grpo_probe.probe.plan.env_kwargs import MAX_TASKS
from grpo_probe.probe.table import Table

_FUTURES_A_TASK = 1_000


class TrainingFutures(NamedTuple):
    """The futures of training one cell by one method."""

    summary: ProbeSummary
    whole: Trainings
    tasks: dict[str, Futures]
    room: float


def forecast_cells(
    table: Table, measure: Measure, learnability: Mapping[str, ReadsOfCell], episodes: int
) -> tuple[Forecasts, dict[str, dict[str, ProbeSummary]]]:
    """The forecasts of training on a measure for `episodes`, and what each was made from.

    A cell with no read has the room to go by.
    """
    forecasts: Forecasts = {}
    summaries: dict[str, dict[str, ProbeSummary]] = {}
    for cell in (each for each in table.cells if measure.groups.get(each.name)):
        groups, reads = measure.ordinary_groups(cell.name), learnability.get(cell.name, {})
        if not groups:
            continue
        has_log_prob = cell.decoder.has_log_prob if cell.decoder else None
        for method in list(reads) or methods_for(cell.family, has_log_prob)[:1] or [DEFAULT_METHOD]:
            futures = futures_of(groups, measure.ends, reads.get(method), groups)
            # Only a large head, or one with cameras, is read on a sample of its calls.
            is_whole = table.collection.reads_of(cell.name).get(method, Coverage()).is_every_call
            is_large = bool(cell.checkpoint) or not is_whole
            beyond = beyond_the_study(cell.decoder, is_large, bool(futures.tasks), method)
            forecast = _forecast(futures, episodes, measure.effect, beyond)
            forecasts.setdefault(cell.name, {})[method] = forecast
            summaries.setdefault(cell.name, {})[method] = futures.summary
    return forecasts, summaries


def futures_of(
    groups: Groups, ends: Ends | None, read: Learnability | None, trained_on: Groups
) -> TrainingFutures:
    """The futures of the measure of `groups`, when the training is on that of `trained_on`."""

    def summary_of(own: Groups, theirs: Groups) -> ProbeSummary:
        varied_groups = int((theirs.stds > 0).sum())
        return summarise_groups(own, ends)._replace(groups=len(theirs), varied_groups=varied_groups)

    whole = with_read(summary_of(groups, trained_on), read)
    if not 1 < groups.rows["task"].n_unique() <= MAX_TASKS:
        return TrainingFutures(whole, Futures(whole, fitted_constants()), {}, whole.room)
    theirs = trained_on.by_task()
    parts = {task: summary_of(own, theirs.get(task, own)) for task, own in groups.by_task().items()}
    tasks = {task: _task_futures(task, own, whole, read, len(parts)) for task, own in parts.items()}
    room = float(np.mean([each.room for each in parts.values()]))
    return TrainingFutures(whole, _Suite(tasks.values()), tasks, room)


class _Suite:
    """The mean of its tasks' futures. Pooled, the differences between tasks would pass for room."""

    def __init__(self, tasks: Iterable[Futures]) -> None:
        self._tasks = list(tasks)
        self.weights = self._tasks[0].weights

    def gains(self, steps: Sequence[float]) -> Array:
        return np.asarray(sum(each.gains(steps) for each in self._tasks) / len(self._tasks))


def _forecast(
    futures: TrainingFutures, episodes: int, effect: float | None, beyond: list[Extrapolation]
) -> Forecast:
    summary, batch = futures.summary, GROUPS_A_STEP * futures.summary.draws
    basis: ForecastBasis = "room" if summary.z is None else "signal"
    share = {"episodes": episodes // max(len(futures.tasks), 1)}
    chances = {
        task: chance_of(each, episodes, batch, effect).model_copy(update=share)
        for task, each in futures.tasks.items()
    }
    forecast = forecast_of(futures.whole, summary, episodes, batch, effect, basis, beyond)
    return forecast.model_copy(update={"tasks": chances, "room": float(f"{futures.room:.3g}")})


def _task_futures(
    task: str, own: ProbeSummary, whole: ProbeSummary, read: Learnability | None, tasks: int
) -> Futures:
    """A task that goes with the rest learns from every group, and any other from its own alone."""
    own = own._replace(directions=whole.directions)
    if read is None or whole.z is None:
        own = own._replace(signal_kept=tasks**-0.5)
    elif read.is_shared and task in read.learnable_tasks:
        own = own._replace(z=whole.z, groups=whole.groups, varied_groups=whole.varied_groups)
    else:
        own = own._replace(z=read.task_z.get(task, 0.0), signal_kept=tasks**-0.5)
    return Futures(own, fitted_constants(), _FUTURES_A_TASK)
