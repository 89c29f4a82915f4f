"""The forecasts of a run or a table: one for each cell and method, and within that each task."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from grpo_probe.arrays import Array
from grpo_probe.probe.analysis.forecast.figures import beyond_the_study, chance_of, forecast_of
from grpo_probe.probe.analysis.forecast.inputs import Ends, ends_of, summarise_groups, with_read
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
from grpo_probe.probe.analysis.measure.groups import Groups
from grpo_probe.probe.analysis.measure.measurements import Measurements
from grpo_probe.probe.analysis.results import Learnability
from grpo_probe.probe.analysis.signal.findings import ReadsOfCell
from grpo_probe.probe.methods import DEFAULT_METHOD, methods_for
from grpo_probe.probe.plan.collection import Coverage
from grpo_probe.probe.plan.env_kwargs import MAX_TASKS

_FUTURES_A_TASK = 1_000


class Question(NamedTuple):
    episodes: int
    effect: float | None
    ends: Ends | None


def forecast_cells(
    measured: Measurements, learnability: Mapping[str, ReadsOfCell], episodes: int
) -> tuple[Forecasts, dict[str, dict[str, ProbeSummary]]]:
    """The forecasts for a budget of `episodes`, and what each was made from.

    A cell with no read has the room to go by. Rows that failed a check get no forecast.
    """
    forecasts: Forecasts = {}
    summaries: dict[str, dict[str, ProbeSummary]] = {}
    if measured.all_failed_checks:
        return forecasts, summaries
    table, groups = measured.table, measured.all_groups
    ends = ends_of(table.reward, groups.values(), measured.gap)
    question = Question(episodes, measured.thresholds.effect, ends)
    if measured.extremes:
        groups = {name: each.where(measured.extremes.is_ordinary) for name, each in groups.items()}
    for cell in (each for each in table.cells if groups.get(each.name)):
        own, reads = groups[cell.name], learnability.get(cell.name, {})
        has_log_prob = cell.decoder.has_log_prob if cell.decoder else None
        names = list(reads) or methods_for(cell.family, has_log_prob)[:1] or [DEFAULT_METHOD]
        whole, tasks = summarise_groups(own, question.ends), _task_summaries(own, question.ends)
        for name in names:
            read = reads.get(name)
            summary = with_read(whole, read)
            # Only a large head, or one with cameras, is read on a sample of its calls.
            is_whole = table.collection.reads_of(cell.name).get(name, Coverage()).is_every_call
            is_large = bool(cell.checkpoint) or not is_whole
            beyond = beyond_the_study(cell.decoder, is_large, bool(tasks), name)
            of_tasks = {
                task: _task_futures(task, each, summary, read, len(tasks))
                for task, each in tasks.items()
            }
            forecast = _forecast(summary, of_tasks, question, beyond)
            if tasks:
                room = float(f"{np.mean([each.room for each in tasks.values()]):.3g}")
                forecast = forecast.model_copy(update={"room": room})
            forecasts.setdefault(cell.name, {})[name] = forecast
            summaries.setdefault(cell.name, {})[name] = summary
    return forecasts, summaries


class _Suite:
    """The mean of its tasks' futures. Pooled, the differences between tasks would pass for room."""

    def __init__(self, tasks: Iterable[Futures]) -> None:
        self._tasks = list(tasks)
        self.weights = self._tasks[0].weights

    def gains(self, steps: Sequence[float]) -> Array:
        return np.asarray(sum(each.gains(steps) for each in self._tasks) / len(self._tasks))


def _forecast(
    summary: ProbeSummary,
    tasks: dict[str, Futures],
    question: Question,
    beyond: list[Extrapolation],
) -> Forecast:
    futures = _Suite(tasks.values()) if tasks else Futures(summary, fitted_constants())
    (episodes, effect, _), batch = question, GROUPS_A_STEP * summary.draws
    basis: ForecastBasis = "room" if summary.z is None else "signal"
    share = {"episodes": episodes // max(len(tasks), 1)}
    chances = {
        task: chance_of(each, episodes, batch, effect).model_copy(update=share)
        for task, each in tasks.items()
    }
    forecast = forecast_of(futures, summary, episodes, batch, effect, basis, beyond)
    return forecast.model_copy(update={"tasks": chances})


def _task_summaries(groups: Groups, ends: Ends | None) -> dict[str, ProbeSummary]:
    if not 1 < groups.rows["task"].n_unique() <= MAX_TASKS:
        return {}
    rows = groups.rows.filter(pl.col("task").is_not_null()).partition_by("task", as_dict=True)
    return {
        str(task): summarise_groups(Groups(own, own, None), ends) for (task,), own in rows.items()
    }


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
