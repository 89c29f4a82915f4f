"""The model of a training's gain. docs/method.md has it on one page.

It draws many futures. In each, the policy shifts towards its reach at the trainer's pace, and the
starts turn that shift into reward. Measurements of a training then reweigh them.
"""

import zlib
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from grpo_probe.arrays import Array
from grpo_probe.probe.analysis.forecast.starts import SpreadCurve, SuccessCurve
from grpo_probe.probe.analysis.forecast.summary import ProbeSummary, Successes, TaskSummary
from grpo_probe.probe.trainers.pace import Schedule

_LOG_SIGNALS = np.linspace(-12, 2.5, 291)
_SIGNAL_TAILS, _Z_TAILS = 2, 30  # degrees of freedom
_USUAL_DRAWS, _USUAL_DIRECTIONS = 8, 10
_UNSEEN_GROUPS = 0.025  # that vary; it is small since most policies that never vary never will
_RARE_SUCCESS_GROWTH = 2.5  # its logarithm's, for each std of shift
_MOST_TRUST_IN_TIES = 0.8
_LEAST_OF_A_SLOW_START = 0.4  # of a future's gain; a pilot that shows less scales all of it down


class Constants(NamedTuple):
    """`python -m benchmarks.forecast fit` finds them. A `_std` is that of the value's logarithm."""

    signal: float = 0.63
    signal_std: float = 0.92
    dilution_by_calls: float = 0.78
    dilution_by_directions: float = 1.1
    reach_by_signal: float = 2.0
    success_reach: float = 24.0
    success_reach_std: float = 1.0
    margins_beyond: float = 2.6
    margins_beyond_std: float = 1.0
    spread_reach_std: float = 0.49
    approach: float = 0.66
    unsolved_odds: float = 0.096
    unsolved_odds_std: float = 0.94


FITTED = Constants()


class TaskFutures:
    """The futures of one task. Every array is (futures,), or (budgets, futures)."""

    def __init__(self, name: str, summary: ProbeSummary, constants: Constants, count: int) -> None:
        task = summary.tasks[name]
        self.summary, self._draws, self._count = task, summary.draws, count
        cumulative = signal_likelihood(task, summary, constants).cumsum()
        log_signal = np.interp(ranks(count, "signal") * cumulative[-1], cumulative, _LOG_SIGNALS)
        self._signal = np.exp(log_signal) / constants.signal  # as a multiple of the usual one
        self._learnable = (2 * self._signal / (1 + self._signal)) ** constants.reach_by_signal
        self._curve: SuccessCurve | SpreadCurve
        if isinstance(task.starts, Successes):
            # Few policies can learn away all of their failures, however long they train.
            luck = constants.unsolved_odds_std * normals(count, "unsolved")
            solvable = 1 / (1 + constants.unsolved_odds * np.exp(luck))
            self._curve = SuccessCurve(task.starts, ranks(count, f"starts of {name}"), solvable)
        else:
            self._curve = SpreadCurve(task.starts)
        self._reach, self._approach = self._draw_reach(constants), constants.approach
        self._flat_share = _flat_shares(task.groups, task.varied_groups, count)
        self._lead = np.zeros(count)
        if task.usual_lead is not None:
            lead, error = task.usual_lead
            self._lead = np.maximum(lead + error * normals(count, f"lead of {name}"), 0)
        # What a pilot has shown: at this shift, these gains at least, or a share of the model's.
        self._shown_shift = self._shown_share = np.ones(count)
        self._shown_gain = self._shown_usual_gain = np.zeros(count)

    def _draw_reach(self, constants: Constants) -> Array:
        """The shift at which the training would end."""
        starts, luck = self.summary.starts, normals(self._count, "reach")
        if isinstance(starts, Successes):
            reach = constants.success_reach * np.exp(constants.success_reach_std * luck)
            return np.asarray(reach * self._learnable)
        # Draws that crowd under the best one have met a limit, and a best one far ahead has not.
        beyond = constants.margins_beyond * np.exp(constants.margins_beyond_std * luck)
        scatter = np.exp(constants.spread_reach_std * normals(self._count, "scatter"))
        reach = (starts.lead + starts.margin * beyond) * scatter * self._learnable
        # The very same best reward, over again, is likely to be the most that there is.
        is_limited = ranks(self._count, "ties") < min(2 * starts.tied_share, _MOST_TRUST_IN_TIES)
        limit = (starts.lead + starts.margin) * np.minimum(self._learnable, 1)
        return np.asarray(np.maximum(np.where(is_limited, limit, reach), 1e-12))

    def _unchecked_shifts(self, schedule: Schedule, episodes: Sequence[float] | Array) -> Array:
        """Those of a policy that had no end to its reach."""
        pace, count = schedule.pace, self._count
        speed = np.exp(pace.iterations_std * normals(count, f"pace of {schedule.trainer}"))
        speed *= (schedule.batch / pace.batch) ** pace.by_batch / pace.iterations
        speed *= (self._signal * self.summary.signal_kept) ** pace.by_signal
        steepness = np.exp(pace.steepness_std * normals(count, f"steepness of {schedule.trainer}"))
        progress = speed * np.array(episodes, dtype=float)[:, None] / schedule.batch
        # A batch in which no group varies teaches nothing, until such groups have become common.
        teaching = 1 - self._flat_share ** (schedule.batch / self._draws)
        delay = (1 / np.maximum(teaching, 1e-30) - 1) / _RARE_SUCCESS_GROWTH
        progress = np.maximum(teaching * progress, progress - delay) * self.summary.can_vary
        return np.asarray(progress ** (pace.steepness * steepness))

    def shifts(self, schedule: Schedule, episodes: Sequence[float] | Array) -> Array:
        """They begin as the unchecked ones, and come ever more slowly towards the reach."""
        unchecked = self._unchecked_shifts(schedule, episodes) / (self._approach * self._reach)
        return np.asarray(self._reach * -np.expm1(-self._approach * np.log1p(unchecked)))

    def gains(self, schedule: Schedule, episodes: Sequence[float] | Array) -> Array:
        """Of the best weights so far, under the cell's own sampler."""
        return self._gains_at(self.shifts(schedule, episodes))

    def usual_gains(self, schedule: Schedule, episodes: Sequence[float] | Array) -> Array:
        """It heads for the same end as the sampler, and covers the same share of its own way."""
        in_the_end = self._gains_at(self._reach)
        share = np.maximum(in_the_end - self._lead, 0) / np.maximum(in_the_end, 1e-300)
        shifts = self.shifts(schedule, episodes)
        shown = self._shown_usual_gain * self._share_shown(shifts)
        task, sampled = self.summary, self._gains_at(shifts)
        # From behind, it also makes up as much of its lag as the sampler gains of its room.
        lag = max(-task.usual_lead[0], 0) if task.usual_lead else 0
        made_up = lag * np.minimum(sampled / max(task.room, 1e-300), 1)
        gains = np.maximum(share * sampled + made_up, shown)
        if task.has_ceiling and task.usual_mean is not None:
            gains = np.minimum(gains, max(task.mean + task.room - task.usual_mean, 0))
        return np.asarray(gains)

    def gains_without_a_guess(self, schedule: Schedule, episodes: Sequence[float] | Array) -> Array:
        """As if the reward had no limit but a known ceiling, whatever its draws suggest."""
        if isinstance(self.summary.starts, Successes):
            return self.gains(schedule, episodes)
        unlimited = self._unchecked_shifts(schedule, episodes) * np.minimum(self._learnable, 1)
        return self._gains_at(np.maximum(unlimited, self.shifts(schedule, episodes)))

    def show(self, schedule: Schedule, episodes: float, gains: Array, usual_gains: Array) -> None:
        """Record that the policy reached these gains, whatever the model gave it."""
        self._shown_shift = np.maximum(self.shifts(schedule, [episodes])[0], 1e-300)
        least = _LEAST_OF_A_SLOW_START * self._curve.gains(self._shown_shift)
        self._shown_share = np.divide(gains, least, np.ones(self._count), where=least > 0).clip(
            0, 1
        )
        self._shown_gain, self._shown_usual_gain = gains, usual_gains

    def _share_shown(self, shifts: Array) -> Array:
        return np.asarray(np.minimum(shifts, self._shown_shift) / self._shown_shift)

    def _gains_at(self, shifts: Array) -> Array:
        gains = self._shown_share * self._curve.gains(shifts)
        gains = np.maximum(gains, self._shown_gain * self._share_shown(shifts))
        return np.asarray(gains.clip(0, self.summary.room if self.summary.has_ceiling else None))


