"""Find where a run left its stable range: its score fell far below the level that it had held."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from grpo_probe.training.audit import metrics
from grpo_probe.training.audit.curves import (
    Curve,
    medians_of_three,
    noise_sd,
    running_means,
    wander_sd,
)
from grpo_probe.training.audit.goal import risen_reward
from grpo_probe.training.audit.results import FEWEST_STEPS, Remark, remark
from grpo_probe.training.audit.runs import Run

_NARROWEST = 3  # window of values
_NEARBY = 5  # values on either side of a window, which show its noise
_STANDARD_ERRORS = 5.5
_SHARE_OF_THE_LEVEL = 1 / 2
_SHARE_OF_THE_GAIN = 3 / 4
_SHARE_OF_THE_RANGE = 1 / 4
_NOISES_OF_A_GAIN, _NOISES_OF_A_LOSS = 8, 20  # the second is for a run that has gained nothing
_DECLINE_OF_A_COLLAPSE = 0.4  # so a fifth of the level


class _Fall(NamedTuple):
    high: slice  # of the curve's values
    low: slice


def collapse(run: Run, curve: Curve) -> Remark | None:
    """The curve's collapse, or else a lesser decline that lasts to its end."""
    curve = _after_the_first_episodes(run, curve)
    if len(curve.steps) < FEWEST_STEPS:
        return None
    every = list(_largest_falls(curve))
    falls = [fall for fall in every if _is_collapse(curve, fall)]
    # A fall that lasts to the end matters more than one that the run came back from.
    fall = min(falls, key=lambda each: _has_recovered(curve, each), default=None)
    if fall is not None:
        return _remark(run, curve, fall, "collapse")
    to_the_end = (each for each in every if each.low.stop == len(curve.steps))
    fall = next((each for each in to_the_end if _is_decline(curve, each)), None)
    return None if fall is None else _remark(run, curve, fall, "decline")


