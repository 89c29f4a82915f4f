"""What a pilot says of the whole budget: a narrower forecast, and whether to go on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from grpo_probe.probe.analysis.forecast.figures import FEWEST_STUDIED_PILOT_STEPS, forecast_of
from grpo_probe.probe.analysis.forecast.inputs import best_of, pilot_measurements, tail_of
from grpo_probe.probe.analysis.forecast.model import (
    GROUPS_A_STEP,
    Futures,
    PilotMeasurement,
    ProbeSummary,
    fitted_constants,
)
from grpo_probe.probe.analysis.forecast.results import Extrapolation, Forecast
from grpo_probe.probe.analysis.measure.statistics import NORMAL_975
from grpo_probe.probe.analysis.results import AdviceDecision
from grpo_probe.training.grpo.results import PilotAdvice, PilotReason, TrainingResult

GO_ON_FROM, STOP_UNDER = 0.6, 0.4  # the chance of gaining an effect
_FUTURES = 40_000  # a pilot leaves few of them with any weight
_RISE_Z = 2.6
_ADVICE: dict[PilotReason, tuple[AdviceDecision, str]] = {
    "gain-likely": ("train", "Go on: there is a signal, and the budget is likely to pay."),
    "gain-unlikely": ("park", "Stop: after this pilot, the budget is unlikely to pay."),
    "gain-uncertain": ("unsure", "The budget may or may not pay. More --steps would tell."),
    "no-signal": (
        "unsure",
        "No signal has shown yet. More --steps or --held-out-seeds may show one.",
    ),
    "not-measured": ("unsure", "No gain could be measured, so there is no forecast."),
    "only-a-control": ("unsure", "A control says nothing of what the real training would buy."),
    "stopped-by-alarm": ("unsure", "An alarm stopped the training, so there is no forecast."),
    "check-failed": ("invalid", "A check of the trainer failed, so there is no forecast."),
}


class Brief(NamedTuple):
    """What is asked of a pilot, and what the run that it began from has measured."""

    effect: float | None
    train_episodes: int
    summary: ProbeSummary | None = None
    has_shown_a_signal: bool = False


def with_outlook(
    result: TrainingResult,
    brief: Brief,
    untrained: pl.DataFrame,
    draws: int,
    extrapolations: Sequence[Extrapolation],
) -> TrainingResult:
    """`untrained` has the rows of the held-out starts from before the training."""
    if reason := _why_no_forecast(result):
        return result.model_copy(update={"advice": _advice(reason)})
    batch, measurements = result.episodes // len(result.curve), measurements_in(result)
    summary = brief.summary or _own_summary(result, untrained.drop_nulls("reward"), draws)
    futures = Futures(summary, fitted_constants(), _FUTURES)
    futures.narrow(*measurements)
    if batch != GROUPS_A_STEP * draws or len(result.curve) < FEWEST_STUDIED_PILOT_STEPS:
        extrapolations = [*extrapolations, "pilot"]
    budget = max(brief.train_episodes, result.episodes)
    forecast = forecast_of(futures, summary, budget, batch, brief.effect, "pilot", extrapolations)
    has_risen = any(each.value > _RISE_Z * each.error for each in measurements[1:])
    has_gained = result.outcome in ("gained", "gained-under-effect")
    is_shown = has_gained or (has_risen and result.control is None) or brief.has_shown_a_signal
    advice = _advice(decide(forecast, is_shown))
    return result.model_copy(
        update={"forecast": {result.cell: {result.method: forecast}}, "advice": advice}
    )


def measurements_in(result: TrainingResult) -> list[PilotMeasurement]:
    gain = result.held_out[result.cell]["reward"]
    means = [line["critic/score/mean"] or 0.0 for line in result.curve]
    errors = [error for line in result.curve if (error := line.get("score_error")) is not None]
    return pilot_measurements(
        gain.gain, (gain.ci95[1] - gain.ci95[0]) / 2 / NORMAL_975, means, errors
    )


def decide(forecast: Forecast, has_a_signal: bool) -> PilotReason:
    if forecast.is_worth_having(GO_ON_FROM):
        return "gain-likely" if has_a_signal else "no-signal"
    is_unlikely = forecast.ci80[1] <= 0 if forecast.p_gain is None else forecast.p_gain < STOP_UNDER
    return "gain-unlikely" if is_unlikely else "gain-uncertain"


def _advice(reason: PilotReason) -> PilotAdvice:
    decision, sentence = _ADVICE[reason]
    return PilotAdvice(decision=decision, code=reason, reasons=[sentence])


def _why_no_forecast(result: TrainingResult) -> PilotReason | None:
    causes: dict[PilotReason, bool] = {
        "check-failed": any(check.status == "failed" for check in result.checks),
        "only-a-control": result.is_control,
        "not-measured": result.outcome in ("broke-episodes", "not-measured"),
        "stopped-by-alarm": result.stopped_by == "alarm",
    }
    return next((reason for reason, holds in causes.items() if holds), None)


def _own_summary(result: TrainingResult, untrained: pl.DataFrame, draws: int) -> ProbeSummary:
    """Without a probe there is no read, so the pilot alone says how strong the signal is."""
    rewards, first = untrained["reward"].to_numpy(), result.curve[0]
    is_binary = result.reward == "success" or np.unique(rewards).tolist() == [0, 1]
    groups = result.episodes // draws
    flat_share = np.mean([line.get("flat_groups") or 0.0 for line in result.curve])
    return ProbeSummary(
        mean=float(rewards.mean()),
        top=1.0 if is_binary else best_of(rewards),
        tail=tail_of(rewards),
        bottom=0.0 if is_binary else None,
        trials=len(rewards),
        spread=first.get("spread") or float(rewards.std()),
        groups=groups,
        varied_groups=round(groups * (1 - float(flat_share))),
        draws=draws,
        ticks=max(1.0, untrained.select("ticks").mean().item()),
        calls=max(1.0, untrained.select("replans").mean().item()),
        z=None,
    )
