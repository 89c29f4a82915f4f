"""A training's figures. Each has the training's episodes along its x axis."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from grpo_probe.charts.figures import BLUE, GREY, ORANGE, VERMILION, label
from grpo_probe.probe.analysis.forecast.results import Forecast, UsualForecast
from grpo_probe.probe.analysis.measure.goal import RATES
from grpo_probe.training.grpo.results import CurvePoint, Gain, TrainingResult

Measure: TypeAlias = Literal["goal", "reward"]
_SHARES = ("success", "flat_groups", "broken")


def measures_of(result: TrainingResult) -> list[Measure]:
    """The goal under the usual evaluation, and the reward under the sampler."""
    return ["reward"] if result.goal_gain is None else ["goal", "reward"]


def gain_curve(figure: FigureBase, result: TrainingResult, measure: Measure) -> None:
    axes, last = _axes(figure, result), result.episodes
    own = "shuffled control" if result.is_control else "training"
    _band(axes, result, result.evaluations, measure, own, color=BLUE, marker="o")
    if result.is_on_the_goal or measure == "reward":
        _expected(axes, result, measure)
    control = result.control
    cell = (result.usual_evaluation or result.cell) if measure == "goal" else result.cell
    ends = [(result.held_out[cell], BLUE, "s", "held-out")]
    if control:
        _band(axes, result, control.evaluations, measure, "control", color=ORANGE, marker="x")
    if control and cell == result.cell:  # its held-out gain is under the sampler alone
        ends.append((control.held_out, ORANGE, "D", "control, held-out"))
    for place, (gains, colour, marker, name) in enumerate(ends, 1):
        gain = gains.get(measure)
        if gain:
            # Beside the curve's last point, which would hide it.
            x, errors = last * (1 + 0.035 * place), np.abs(np.c_[list(gain.ci95)] - gain.gain)
            axes.errorbar(x, gain.gain, errors, color=colour, fmt=marker, mec="k", label=name)
    axes.axhline(0, color=GREY, linewidth=0.6)
    effect = result.effect if measure == "reward" else result.goal_effect
    if effect is not None:
        axes.axhline(effect, color=GREY, linestyle=":", label="effect")
    name = result.reward if measure == "reward" else str(result.goal)
    axes.set_ylabel(
        f"gain in {label(name)}, {'sampled' if measure == 'reward' else 'as evaluated'}"
    )
    if name in RATES:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper center", ncols=3, columnspacing=1, handlelength=1.5)


def _expected(axes: Axes, result: TrainingResult, measure: Measure) -> None:
    """What the probe had forecast for these episodes."""
    forecast: Forecast | UsualForecast | None = result.expected
    if result.expected and measure == "goal" and result.usual_evaluation:
        forecast = result.expected.usual
    if forecast is not None:
        episodes, lows, highs = np.array([(p.episodes, *p.ci80) for p in forecast.curve]).T
        axes.fill_between(episodes, lows, highs, color=GREY, alpha=0.2, lw=0, label="probe, 80%")


def _band(
    axes: Axes,
    result: TrainingResult,
    points: Sequence[CurvePoint],
    measure: Measure,
    name: str,
    color: str,
    marker: str,
) -> None:
    gains: dict[int, Gain | None] = {
        each.step: each.reward if measure == "reward" else each.goal for each in points
    }
    rows = [(n, g.gain, *(g.ci95 if n else (0, 0))) for n, g in gains.items() if g is not None]
    if rows:
        steps, means, lows, highs = np.array(rows).T
        axes.plot(steps * _batch(result), means, color=color, marker=marker, ms=4, label=name)
        axes.fill_between(steps * _batch(result), lows, highs, color=color, alpha=0.18, lw=0)


def by_step(figure: FigureBase, result: TrainingResult, key: str, name: str) -> None:
    """One metric of the log."""
    axes = _axes(figure, result)
    logs = [(result.curve, BLUE, ".-", "training")]
    logs += [(result.control.curve, ORANGE, "x--", "control")] if result.control else []
    for log, colour, style, arm in logs:
        values = np.array([line[key] for line in log], dtype=float)
        axes.plot(np.arange(len(log)) * _batch(result), values, style, c=colour, ms=4, label=arm)
    if key == "step_kl" and result.target_kl is not None:
        axes.axhline(result.target_kl, color=GREY, linestyle=":", label="target")
    if key in _SHARES:
        axes.set_ylim(-0.03, 1.03)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    elif key != "critic/score/mean":
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    axes.set_ylabel(label(name))
    figure.legend(loc="outside upper center", ncols=4, columnspacing=1, handlelength=1.5)


def _axes(figure: FigureBase, result: TrainingResult) -> Axes:
    axes = figure.add_subplot(xlabel="training episodes")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    for number, alarm in enumerate(result.alarms):
        name = None if number else "alarm"
        axes.axvline(
            alarm.figures["step"] * _batch(result), color=VERMILION, linestyle="-.", label=name
        )
    return axes


def _batch(result: TrainingResult) -> int:
    return result.episodes // len(result.curve)
