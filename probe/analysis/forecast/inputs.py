"""From a cell's groups and its read to what the model takes."""

import math
from collections.abc import Sequence

import numpy as np

from grpo_probe.arrays import Array
from grpo_probe.probe.analysis.forecast.model import PilotMeasurement, ProbeSummary
from grpo_probe.probe.analysis.measure.groups import Groups
from grpo_probe.probe.analysis.results import Learnability

Ends = tuple[float, float]  # the two values of a binary reward
_BEST_SHARE = 0.02


def summarise_groups(groups: Groups, ends: Ends | None) -> ProbeSummary:
    mean, trials = float(groups.means.mean()), float(len(groups))
    if variance_of_mean := float(groups.means.var()) / len(groups):
        trials = float(np.clip(groups.rewards.var() / variance_of_mean, trials, groups.rows.height))
    return ProbeSummary(
        mean=mean,
        top=ends[1] if ends else best_of(groups.rewards),
        tail=tail_of(groups.rewards),
        bottom=ends[0] if ends else None,
        trials=trials,
        spread=float(groups.stds.mean()),
        groups=len(groups),
        varied_groups=int((groups.stds > 0).sum()),
        draws=groups.draws,
        ticks=max(1.0, groups.rows.select("ticks").mean().item() or 1.0),
        calls=max(1.0, groups.rows.select("replans").mean().item() or 1.0),
        z=None,
        can_vary=not groups.have_identical_actions or bool(groups.stds.any()),
    )


def best_of(rewards: Array) -> float:
    """It stands in for the ceiling of a reward that has no known one."""
    return float(np.sort(rewards)[-math.ceil(_BEST_SHARE * len(rewards)) :].mean())


def tail_of(rewards: Array) -> float:
    return best_of(rewards) - float(np.quantile(rewards, 0.9))


def with_read(summary: ProbeSummary, read: Learnability | None) -> ProbeSummary:
    """Its z is of all the groups together, whereas a suite's own may be that of its best task."""
    if read is None or (read.cause and read.finding != "learnable"):  # it may be blind to a signal
        return summary
    if read.cosine is None or not read.cosine_error:
        return summary._replace(z=0.0)
    # The cosine of two random vectors has a variance of one over their number of directions.
    pairs = read.varied_groups * (read.varied_groups - 1) / 2
    directions = max(1.0, 1 / (pairs * read.cosine_error**2))
    return summary._replace(z=read.cosine / read.cosine_error, directions=directions)


def pilot_measurements(
    gain: float, error: float, batch_means: Sequence[float], batch_errors: Sequence[float]
) -> list[PilotMeasurement]:
    """A pilot's held-out gain, and how far its training batches rose after the first quarter."""
    steps, found = len(batch_means), [PilotMeasurement([len(batch_means)], [1.0], gain, error)]
    if (early := steps // 4) and batch_errors:
        weights = np.repeat([-1 / early, 1 / (steps - early)], [early, steps - early])
        rise_error = math.sqrt(np.mean(np.square(batch_errors)) * (weights @ weights))
        found.append(
            PilotMeasurement(range(steps), weights.tolist(), weights @ batch_means, rise_error)
        )
    return found
