"""What is expected of a training before its log is read."""

from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from grpo_probe.errors import InputError
from grpo_probe.probe.analysis.analyse import analyse
from grpo_probe.probe.analysis.forecast.inputs import summarise
from grpo_probe.probe.analysis.forecast.model import FITTED, Constants
from grpo_probe.probe.analysis.forecast.summary import ProbeSummary
from grpo_probe.probe.analysis.forecast.unprobed import usual_spreads, usual_successes
from grpo_probe.probe.store.reading import load_runs
from grpo_probe.probe.trainers import TRAINERS, own, rlinf
from grpo_probe.probe.trainers.pace import Pace, Schedule
from grpo_probe.training.audit import metrics
from grpo_probe.training.audit.curves import Curve
from grpo_probe.training.audit.runs import Run

PriorName: TypeAlias = Literal["probe", "published", "own", "wide"]
_LOWEST_RATE, _HIGHEST_RATE = 0.02, 0.99
# A log of another kind may be of a policy that begins from nothing, at any pace.
_WIDE = FITTED._replace(
    reach_by_signal=0.0,
    success_reach=9.0,
    success_reach_std=0.8,
    spread_reach_std=1.1,
    approach=1.0,
    unsolved_odds=0.05,
)
_WIDE_PACE = Pace(
    iterations=0.2,  # of the log's length so far
    iterations_std=1.8,
    steepness=1.7,
    steepness_std=0.45,
    batch=1,
    by_batch=0.0,
    by_signal=0.0,
)
_STD_OVER_THE_RISE = 0.3


class Prior(NamedTuple):
    name: PriorName
    summary: ProbeSummary
    schedule: Schedule  # its batch is the episodes of one logged step
    constants: Constants = FITTED


class Probed(NamedTuple):
    """The cell that a probe's advice leads with."""

    folder: Path
    cell: str
    of_success: ProbeSummary | None
    of_reward: ProbeSummary | None  # if that is not success
    schedule: Schedule


def load_probed(folder: Path) -> Probed:
    analysis = analyse(load_runs(folder))
    evidence, choice = analysis.evidence, analysis.reads.advice.leading
    if choice is None or choice.method not in evidence.forecasts.get(choice.cell, {}):
        raise InputError(f"{folder} has no forecast to begin from; audit the log without it.")
    cell, goal = choice.cell, evidence.measured.goal
    summary, forecast = evidence.summaries[cell][choice.method], evidence.forecast_of(choice)
    summaries = [summary]
    if goal.ends == (0, 1) and goal.ordinary_groups(cell):
        read = evidence.learnability.get(cell, {}).get(choice.method)
        trained_on = evidence.option.measure.groups[cell]
        summaries.append(summarise(goal.ordinary_groups(cell), goal.ends, read, trained_on))
    is_on_success = evidence.option.measure.ends == (0, 1)
    pace = TRAINERS[forecast.trainer].pace if forecast.trainer in TRAINERS else own.PACE
    return Probed(
        folder,
        cell,
        summaries[-1] if len(summaries) > 1 or is_on_success else None,
        None if is_on_success else summary,
        Schedule(forecast.trainer, pace, forecast.batch or pace.batch),
    )


def prior_for(run: Run, curve: Curve, start: float, rise: float, probed: Probed | None) -> Prior:
    """`start` is the curve's first level, and `rise` how far it has since come at most."""
    schedule = _schedule_shown_by(run)
    if probed and curve.counts_from_the_start:
        is_success = curve.name in run.successes or (curve.is_success_rate and not probed.of_reward)
        if summary := probed.of_success if is_success else probed.of_reward:
            is_another = schedule and (schedule.pace != probed.schedule.pace or run.batch)
            return Prior("probe", summary, schedule if schedule and is_another else probed.schedule)
    wide = Schedule("", _WIDE_PACE._replace(iterations=_WIDE_PACE.iterations * curve.span), 1)
    if not curve.is_success_rate:
        return Prior("wide", usual_spreads(start, _STD_OVER_THE_RISE * rise), wide, _WIDE)
    summary = usual_successes(round(float(np.clip(start, _LOWEST_RATE, _HIGHEST_RATE)), 3))
    if not curve.counts_from_the_start:
        return Prior("wide", summary, wide, _WIDE)
    schedule = schedule or Schedule("rlinf", rlinf.PACE, rlinf.PACE.batch)
    return Prior("own" if schedule.trainer == own.NAME else "published", summary, schedule)


def _schedule_shown_by(run: Run) -> Schedule | None:
    """That of the trainer which wrote the log, if its names tell."""
    if metrics.GROUPS_KEPT in run.metrics:
        return Schedule(own.NAME, own.PACE, run.batch or own.PACE.batch)
    if any(
        name in run.metrics for name in (*rlinf.Rlinf.metrics.reward, metrics.UNFILTERED_SUCCESS)
    ):
        return Schedule("rlinf", rlinf.PACE, run.batch or rlinf.PACE.batch)
    return None
