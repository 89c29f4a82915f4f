"""Tell from the logged loss how its terms were added up."""

import numpy as np

from grpo_probe.training.audit import metrics
from grpo_probe.training.audit.ratio import correction
from grpo_probe.training.audit.results import (
    FEWEST_STEPS,
    CheckResult,
    cannot_tell,
    clear,
    found,
)
from grpo_probe.training.audit.runs import Run, rounding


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
    if shown_by := correction(run):
        return cannot_tell("loss-is-reweighted", correction=shown_by, **fit)
    return found("loss-fits-another", fits=fits, described=described, **fit)
