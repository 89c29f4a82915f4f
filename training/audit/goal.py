"""Set a run's reward against its success."""

from typing import Any

import numpy as np

from grpo_probe.training.audit.curves import Curve, has_risen
from grpo_probe.training.audit.results import FEWEST_STEPS, Remark, remark
from grpo_probe.training.audit.runs import Run

_LEAST_FALL = 0.05
_STANDARD_ERRORS = 3


def risen_reward(run: Run, from_step: int = 0) -> dict[str, Any] | None:
    """The first reward that clearly rose from that step on, as figures of a note."""
    for name in run.rewards:
        curve = Curve.of(run, name).since(from_step)
        if len(curve.steps) >= FEWEST_STEPS and has_risen(curve.values):
            start, end = curve.level(slice(curve.tenth)), curve.level(slice(-curve.tenth, None))
            if end["mean"] > start["mean"]:
                return {"metric": name, "start": start, "end": end}
    return None


def reward_against_success(run: Run) -> Remark | None:
    """A remark if success has clearly fallen from its best level while a reward rose."""
    for name in run.successes:
        curve = Curve.of(run, name)
        if len(curve.steps) < FEWEST_STEPS:
            continue
        width = max(2, len(curve.steps) // 5)
        means = np.convolve(curve.values, np.ones(width) / width, "valid")
        best = int(means.argmax())
        # The best of several windows is high by luck, hence so many standard errors.
        least = max(_LEAST_FALL, _STANDARD_ERRORS * curve.noise * (2 / width) ** 0.5)
        later = curve.values[best:]
        if means[best] - means[-1] <= least or len(later) < FEWEST_STEPS or not has_risen(-later):
            continue
        if reward := risen_reward(run, curve.steps[best]):
            return remark(
                "reward-against-success",
                [run.name],
                steps=[curve.steps[best], curve.steps[-1]],
                metric=name,
                high=curve.level(slice(best, best + width)),
                low=curve.level(slice(-width, None)),
                reward=reward,
            )
    return None
