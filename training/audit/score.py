"""Say how a run's score is going."""

from grpo_probe.training.audit.collapse import collapse
from grpo_probe.training.audit.curves import Curve
from grpo_probe.training.audit.plateau import is_rising, plateau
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


def score_remarks(run: Run) -> list[Remark]:
    """At most one collapse and one plateau, however many scores show them."""
    curves = [Curve.of(run, name) for name in run.scores]
    if curves and all(
        len(each.steps) >= _FEWEST_ZEROS and not each.values.any() for each in curves
    ):
        return [_always_zero(run, curves[0])]
    falls = list(filter(None, (collapse(run, curve) for curve in curves)))
    if lasting := [fall for fall in falls if fall.reason == "lasting"]:
        return lasting[:1]
    stalls = [plateau(run, curve) for curve in curves]
    if any(is_rising(curve) for curve, stall in zip(curves, stalls, strict=True) if not stall):
        return falls[:1]
    return falls[:1] + [stall for stall in stalls if stall][:1]


def _always_zero(run: Run, curve: Curve) -> Remark:
    steps = [curve.steps[0], curve.steps[-1]]
    return remark(
        "always-zero", [run.name], steps=steps, metric=curve.name, values=len(curve.steps)
    )


def score_check(run: Run) -> CheckResult:
    """What was watched, for a run whose score drew no remark."""
    curve = max((Curve.of(run, name) for name in run.scores), key=lambda each: len(each.steps))
    if curve.name in run.not_finite_from:
        step = run.not_finite_from[curve.name]
        return cannot_tell("metric-not-finite", metric=curve.name, step=step)
    if len(curve.steps) < FEWEST_STEPS:
        return cannot_tell("score-is-short", metric=curve.name, values=len(curve.steps))
    start, end = curve.level(slice(curve.tenth)), curve.level(slice(-curve.tenth, None))
    return clear("score-holds", metric=curve.name, start=start, end=end, is_rising=is_rising(curve))
