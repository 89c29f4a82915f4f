"""The forecast of a run from its log, and whether to go on."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np
from pydantic import BaseModel

from grpo_probe.arrays import Array
from grpo_probe.errors import InputError
from grpo_probe.notes import Note, reason
from grpo_probe.probe.analysis.forecast.figures import middle_80
from grpo_probe.probe.analysis.measure.goal import USUAL_EFFECT_OF_A_RATE
from grpo_probe.probe.trainers.rlinf.published import published_curves
from grpo_probe.training.audit.curves import Curve
from grpo_probe.training.audit.outlook import Outlook
from grpo_probe.training.audit.priors import PriorName, Probed, prior_for
from grpo_probe.training.audit.results import FEWEST_STEPS, Remark
from grpo_probe.training.audit.runs import Run
from grpo_probe.training.audit.settings import AuditSettings

Decision: TypeAlias = Literal["go-on", "stop", "unsure"]
STOP_UNDER = 0.05  # the chance of gaining an effect
_EFFECT_OVER_THE_RISE = 0.1
_CLEAR_RISE = 2  # in stds of the noise
_POINTS = 25
_USUAL_ITERATIONS = 300
_ENOUGH = 0.9
_AS_LOW_WITHIN, _FEWEST_PUBLISHED = 0.15, 3


class _Figures(BaseModel, frozen=True, allow_inf_nan=False, defer_build=True):
    pass


class Point(_Figures, frozen=True):
    step: int
    score: float
    ci80: tuple[float, float]


class Published(_Figures, frozen=True):
    """The published trainings that began as low, after as many iterations."""

    runs: int
    gains: tuple[float, float, float]  # the least, the median and the most
    gain: float  # of this run
    behind: int  # how many of them had gained more


class FromTheProbe(_Figures, frozen=True):
    """What the probe had forecast, before the training began."""

    folder: str
    cell: str
    trainer: str
    curve: list[Point]
    now: Point
    run_is: Literal["below", "inside", "above"]


class LogForecast(Point, frozen=True):
    metric: str
    is_rate: bool
    prior: PriorName
    now: Point  # the level at the log's last step
    curve: list[Point]  # from there
    decision: Decision
    effect: float
    horizon: int  # the step up to which the advice looks
    p_gain: float  # of gaining an effect more by then
    # Where nine tenths of what is still to come has been gained, and the hours from now to there.
    enough_step: int
    enough_ci80: tuple[int, int]
    enough_hours: float | None
    hours: float | None  # to `step`
    published: Published | None = None
    probe: FromTheProbe | None = None


def score_to_forecast(run: Run) -> Curve | None:
    """Success if the log has it, and of several scores the one that is logged most often."""
    names = run.scores
    if not run.named_score:
        names = [name for name in names if name in run.successes] or run.successes or names
    return max((Curve.of(run, name) for name in names), key=lambda c: len(c.steps), default=None)


def forecast_of(
    run: Run, remarks: Sequence[Remark], asked: AuditSettings, probed: Probed | None
) -> LogForecast | Note:
    """A note says why there is none."""
    curve = score_to_forecast(run)
    if curve is None:
        return reason("no-forecast-without-a-score")
    if curve.name in run.successes and (asked.effect or 0) >= 1:
        raise InputError(
            f"effect: {curve.name} is a rate, so give a share under 1, such as 0.05 for 5 points."
        )
    last = curve.steps[-1]
    step = 2 * last if asked.forecast_step is None else asked.forecast_step
    if obstacle := _obstacle(run, curve, remarks, step):
        return obstacle
    rise = max(curve.highest - curve.start, curve.noise)
    prior = prior_for(run, curve, curve.start, rise, probed)
    has_no_scale = not curve.is_success_rate and rise <= _CLEAR_RISE * curve.noise
    if prior.name != "probe" and (has_no_scale or not curve.values.any()):
        return reason("no-forecast-without-a-rise", metric=curve.name)

    outlook = Outlook(curve, prior)
    steps = np.unique(np.linspace(last, step, _POINTS).round())
    points = _points(steps, outlook.scores(steps), outlook.weights)
    (now,) = _points(
        steps[:1],
        outlook.level.clip(0, 1) if curve.is_success_rate else outlook.level,
        outlook.weights,
    )
    horizon = asked.forecast_step or _far_step(curve)
    steps = np.unique(np.linspace(last, horizon, 2 * _POINTS).round())
    gains = outlook.gains_to_come(steps)
    effect = asked.effect or (
        USUAL_EFFECT_OF_A_RATE if curve.is_success_rate else _EFFECT_OVER_THE_RISE * rise
    )
    p_gain = float(outlook.weights @ (gains[-1] >= effect))
    soonest, enough, latest = middle_80(
        steps[(gains >= _ENOUGH * gains[-1]).argmax(axis=0)], outlook.weights
    )
    hours_a_step = run.step_seconds and run.step_seconds / 3600
    return LogForecast(
        **dict(points[-1]),
        metric=curve.name,
        is_rate=curve.is_success_rate,
        prior=prior.name,
        now=now,
        curve=points,
        decision=_decide(p_gain, curve.is_success_rate or rise >= effect),
        effect=effect,
        horizon=horizon,
        p_gain=round(p_gain, 2),
        enough_step=int(enough),
        enough_ci80=(int(soonest), int(latest)),
        enough_hours=hours_a_step and hours_a_step * (enough - last),
        hours=hours_a_step and hours_a_step * (step - last),
        published=_among_the_published(curve, now.score),
        probe=_against_the_probe(outlook, probed, prior.schedule.trainer, curve, now, step)
        if probed and prior.name == "probe"
        else None,
    )


def _far_step(curve: Curve) -> int:
    """With no budget given, a young run is not stopped for gaining little by twice its age."""
    ahead = max(3 * curve.span, _USUAL_ITERATIONS if curve.counts_iterations else 0)
    return max(curve.steps[-1] + ahead, 2 * curve.steps[-1])


def _decide(p_gain: float, has_shown_its_scale: bool) -> Decision:
    """A score with no ceiling that has yet to gain one effect may not have begun to learn."""
    if p_gain >= STOP_UNDER:
        return "go-on"
    return "stop" if has_shown_its_scale else "unsure"


def _obstacle(run: Run, curve: Curve, remarks: Sequence[Remark], step: int) -> Note | None:
    for remark in remarks:
        if remark.reason == "lasting" or remark.name in ("always-zero", "reward-against-success"):
            return reason("no-forecast-after-a-fault", remark=remark.name)
    if curve.name in run.not_finite_from:
        return reason("metric-not-finite", metric=curve.name, step=run.not_finite_from[curve.name])
    # Published curves say so much of a success rate that two values of it add to them.
    has_a_close_prior = curve.is_success_rate and curve.counts_from_the_start
    if curve.span < FEWEST_STEPS or (len(curve.steps) < FEWEST_STEPS and not has_a_close_prior):
        return reason("no-forecast-yet", metric=curve.name, values=len(curve.steps))
    if step <= curve.steps[-1]:
        return reason("no-forecast-of-the-past", step=step, last=curve.steps[-1])
    return None


def _points(steps: Array, scores: Array, weights: Array) -> list[Point]:
    percentiles = (middle_80(each, weights) for each in scores)
    return [
        Point(step=int(step), score=median, ci80=(low, high))
        for step, (low, median, high) in zip(steps, percentiles, strict=True)
    ]


def _among_the_published(curve: Curve, level: float) -> Published | None:
    if not (curve.is_success_rate and curve.counts_from_the_start):
        return None
    gains = [
        float(np.interp(curve.span, each.iterations, each.success) - each.success[0])
        for each in published_curves()
        if abs(each.success[0] - curve.start) <= _AS_LOW_WITHIN
        and each.iterations[-1] >= curve.span
    ]
    if len(gains) < _FEWEST_PUBLISHED:
        return None
    gain = level - curve.start
    spread = min(gains), float(np.median(gains)), max(gains)
    return Published(runs=len(gains), gains=spread, gain=gain, behind=sum(g > gain for g in gains))


def _against_the_probe(
    outlook: Outlook, probed: Probed, trainer: str, curve: Curve, now: Point, last_step: int
) -> FromTheProbe:
    steps = np.unique(np.linspace(curve.origin, last_step, 2 * _POINTS).round())
    steps = np.append(steps, now.step)
    alike = np.ones(len(outlook.weights))
    *points, expected = _points(steps, outlook.before_the_log(steps), alike)
    # The run's level is itself measured, so it is outside only if its whole interval is.
    is_below, is_above = now.ci80[1] < expected.ci80[0], now.ci80[0] > expected.ci80[1]
    return FromTheProbe(
        folder=str(probed.folder),
        cell=probed.cell,
        trainer=trainer,
        curve=points,
        now=expected,
        run_is="below" if is_below else "above" if is_above else "inside",
    )
