"""What a training came to: one coded outcome, and the notes that explain it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from grpo_probe.notes import Note, caution, hint, reason, warning
from grpo_probe.probe.plan.settings import RLPR_REWARD
from grpo_probe.probe.trainers import PRESETS
from grpo_probe.training.grpo.alarms import REWARD_TURNED
from grpo_probe.training.grpo.results import Control, Gain, TrainingOutcome, TrainingResult
from grpo_probe.training.grpo.settings import TrainSettings


def outcome_of(
    gains: Mapping[str, Gain],
    alarms: Sequence[Note],
    control: Control | None,
    effect: float | None,
) -> TrainingOutcome:
    """The outcome of a training, from its last weights' gains on the held-out starts."""
    for alarm in alarms:
        if alarm.code == "alarm-broken-episodes" and alarm.figures["response"] != "stepped-back":
            return "broke-episodes"
    change = _change_in(gains)
    if change != "gained":
        return change
    if control is not None:
        over_it = control.gain_over_it.get("reward")
        if over_it is None or over_it.ci95[0] <= 0:
            return "not-above-control"
    if effect is not None and gains["reward"].ci95[1] < effect:
        return "gained-under-effect"
    return "gained"


def _change_in(gains: Mapping[str, Gain]) -> TrainingOutcome:
    if "broken" in gains and gains["broken"].ci95[0] > 0:
        return "broke-episodes"
    if "reward" not in gains:
        return "not-measured"
    low, high = gains["reward"].ci95
    if low > 0:
        return "gained"
    return "lost" if high < 0 else "no-clear-change"


def findings(result: TrainingResult, settings: TrainSettings) -> list[Note]:
    """The conclusion, then what else was measured, then what went wrong."""
    notes = [_conclusion(result)]
    if result.has_goal_fallen and result.outcome != "lost":
        figures = {"goal": result.goal, "unit": result.goal_unit, "gain": result.goal_gain}
        notes.insert(0, reason("goal-fell", **figures))
    if result.outcome not in ("broke-episodes", "not-measured"):
        notes += [*_about_the_gain(result), *_about_the_curve(result)]
    notes += result.alarms
    may_be_the_rate = any(alarm.code != REWARD_TURNED for alarm in result.alarms)
    if may_be_the_rate and settings.learning_rate is not None:
        notes.append(hint("learning-rate-too-high", learning_rate=settings.learning_rate))
    idle = sum(line["actor/pg_loss"] is None for line in result.curve)
    if idle:
        has_filter = PRESETS[settings.preset].success_band
        notes.append(warning("steps-without-update", steps=idle, has_filter=has_filter))
    return notes


def _conclusion(result: TrainingResult) -> Note:
    gains = result.held_out[result.cell]
    if result.outcome == "broke-episodes":
        before, after = gains["broken"].before, gains["broken"].after
        return reason("training-broke-episodes", result.cell, before=before, after=after)
    if result.outcome == "not-above-control":
        return reason("not-above-control", result.cell, reward=gains["reward"], unit=result.unit)
    return reason("held-out-change", result.cell, **_figures_of(gains, result.unit))


def _about_the_gain(result: TrainingResult) -> Iterator[Note]:
    gains, control, unit = result.held_out[result.cell], result.control, result.unit
    if result.outcome == "gained-under-effect":
        yield reason("gained-under-effect", effect=result.effect, unit=unit)
    if control and "reward" in control.gain_over_it:
        over_it, own = control.gain_over_it["reward"], control.held_out.get("reward")
        yield reason("gain-over-control", reward=over_it, control=own, unit=unit)
    if control and control.alarms:
        for alarm in control.alarms:
            yield warning(alarm.code, **alarm.figures, in_control=True)
        yield warning("control-held-back")
    if gains["broken"].before or gains["broken"].after:
        yield warning("broken-seeds-left-out")
    usual = result.usual_evaluation
    if usual is not None and usual != result.cell:
        yield hint("usual-evaluation-change", usual, **_figures_of(result.held_out[usual], unit))
    if result.reward == RLPR_REWARD:
        yield caution("head-scores-itself")


def _about_the_curve(result: TrainingResult) -> Iterator[Note]:
    best, steps = result.best, len(result.curve)
    if result.evaluations:
        yield hint("curve-trend", trend=result.trend)
    if best and best.step == 0:
        yield hint("best-is-untrained")
    elif best and best.step < steps and "reward" in best.held_out:
        goal = {"goal": result.goal, "goal_unit": result.goal_unit, "goal_gain": best.goal}
        figures = _figures_of(best.held_out, result.unit) | goal
        yield hint("best-weights-change", step=best.step, **figures)
    if result.stopped_by == "budget":
        yield hint("training-out-of-time", steps=steps)


def _figures_of(gains: Mapping[str, Gain], unit: str) -> dict[str, Any]:
    return {"change": _change_in(gains), "reward": gains.get("reward"), "unit": unit}
