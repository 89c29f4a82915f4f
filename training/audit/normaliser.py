"""Tell from the logged loss how its terms were added up."""

import numpy as np

from grpo_probe.training.audit import metrics
from grpo_probe.training.audit.outcomes import FEWEST_STEPS, Outcome
from grpo_probe.training.audit.ratio import correction
from grpo_probe.training.audit.runs import Run, rounding


def loss_normaliser(run: Run, described: str | None) -> Outcome:
    """While ratios are near 1, a token-mean loss is minus the mean advantage of a token.

    An episode-mean loss is then 0, since the advantages of a group's episodes cancel.
    """
    loss, advantage = run.metrics.get(metrics.LOSS, {}), run.metrics.get(metrics.ADVANTAGE, {})
    clip = run.first_of(metrics.CLIP)[1]
    steps = [step for step in loss if abs(advantage.get(step, 0)) > 1e-4 and clip.get(step) == 0]
    if len(steps) < FEWEST_STEPS or described is None:
        text = (
            f"It takes --normaliser, and {metrics.LOSS} and {metrics.ADVANTAGE} over at least "
            f"{FEWEST_STEPS} steps that clip nothing and have episodes of uneven length."
        )
        return "cannot tell", text, []
    losses, expected = np.array([(loss[step], -advantage[step]) for step in steps]).T
    slope = float(losses @ expected / (expected @ expected))
    misfit = np.linalg.norm(losses - slope * expected) / max(np.linalg.norm(losses), 1e-300)
    numbers = (
        f"Over steps {steps[0]}-{steps[-1]}, the loss is {slope:.2g} times minus the mean advantage"
    )
    # A loss that is printed as 0.000 may be small rather than zero.
    largest = np.abs(losses) + min(rounding(loss), rounding(advantage))
    if misfit < 0.3 and slope > 1e-4:
        # A trainer may log the loss of one micro-batch, so a low slope can mean either.
        fits = ["token-mean"] * (slope < 3) + ["episode-sum"] * (not 0.8 < slope < 1.25)
    elif np.linalg.norm(largest) < 0.01 * np.linalg.norm(expected):
        fits = ["episode-mean"]
    else:
        return "cannot tell", f"{numbers}, but loosely; log a whole batch's loss, unrounded.", []
    if described in fits:
        return "clear", f"{numbers}, which fits {' or '.join(fits)}.", []
    if witness := correction(run):
        return "cannot tell", f"{numbers}, but {witness} shows that its terms are reweighted.", []
    return "found", f"{numbers}, which fits {fits[0]}, not {described}.", [steps[0], steps[-1]]
