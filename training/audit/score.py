"""Say how a run's score is going. A plateau's trend must be shown to be small, not just unclear."""

import numpy as np

from grpo_probe.training.audit.collapse import collapse
from grpo_probe.training.audit.curves import WAVER_ITERATIONS, Curve, Floats, noise_sd, rise
from grpo_probe.training.audit.goal import risen_reward
from grpo_probe.training.audit.results import (
    FEWEST_STEPS,
    CheckResult,
    Remark,
    cannot_tell,
    clear,
    remark,
)
from grpo_probe.training.audit.runs import Run

_FEWEST_ZEROS = 10
_FEWEST_FOR_A_TREND = 15
_FEWEST_FOR_NO_RISE = 40
_CEILING = 0.95  # A success rate above this has finished rather than stalled.
_SHARE_OF_THE_PACE = 0.75
_NEGLIGIBLE = 0.02  # of the gain so far
_SHARE_OF_THE_LEVEL = 0.05
_LEAST_RATE = 0.04


def score_remarks(run: Run) -> list[Remark]:
    """At most one collapse and one plateau, however many scores show them."""
    curves = [Curve.of(run, name) for name in run.scores]
    falls = list(filter(None, (collapse(run, curve) for curve in curves)))
    # A reward that moves does not make up for a success that never comes.
    watched = [Curve.of(run, name) for name in run.successes if not run.named_score] or curves
    longest = max(watched, key=lambda each: len(each.steps), default=None)
    if longest and len(longest.steps) >= _FEWEST_ZEROS and not any(c.values.any() for c in watched):
        steps = longest.steps
        figures = {"metric": longest.name, "values": len(steps), "reward": risen_reward(run)}
        zero = remark("always-zero", [run.name], None, (steps[0], steps[-1]), **figures)
        return [*falls[:1], zero]
    if lasting := [fall for fall in falls if fall.reason == "lasting"]:
        return lasting[:1]
    stalls = [_plateau(run, curve) for curve in curves]
    if any(_is_rising(curve) for curve, stall in zip(curves, stalls, strict=True) if not stall):
        return falls[:1]
    return falls[:1] + [stall for stall in stalls if stall][:1]


def score_check(run: Run) -> CheckResult:
    """What was watched, for a run whose score drew no remark."""
    curve = max((Curve.of(run, name) for name in run.scores), key=lambda each: len(each.steps))
    if curve.name in run.not_finite_from:
        step = run.not_finite_from[curve.name]
        return cannot_tell("metric-not-finite", metric=curve.name, step=step)
    if len(curve.steps) < FEWEST_STEPS:
        return cannot_tell("score-is-short", metric=curve.name, values=len(curve.steps))
    start, end = curve.level(slice(curve.tenth)), curve.level(slice(-curve.tenth, None))
    is_rising = _is_rising(curve)
    return clear("score-holds", metric=curve.name, start=start, end=end, is_rising=is_rising)


def _is_rising(curve: Curve) -> bool:
    return len(curve.steps) >= _FEWEST_FOR_A_TREND and rise(_last(curve, 2))[0] > 0


def _plateau(run: Run, curve: Curve) -> Remark | None:
    """A remark if the curve's last half or third is flat after a rise, or if all of it is."""
    count = len(curve.steps)
    if count < _FEWEST_FOR_A_TREND or (curve.is_rate and _last(curve, 10).mean() >= _CEILING):
        return None
    for share in 2, 3:
        most = _stalled_within(curve, share)
        if most is not None:
            flat_from = count - len(_last(curve, share))
            may_waver = curve.name in run.successes and curve.counts_iterations
            if may_waver and curve.steps[-1] - curve.steps[flat_from] <= WAVER_ITERATIONS:
                return None
            return _remark(run, curve, flat_from, most)
    most = _flat_within(curve) if count >= _FEWEST_FOR_NO_RISE else None
    return None if most is None else _remark(run, curve, 0, most)


def _stalled_within(curve: Curve, share: int) -> float | None:
    """The most that its last part rose, if that is under 3/4 of the pace of the whole run."""
    start = curve.values[: curve.tenth]
    recent = _last(curve, share)
    gain = recent.mean() - start.mean()
    error = noise_sd(curve.values) * np.sqrt(1 / len(start) + 1 / len(recent))
    if gain <= 4 * error or np.isclose(recent.mean(), start.mean(), 1e-9, 0):
        return None
    least, most = rise(recent)
    is_slow = most < _SHARE_OF_THE_PACE * gain / share
    return most if is_slow and (least <= 0 or most < _NEGLIGIBLE * gain) else None


def _flat_within(curve: Curve) -> float | None:
    """The most that it rose in all, if that is little beside its level."""
    least, most = rise(curve.values)
    little = _LEAST_RATE if curve.is_rate else _SHARE_OF_THE_LEVEL * abs(curve.values.mean())
    is_flat = least <= 0 and most <= little and not _is_rising(curve)
    gain = _last(curve, 2).mean() - curve.values[: curve.tenth].mean()
    return most if is_flat and gain <= little else None


def _last(curve: Curve, share: int) -> Floats:
    return curve.values[-max(1, len(curve.steps) // share) :]


def _remark(run: Run, curve: Curve, flat_from: int, most_gain: float) -> Remark:
    return remark(
        "plateau",
        [run.name],
        reason="stopped-rising" if flat_from else "never-rose",
        steps=[curve.steps[flat_from], curve.steps[-1]],
        metric=curve.name,
        start=curve.level(slice(curve.tenth)) if flat_from else None,
        flat=curve.level(slice(flat_from, None)),
        most_gain=float(most_gain),
    )