def _largest_falls(curve: Curve) -> Iterator[_Fall]:
    """At each width of window, the falls to the worst point and to the end, from the best before.

    The first value is also a level by itself: a good checkpoint can be ruined by one update.
    """
    count = len(curve.steps)
    smooth = np.pad(medians_of_three(curve.values), 1, "edge")
    # A level must have been held for a share of the run so far, or a lucky streak would be one.
    stops = np.arange(_NARROWEST, count + 1)
    starts = stops - np.clip(stops // 4, _NARROWEST, max(_NARROWEST, curve.tenth))
    sums = np.cumsum(np.r_[0, smooth])
    held = (sums[stops] - sums[starts]) / (stops - starts)
    widths = {max(_NARROWEST, count // share) for share in (4, 10, 30, 100, count)}
    for width in sorted(widths, key=lambda each: (each > max(curve.tenth, _NARROWEST), -each)):
        means = running_means(smooth, width)
        later = means[_NARROWEST:]
        if len(later):
            drops = np.maximum.accumulate(held)[: len(later)] - later
            for index in int(drops.argmax()), len(later) - 1:
                high = int(held[: index + 1].argmax())
                low = index + _NARROWEST
                yield _Fall(slice(starts[high], stops[high]), slice(low, low + width))
        low = 1 + int(means[1:].argmin())
        yield _Fall(slice(0, 1), slice(low, low + width))


def _is_decline(curve: Curve, fall: _Fall) -> bool:
    """A smaller loss counts too, if the run ends in it and it has lasted a tenth of the run."""
    has_lasted = fall.low.stop - fall.low.start >= curve.tenth and not _has_recovered(curve, fall)
    return has_lasted and _is_collapse(curve, fall, _DECLINE_OF_A_COLLAPSE)


def _is_collapse(curve: Curve, fall: _Fall, size: float = 1) -> bool:
    high, low = (curve.values[window] for window in fall)
    # One wild value moves a mean, and a median hides a change in how often episodes succeed.
    best, worst = min(high.mean(), np.median(high)), max(low.mean(), np.median(low))
    drop = best - worst
    if drop <= max(_large_loss(curve, best, size), _least_for_a_rate(curve, (best + worst) / 2)):
        return False
    bottom, top = np.percentile(curve.values, [5, 95])
    if _has_recovered(curve, fall):
        around = curve.values[fall.low.start - 1 : fall.low.stop + 1]
        is_brief = (around < best - drop / 2).sum() < max(_NARROWEST, len(curve.steps) // 100)
        if is_brief or drop <= _SHARE_OF_THE_RANGE * (top - bottom):
            return False
    elif drop <= _SHARE_OF_THE_LEVEL * (best - bottom):  # A return may have climbed through 0.
        return False
    return bool(drop > _STANDARD_ERRORS * _standard_error(curve, fall))


def _large_loss(curve: Curve, level: float, size: float) -> float:
    """Half of the level. A score that is no rate may have an offset, so its gain counts too."""
    half = size * _SHARE_OF_THE_LEVEL * abs(level)
    gain = level - curve.values[: curve.tenth].mean()
    most_of_the_gain = size * _SHARE_OF_THE_GAIN * gain
    if 0 < -level < 5 * gain:
        return float(min(half, most_of_the_gain))
    if curve.is_success_rate:
        return half
    noise = noise_sd(curve.values)
    has_gained = gain > _NOISES_OF_A_GAIN * noise
    least = (_NOISES_OF_A_GAIN if has_gained else _NOISES_OF_A_LOSS) * noise
    return float(min(half, max(most_of_the_gain, least)))


def _least_for_a_rate(curve: Curve, rate: float) -> float:
    """A success rate is a count of episodes, which has noise that its curve may not show."""
    gaps = np.diff(np.unique(curve.values))
    if not curve.is_rate or not len(gaps):
        return 0.0
    if curve.name == metrics.SB3_SUCCESS:  # Four errors, for two means of 100 episodes.
        return float(4 * np.sqrt(2 * rate * (1 - rate) / 100))
    return min(3 * float(gaps.min()), 0.4)  # Among zeros, one lucky episode is no level.


def _standard_error(curve: Curve, fall: _Fall) -> float:
    """Of the difference between the two windows. Noise is often larger in one part of a run."""
    values, variance = curve.values, 0.0
    for window in fall:
        nearby = values[max(window.start - _NEARBY, 0) : window.stop + _NEARBY]
        variance += max(noise_sd(values), noise_sd(nearby)) ** 2 / (window.stop - window.start)
    return max(float(np.sqrt(variance)), np.sqrt(2) * wander_sd(values))


def _has_recovered(curve: Curve, fall: _Fall) -> bool:
    """Whether it ends with three quarters of the loss made good."""
    high, low = (curve.values[window].mean() for window in fall)
    return bool(np.median(curve.values[_end(curve, fall) :]) > high - (high - low) / 4)


def _end(curve: Curve, fall: _Fall) -> int:
    """Where the last window begins. It is short if the fall is recent."""
    count = len(curve.steps)
    return min(count - _NARROWEST, max(count - curve.tenth, fall.low.stop))


def _after_the_first_episodes(run: Run, curve: Curve) -> Curve:
    """rsl_rl's first episodes are short, so a return of penalties falls as they lengthen."""
    lengths = run.series(metrics.RSL_RL_LENGTH)
    if run.metrics[curve.name] != run.metrics.get(metrics.RSL_RL_RETURN) or not lengths:
        return curve
    is_short = np.array([lengths.get(n, np.inf) for n in curve.steps]) < 0.8 * max(lengths.values())
    first = int(np.argmin(is_short & (curve.values <= -curve.values.min() / 10)))
    return Curve(curve.name, curve.steps[first:], curve.values[first:])


def _remark(run: Run, curve: Curve, fall: _Fall, name: str) -> Remark:
    is_down = curve.values < sum(curve.values[window].mean() for window in fall) / 2
    while is_down[fall.high.stop - 1]:  # An early window may reach into the fall.
        fall = _Fall(slice(fall.high.start, fall.high.stop - 1), fall.low)
    # Noise may cross the halfway line before the fall does, so the onset is where it stays down.
    leading = np.cumsum(np.where(is_down, -1, 1)[fall.high.stop - 1 : fall.low.stop])
    onset = min(fall.high.stop + int(leading.argmax()), fall.low.stop - 1)
    has_recovered = _has_recovered(curve, fall)
    goes_on = fall.low.stop < len(curve.steps)
    return remark(
        name,
        [run.name],
        reason="recovered" if has_recovered else "lasting",
        steps=[curve.steps[onset], curve.steps[fall.low.stop - 1 if has_recovered else -1]],
        metric=curve.name,
        high=curve.level(fall.high),
        low=curve.level(fall.low),
        onset=curve.level(slice(onset, onset + 1)),
        end=curve.level(slice(_end(curve, fall), None)) if goes_on else None,
        has_recovered=has_recovered,
        has_reward_risen=curve.name in run.successes
        and bool(risen_reward(run, curve.steps[fall.high.start])),
        is_early=bool(fall.high.start == 0 and onset <= max(_NARROWEST, curve.tenth)),
    )
