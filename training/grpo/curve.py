"""The learning curve on the validation starts: its points, its best, and where it is heading."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from pydantic import BaseModel

from grpo_probe.arrays import Array
from grpo_probe.probe.analysis.measure.statistics import NORMAL_975, student_interval
from grpo_probe.probe.analysis.measure.strata import Strata
from grpo_probe.sim.start import Start
from grpo_probe.training.grpo.results import CurvePoint, Gain, Trend

_FEWEST_STARTS = 10
_SLIGHT = 0.1  # a change under this share of the whole gain is neither a rise nor a fall
_LEVEL_SHARE_OF_GAIN, _LEVEL_SHARE_OF_EFFECT = 0.25, 0.5


class Scores(BaseModel):
    """For each validation start, in their order. A broken episode's reward is None."""

    rewards: list[float | None]
    successes: list[bool | None]
    goals: list[float | None] = []  # under the usual evaluation


class MeanWithError(NamedTuple):
    mean: float
    error: float  # the standard error


def paired_gain(starts: Sequence[Start], before: Array, after: Array) -> Gain | None:
    """The gain between two (starts,) arrays. A start with a NaN in either is left out."""
    known = np.flatnonzero(~np.isnan(before + after)).tolist()
    if len(known) < 2:
        return None
    before, after, changes = before[known], after[known], (after - before)[known]
    keys = {"seed": [starts[n].seed for n in known], "task": [starts[n].task or "" for n in known]}
    strata, is_a_share = Strata.of(pl.DataFrame(keys)), bool(np.isin([before, after], (0, 1)).all())
    return Gain(
        before=before.mean(),
        after=after.mean(),
        gain=changes.mean(),
        ci95=strata.mean_interval(changes, 1.0 if is_a_share else None),
        p=_chance_of(changes, is_a_share),
        is_a_share=is_a_share,
    )


def _chance_of(changes: Array, is_a_share: bool) -> float:
    """The two-sided p of paired changes: McNemar's exact test for a share, and else Student's."""
    from scipy.special import bdtr, stdtr

    moved = int(np.count_nonzero(changes))
    if not moved:
        return 1.0
    if is_a_share:
        return min(1.0, 2 * float(bdtr(min((changes > 0).sum(), (changes < 0).sum()), moved, 0.5)))
    error = max(changes.std(ddof=1) / math.sqrt(len(changes)), 1e-300)
    # Few changes that are not zero could all go one way by chance, whatever their size.
    return max(2 * float(stdtr(len(changes) - 1, -abs(changes.mean()) / error)), 2.0 ** (1 - moved))


def _aligned(*lists: Sequence[float | None]) -> Array:
    """(lists, starts), over the starts that all have. `held-out-seeds` may have been changed."""
    return np.array([each[: min(map(len, lists))] for each in lists], dtype=float)


def points(scores: Mapping[int, Scores], starts: Sequence[Start]) -> list[CurvePoint]:
    """The curve: each step's gain over step 0, which has a score for every one of `starts`."""
    found = []
    for step, each in sorted(scores.items()):
        successes = _aligned(scores[0].successes, each.successes)
        successes = successes if np.isnan(successes).all() else np.nan_to_num(successes)
        point = CurvePoint(
            step=step,
            reward=paired_gain(starts, *_aligned(scores[0].rewards, each.rewards)),
            success=paired_gain(starts, *successes),
            goal=paired_gain(starts, *_aligned(scores[0].goals, each.goals)),
            broken=each.rewards.count(None) / len(each.rewards),
        )
        found.append(point)
    return found


def is_better(new: Scores, old: Scores) -> bool:
    """Whether `new` is higher on the goal, or level on that and higher on the reward."""
    for scores in _aligned(new.goals, old.goals), _aligned(new.rewards, old.rewards):
        if not scores.size:
            continue
        if np.isnan(scores[0]).all():
            return False
        # A broken episode counts as the worst, so it never pays.
        ours, theirs = np.nan_to_num(scores, nan=np.nanmin(scores)).mean(axis=1)
        if ours != theirs:
            return bool(ours > theirs)
    return False


def change_since(best: Scores, now: Scores, starts: Sequence[Start]) -> tuple[Gain | None, ...]:
    """The gain in the goal, and that in the reward."""
    pairs = _aligned(best.goals, now.goals), _aligned(best.rewards, now.rewards)
    return tuple(paired_gain(starts, *each) for each in pairs)


def trend(
    scores: Mapping[int, Scores], batches: Mapping[int, MeanWithError], effect: float | None
) -> Trend:
    """Where the curve is heading. `batches`, the training rewards by step, add to its evidence."""
    steps = sorted(scores)
    if len(steps) < 3:
        return "unsure"
    rewards = _aligned(*(scores[step].rewards for step in steps))
    rewards = rewards[:, ~np.isnan(rewards).any(axis=0)]
    if rewards.shape[1] < _FEWEST_STARTS:
        return "unsure"
    means = rewards.mean(axis=1)
    whole_gain = float(means.max() - means[0])
    peak = int(means[:-1].argmax())
    # The peak was picked among the earlier points, so they share the error rate.
    fall, _ = student_interval(rewards[peak] - rewards[-1], 0.025 / (len(steps) - 1))
    if fall > 0 and means[peak] - means[-1] > _SLIGHT * whole_gain:
        return "fallen"
    first = max(n for n, step in enumerate(steps) if 2 * step <= steps[-1])
    late = _late_change(steps[first:], rewards[first:], batches)
    margin = NORMAL_975 * late.error
    level = max(_LEVEL_SHARE_OF_GAIN * whole_gain, _LEVEL_SHARE_OF_EFFECT * (effect or 0))
    if abs(late.mean) <= max(margin, _SLIGHT * whole_gain):
        return "levelled" if late.mean + margin <= level else "unsure"
    if late.mean < 0:
        return "fallen"
    # The line may owe its rise to points from before the curve flattened.
    _, most = student_interval(rewards[-1] - rewards[-2], 0.05)
    stretches = (steps[-1] - steps[first]) / (steps[-1] - steps[-2])
    return "levelled" if stretches * most <= _LEVEL_SHARE_OF_GAIN * whole_gain else "rising"


def _late_change(
    steps: list[int], rewards: Array, batches: Mapping[int, MeanWithError]
) -> MeanWithError:
    """The rise of a straight line over these steps, by (steps, starts) rewards and the batches."""
    span = steps[-1] - steps[0]
    by_start = span * _slope_weights(steps) @ rewards
    paired = MeanWithError(
        float(by_start.mean()), float(by_start.std(ddof=1)) / math.sqrt(len(by_start))
    )
    late = {step: each for step, each in batches.items() if step >= steps[0]}
    if len(late) < 3 or not paired.error:
        return paired
    means, errors = np.array(list(late.values())).T
    weights = span * _slope_weights(list(late))
    variance = float(np.mean(errors**2) * np.sum(weights**2))
    if not variance:
        return paired
    precision = paired.error**-2 + 1 / variance
    rise = (paired.mean * paired.error**-2 + weights @ means / variance) / precision
    return MeanWithError(float(rise), precision**-0.5)


def _slope_weights(steps: Sequence[int]) -> Array:
    centred = np.array(steps) - np.mean(steps)
    return np.asarray(centred / np.sum(centred**2))
