"""Check how the loss is made: what its ratio is taken against, and how its terms are added up."""

import numpy as np

from grpo_probe.training.audit import metrics
from grpo_probe.training.audit.curves import medians_of_three
from grpo_probe.training.audit.results import FEWEST_STEPS, CheckResult, cannot_tell, clear, found
from grpo_probe.training.audit.runs import Run, rounding

_GROWTH = 30
_LEAST_DRIFT = 3e-3
# At these sizes many ratios to the sampler lie outside 0.8-1.2, however the run began.
_LARGE_KL = 0.05
_LARGE_GAP = 0.1
_VANISHED_WEIGHT = 0.1
_CORRECTING_SETTINGS = (
    "algorithm.rollout_correction.rollout_is",
    "algorithm.rollout_correction.rollout_rs",
    "algorithm.rollout_correction.bypass_mode",
    "algorithm.rollout_is",  # an earlier verl's
    "tis_cap",  # our own trainer's
)
_FIRST_TIS_CAP = "actor_rollout_ref.actor.tis_imp_ratio_cap"  # verl's first spelling; -1 is off


def ratio_denominator(run: Run) -> CheckResult:
    """Whether the clip or a correction answers the sampler's drift from the learner, if large."""
    name, _ = run.first_of((*metrics.SAMPLER_KL, *metrics.SAMPLER_GAP))
    result = _over_the_finite_steps(run, name)
    if result.status == "clear" and name in run.not_finite_from:
        return cannot_tell("metric-not-finite", metric=name, step=run.not_finite_from[name])
    return result


def _over_the_finite_steps(run: Run, name: str) -> CheckResult:
    clip_name, clip = run.first_of(metrics.CLIP)
    drift = run.series(name)
    steps = np.array([step for step in drift if step in clip])
    if len(steps) < FEWEST_STEPS:
        return _not_logged(run)
    sizes = np.abs([drift[step] for step in steps])
    smooth = medians_of_three(sizes)
    early = float(min(smooth[0], np.median(sizes[:10])))
    peak = float(smooth.max())
    baseline = max(early, rounding(drift))
    large = _LARGE_GAP if name in metrics.SAMPLER_GAP else _LARGE_KL
    seen = {"metric": name, "early": early, "peak": peak, "clip": clip_name}
    if peak < min(max(_GROWTH * baseline, _LEAST_DRIFT), large):
        return clear("drift-is-small", **seen)
    drifted = steps[sizes >= min(max(10 * baseline, _LEAST_DRIFT), large)]
    if np.mean([clip[step] > 1e-6 for step in drifted]) > 0.05:
        return clear("drift-is-clipped", **seen)
    seen["steps"] = [int(drifted[0]), int(drifted[-1])]
    weight_name, weights = run.first_of(metrics.IMPORTANCE_WEIGHT)
    lowest = float(medians_of_three([*weights.values()]).min()) if len(weights) >= 3 else 1.0
    if lowest < _VANISHED_WEIGHT:
        return found("drift-drops-data", weight=weight_name, lowest=lowest, **seen)
    if shown_by := _correction(run):
        return clear("drift-is-corrected", correction=shown_by, **seen)
    if name == metrics.TRL_GAP:
        return cannot_tell("drift-weights-unlogged", **seen)
    return found("drift-is-ignored", **seen)


def _correction(run: Run) -> str | None:
    """The metric or setting which shows that the loss is weighted by the sampler's log-probs."""
    logged = [*filter(run.metrics.get, (*metrics.IMPORTANCE_WEIGHT, metrics.REJECTED))]
    if run.config.get("algorithm.rollout_is") is False:  # it then logs weights that it never uses
        logged = []
    settings = [*filter(run.config.get, _CORRECTING_SETTINGS)]
    cap = run.config.get(_FIRST_TIS_CAP)
    if isinstance(cap, int | float) and cap > 0:
        settings.append(_FIRST_TIS_CAP)
    return next(iter([*logged, *settings]), None)


def _not_logged(run: Run) -> CheckResult:
    if metrics.RATIO_KL in run.metrics:
        return cannot_tell("drift-unlogged-by-rlinf")
    if metrics.CLIP[1] in run.metrics and metrics.TRL_GAP not in run.metrics:
        return cannot_tell("drift-unlogged-by-trl")
    wanted = [metrics.CLIP[:2], (metrics.SAMPLER_KL[1], metrics.SAMPLER_GAP[1])]
    return cannot_tell("metrics-unlogged", wanted=wanted)


def loss_normaliser(run: Run, described: str | None) -> CheckResult:
    """While ratios are near 1, a token-mean loss is minus the mean advantage of a token.

    An episode-mean loss is then 0, since the advantages of a group's episodes cancel.
    """
    loss = run.series(metrics.LOSS)
    advantage = run.series(metrics.ADVANTAGE)
    clip = run.series(*metrics.CLIP)
    steps = [step for step in loss if abs(advantage.get(step, 0)) > 1e-4 and clip.get(step) == 0]
    if len(steps) < FEWEST_STEPS or described is None:
        return cannot_tell("loss-unlogged")
    losses, expected = np.array([(loss[step], -advantage[step]) for step in steps]).T
    slope = float(losses @ expected / (expected @ expected))
    misfit = np.linalg.norm(losses - slope * expected) / max(np.linalg.norm(losses), 1e-300)
    fit = {"slope": slope, "steps": [steps[0], steps[-1]]}
    # A loss that is printed as 0.000 may be small rather than zero.
    largest = np.abs(losses) + min(rounding(loss), rounding(advantage))
    if misfit < 0.3 and slope > 1e-4:
        # A trainer may log the loss of one micro-batch, so a low slope can mean either.
        fits = ["token-mean"] if slope < 3 else []
        if not 0.8 < slope < 1.25:
            fits.append("episode-sum")
    elif np.linalg.norm(largest) < 0.01 * np.linalg.norm(expected):
        fits = ["episode-mean"]
    else:
        return cannot_tell("loss-fits-loosely", **fit)
    if described in fits:
        return clear("loss-fits", fits=fits, **fit)
    if shown_by := _correction(run):
        return cannot_tell("loss-is-reweighted", correction=shown_by, **fit)
    return found("loss-fits-another", fits=fits, described=described, **fit)
