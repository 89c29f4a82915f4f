"""What a pilot says of the whole budget: a narrower forecast, and whether to go on."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from grpo_probe.errors import InputError
from grpo_probe.live import is_live
from grpo_probe.notes import reason
from grpo_probe.probe.analysis.analyse import analyse
from grpo_probe.probe.analysis.forecast.figures import FEWEST_STUDIED_PILOT_STEPS, forecast_of
from grpo_probe.probe.analysis.forecast.inputs import best_of, pilot_measurements, tail_of
from grpo_probe.probe.analysis.forecast.model import (
    GROUPS_A_STEP,
    Futures,
    PilotMeasurement,
    ProbeSummary,
    fitted_constants,
)
from grpo_probe.probe.analysis.forecast.results import Extrapolation, Forecast, Forecasts
from grpo_probe.probe.analysis.measure.statistics import NORMAL_975
from grpo_probe.probe.analysis.results import AdviceDecision
from grpo_probe.probe.plan.frozen import FrozenPlan
from grpo_probe.probe.plan.settings import NO_PART_OF_A_TRAINING
from grpo_probe.probe.plan.training_budget import USUAL_TRAIN_EPISODES
from grpo_probe.probe.store.files import load_plan
from grpo_probe.probe.store.reading import load_runs
from grpo_probe.training.grpo.folder import FrozenTraining
from grpo_probe.training.grpo.results import PilotAdvice, TrainingResult

GO_ON_FROM, STOP_UNDER = 0.6, 0.4  # the chance of gaining an effect
_FUTURES = 40_000  # a pilot leaves few of them with any weight
_RISE_Z = 2.6


def with_evidence_of_run(
    frozen: FrozenTraining, folder: Path, log: Callable[[str], None]
) -> FrozenTraining:
    """The training, with what the run in `folder` measured of its cell, if that still holds."""
    run = load_plan(folder)
    if _reward_of(run) != _reward_of(frozen):
        # The run's effect is in the unit of its own reward, and says nothing of another.
        plan = frozen.plan.model_copy(update={"effect": frozen.kept_flags.get("effect")})
        return frozen.model_copy(update={"plan": plan})
    may_differ = {"policy", *NO_PART_OF_A_TRAINING}
    is_same_plan = run.plan.model_dump(exclude=may_differ) == frozen.plan.model_dump(
        exclude=may_differ
    )
    if not is_same_plan or frozen.provenance["weights"][0] not in run.provenance.get("weights", ()):
        return frozen
    try:
        analysis = analyse(load_runs(folder))
    except InputError as error:
        log(f"Warning: the forecast cannot rest on the run as it is now. {error}")
        return frozen
    cell, method = str(frozen.settings.cell), frozen.settings.method
    read = analysis.reads.learnability.get(cell, {}).get(method)
    evidence = {
        "probe": analysis.summaries.get(cell, {}).get(method),
        "probe_showed_a_signal": read is not None and read.finding == "learnable",
    }
    return FrozenTraining(**dict(frozen) | evidence)


def _reward_of(frozen: FrozenPlan | FrozenTraining) -> str:
    reward = frozen.plan.reward
    return str(frozen.provenance.get("reward code")) if is_live(reward) else reward


def advise(
    result: TrainingResult,
    frozen: FrozenTraining,
    untrained: pl.DataFrame,
    extrapolations: Sequence[Extrapolation],
) -> tuple[PilotAdvice, Forecasts]:
    """The advice, and the forecast behind it. `untrained` has the held-out rows from before."""
    if any(check.status == "failed" for check in result.checks):
        return _advice("invalid", "pilot-check-failed"), {}
    if result.is_control:
        return _advice("unsure", "pilot-only-a-control"), {}
    if result.outcome in ("broke-episodes", "not-measured"):
        return _advice("unsure", "pilot-not-measured"), {}
    if result.stopped_by == "alarm":
        return _advice("unsure", "pilot-stopped-by-alarm"), {}

    summary = frozen.probe or _own_summary(result, untrained, frozen.plan.draws)
    measurements = _measurements_in(result)
    futures = Futures(summary, fitted_constants(), _FUTURES)
    futures.narrow(*measurements)
    if frozen.settings.groups != GROUPS_A_STEP or len(result.curve) < FEWEST_STUDIED_PILOT_STEPS:
        extrapolations = [*extrapolations, "pilot"]
    batch = frozen.settings.groups * frozen.plan.draws
    budget = max(frozen.train_episodes or USUAL_TRAIN_EPISODES, result.episodes)
    forecast = forecast_of(futures, summary, budget, batch, result.effect, "pilot", extrapolations)

    batches_rose = any(each.value > _RISE_Z * each.error for each in measurements[1:])
    has_a_signal = (
        result.has_gained
        or (batches_rose and result.control is None)
        or frozen.probe_showed_a_signal
    )
    return _decide(forecast, has_a_signal), {result.cell: {result.method: forecast}}


def _decide(forecast: Forecast, has_a_signal: bool) -> PilotAdvice:
    if forecast.is_worth_having(GO_ON_FROM):
        if has_a_signal:
            return _advice("train", "pilot-gain-likely")
        return _advice("unsure", "pilot-no-signal")
    is_unlikely = forecast.ci80[1] <= 0 if forecast.p_gain is None else forecast.p_gain < STOP_UNDER
    if is_unlikely:
        return _advice("park", "pilot-gain-unlikely")
    return _advice("unsure", "pilot-gain-uncertain")


def _advice(decision: AdviceDecision, code: str) -> PilotAdvice:
    return PilotAdvice(decision=decision, coded_reasons=[reason(code)])


def _measurements_in(result: TrainingResult) -> list[PilotMeasurement]:
    gain = result.held_out[result.cell]["reward"]
    standard_error = (gain.ci95[1] - gain.ci95[0]) / 2 / NORMAL_975
    means = [line["critic/score/mean"] or 0.0 for line in result.curve]
    errors = [line["score_error"] for line in result.curve if line["score_error"] is not None]
    return pilot_measurements(gain.gain, standard_error, means, errors)


def _own_summary(result: TrainingResult, untrained: pl.DataFrame, draws: int) -> ProbeSummary:
    """What a probe would have measured, from the pilot's own episodes. It has no read."""
    untrained = untrained.drop_nulls("reward")
    rewards = untrained["reward"].to_numpy()
    is_binary = result.reward == "success" or np.unique(rewards).tolist() == [0, 1]
    groups = result.episodes // draws
    flat_share = np.mean([line["flat_groups"] or 0.0 for line in result.curve])
    return ProbeSummary(
        mean=float(rewards.mean()),
        top=1.0 if is_binary else best_of(rewards),
        tail=tail_of(rewards),
        bottom=0.0 if is_binary else None,
        trials=len(rewards),
        spread=result.curve[0]["spread"] or float(rewards.std()),
        groups=groups,
        varied_groups=round(groups * (1 - float(flat_share))),
        draws=draws,
        ticks=max(1.0, untrained.select("ticks").mean().item()),
        calls=max(1.0, untrained.select("replans").mean().item()),
        z=None,
    )
