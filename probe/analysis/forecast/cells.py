"""The forecasts of a run or a table: one for each cell and method, and within that each task."""

from collections.abc import Mapping
from typing import NamedTuple

from grpo_probe.probe.analysis.forecast.figures import Question, forecast_of
from grpo_probe.probe.analysis.forecast.inputs import summarise
from grpo_probe.probe.analysis.forecast.model import Futures
from grpo_probe.probe.analysis.forecast.results import Forecast, ForecastBasis, Forecasts
from grpo_probe.probe.analysis.forecast.summary import ProbeSummary
from grpo_probe.probe.analysis.measure.goal import Measure
from grpo_probe.probe.analysis.results import Learnability
from grpo_probe.probe.analysis.signal.findings import ReadsOfCell
from grpo_probe.probe.methods import DEFAULT_METHOD, methods_for
from grpo_probe.probe.table import CellInfo, Table
from grpo_probe.probe.trainers import schedule_for
from grpo_probe.probe.trainers.trainer import Trainer

_FUTURES, _FUTURES_OF_A_SUITE = 4_000, 1_000


class Budget(NamedTuple):
    """The training that the user means to run."""

    episodes: int
    trainer: Trainer | None = None
    batch: int | None = None


def forecast_cells(
    table: Table, measure: Measure, learnability: Mapping[str, ReadsOfCell], budget: Budget
) -> tuple[Forecasts, dict[str, dict[str, ProbeSummary]]]:
    """The forecasts of training on a measure, and what each was made from.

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
            read = reads.get(method)
            summary = summarise(groups, measure.ends, read, groups)
            forecast = _forecast(summary, read, cell, budget, measure.effect)
            forecasts.setdefault(cell.name, {})[method] = forecast
            summaries.setdefault(cell.name, {})[method] = summary
    return forecasts, summaries


def forecast_goal(
    goal: Measure, reward: Measure, cell: CellInfo, read: Learnability, budget: Budget
) -> Forecast:
    """The goal's own starts, shifted as the reward's signal allows."""
    summary = summarise(goal.ordinary_groups(cell.name), goal.ends, read, reward.groups[cell.name])
    return _forecast(summary, read, cell, budget, goal.effect)


def futures_of_a_probe(summary: ProbeSummary) -> Futures:
    return Futures(summary, _FUTURES if len(summary.tasks) == 1 else _FUTURES_OF_A_SUITE)


def _forecast(
    summary: ProbeSummary,
    read: Learnability | None,
    cell: CellInfo,
    budget: Budget,
    effect: float | None,
) -> Forecast:
    schedule = schedule_for(budget.trainer, cell.is_large, cell.family, summary.draws, budget.batch)
    futures = futures_of_a_probe(summary)
    is_blind = read is None or (read.cause is not None and read.finding != "learnable")
    basis: ForecastBasis = "room" if is_blind else "signal"
    return forecast_of(futures, Question(schedule, budget.episodes, effect, cell.is_large), basis)