class Futures:
    """A suite gains the mean of its tasks. Pooled, their differences would pass for room."""

    def __init__(self, summary: ProbeSummary, count: int, constants: Constants = FITTED) -> None:
        self.summary = summary
        self.tasks = {name: TaskFutures(name, summary, constants, count) for name in summary.tasks}
        self.weights = np.full(count, 1 / count)

    def gains(self, schedule: Schedule, episodes: Sequence[float] | Array) -> Array:
        """(budgets, futures)"""
        total = sum(task.gains(schedule, episodes) for task in self.tasks.values())
        return np.asarray(total / len(self.tasks))


def signal_likelihood(task: TaskSummary, summary: ProbeSummary, constants: Constants) -> Array:
    """The prior density of each of `_LOG_SIGNALS`, times the likelihood of the read's z."""
    density = student(_LOG_SIGNALS - np.log(constants.signal), constants.signal_std, _SIGNAL_TAILS)
    if (read := task.signal) is None:
        return density
    # The cosine of two random vectors has a variance of one over their number of directions.
    pairs = read.varied_groups * (read.varied_groups - 1) / 2
    directions = max(1.0, 1 / (pairs * read.cosine_error**2))
    dilution = summary.calls**constants.dilution_by_calls
    dilution *= (directions / _USUAL_DIRECTIONS) ** constants.dilution_by_directions
    # At the usual draws, half of a group's noise is taken to be its start's, which more draws keep.
    dilution *= (1 + _USUAL_DRAWS / summary.draws) / 2
    signal_to_noise = np.exp(_LOG_SIGNALS) / dilution
    expected_z = signal_to_noise / (1 + signal_to_noise) / read.cosine_error
    return density * student(read.z - expected_z, np.sqrt(1 + expected_z / 2), _Z_TAILS)


def student(deviation: Array, scale: Array | float, tails: float) -> Array:
    """Its density, up to a constant."""
    return np.asarray((1 + (deviation / scale) ** 2 / tails) ** (-(tails + 1) / 2) / scale)


@lru_cache(32)
def ranks(count: int, of_what: str) -> Array:
    """The same for every forecast, so that two cells differ only by what was measured."""
    rng = np.random.default_rng(zlib.crc32(of_what.encode()))
    return (rng.permutation(count) + 0.5) / count


@lru_cache(32)
def normals(count: int, of_what: str) -> Array:
    from scipy.special import ndtri

    return np.asarray(ndtri(ranks(count, of_what)))


@lru_cache(32)
def _flat_shares(groups: int, varied_groups: int, count: int) -> Array:
    rng = np.random.default_rng(0)
    return rng.beta(groups - varied_groups + 0.5, varied_groups + _UNSEEN_GROUPS, count)
