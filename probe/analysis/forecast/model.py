"""The model of a training's gain. docs/method.md has it on one page.

It draws many futures, each with its own signal, reach, pace and drift, and a pilot then reweighs
them. A step is one update on 16 groups, at the default KL.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from grpo_probe.arrays import Array

CONSTANTS_FILE = Path(__file__).with_name("constants.json")
GROUPS_A_STEP, USUAL_DRAWS, USUAL_DIRECTIONS = 16, 8, 10.0
FITTED_STEPS = 196  # the length of the trainings behind the constants
_LOG_SIGNALS = np.linspace(-12, 2.5, 581)
_UNSEEN_GROUPS = 0.05  # that vary; it is small since most policies that never vary never will
_MISFIT = 0.2  # of a curve's shape, as a share of the gain; it lets a pilot overrule the model
_SIGNAL_TAILS, _Z_TAILS, _DRIFT_TAILS, _PILOT_TAILS = 2, 30, 3, 5  # degrees of freedom


class Constants(BaseModel, frozen=True):
    """`python -m benchmarks.forecast fit` writes them. A `_std` is the scale of that value."""

    log_signal: float
    log_signal_std: float
    dilution_by_calls: float
    dilution_by_directions: float
    pace_by_signal: float
    log_pace_binary: float
    log_pace_shaped: float
    log_pace_std: float
    log_steepness_std: float
    log_reach_binary: float
    log_tails_beyond: float
    log_half_signal: float
    log_reach_std: float
    log_share_std: float
    drift: float
    drift_std: float
    log_late_std: float


@cache
def fitted_constants() -> Constants:
    return Constants.model_validate_json(CONSTANTS_FILE.read_bytes())


class ProbeSummary(NamedTuple):
    """All that a probe has measured of one cell, for one method. Rewards are in their own unit."""

    mean: float
    top: float  # a binary reward's higher value, or else the mean of the best episodes
    tail: float  # how far that lies above nine tenths of the episodes
    bottom: float | None  # a binary reward's lower value
    trials: float  # the independent episodes that the mean is worth
    spread: float  # the mean std of a group
    groups: int
    varied_groups: int
    draws: int
    ticks: float  # of an episode
    calls: float  # of the policy, in an episode
    z: float | None  # None if there is no read
    directions: float = USUAL_DIRECTIONS  # over which the gradient's noise is spread
    signal_kept: float = 1.0  # by a task that shares each batch with others
    can_vary: bool = True  # false if the draws take identical actions

    @property
    def room(self) -> float:
        return max(0.0, self.top - self.mean)


class PilotMeasurement(NamedTuple):
    """What a pilot measured: the sum of its gains at these steps, under these weights."""

    steps: Sequence[float]
    weights: Sequence[float]
    value: float
    error: float


def signal_likelihood(summary: ProbeSummary, constants: Constants) -> Array:
    """The prior density of each of `_LOG_SIGNALS`, times the likelihood of the read's z."""
    density = _student(_LOG_SIGNALS - constants.log_signal, constants.log_signal_std, _SIGNAL_TAILS)
    if summary.z is None:
        return density
    exposure = summary.varied_groups * summary.draws / USUAL_DRAWS
    dilution = summary.calls**constants.dilution_by_calls
    dilution *= (summary.directions / USUAL_DIRECTIONS) ** constants.dilution_by_directions
    expected_z = np.exp(_LOG_SIGNALS) * exposure / dilution
    return density * _student(summary.z - expected_z, np.sqrt(1 + expected_z / 2), _Z_TAILS)


class Futures:
    """Equally likely trainings of one summary, until `narrow` weighs them."""

    def __init__(self, summary: ProbeSummary, constants: Constants, count: int = 4_000) -> None:
        c, (rank, of_pace, of_steepness, of_reach, of_share, of_drift) = constants, _chances(count)
        rng, self._late_std = np.random.default_rng(1), c.log_late_std
        cumulative = signal_likelihood(summary, c).cumsum()
        log_signal = np.interp(rank * cumulative[-1], cumulative, _LOG_SIGNALS)
        log_pace = c.pace_by_signal * (log_signal + np.log(summary.signal_kept))
        log_pace += c.log_pace_std * of_pace
        self._steepness, log_reach = (
            np.exp(c.log_steepness_std * of_steepness),
            c.log_reach_std * of_reach,
        )
        self._gap = None if summary.bottom is None else summary.top - summary.bottom
        if self._gap is None:
            # Rewards that pile up under the best have met a ceiling, and a long tail has not.
            headroom = summary.room + summary.tail * np.exp(c.log_tails_beyond + log_reach)
            learnable = 1 / (
                1 + np.exp(c.log_half_signal - log_signal - c.log_share_std * of_share)
            )
            self._reach = headroom * learnable
            log_pace += c.log_pace_shaped
        else:
            failures = summary.trials * min(summary.room / self._gap, 1.0)
            self._success = rng.beta(summary.trials - failures + 0.5, failures + 0.5, count)
            self._reach = np.exp(log_reach + c.log_reach_binary)  # in log-odds
            log_pace += c.log_pace_binary
        flat_groups = summary.groups - summary.varied_groups
        flat = rng.beta(flat_groups + 0.5, summary.varied_groups + _UNSEEN_GROUPS, count)
        # A step in which no group varies has no gradient.
        self._pace = np.exp(log_pace) * (1 - flat**GROUPS_A_STEP) * summary.can_vary
        self._drift = summary.spread * (c.drift + c.drift_std * of_drift)
        self._correction, self._log_late, self._pilot_steps = np.zeros(count), np.zeros(count), 1.0
        self.weights = np.full(count, 1 / count)

    def gains(self, steps: Sequence[float]) -> Array:
        """(steps, futures): the gain in reward after each number of steps."""
        at = np.array(steps, dtype=float)[:, None]
        progress = (self._pace * at) ** self._steepness
        share_seen = np.minimum(at / self._pilot_steps, 1)
        share_late = 1 - self._pilot_steps / np.maximum(at, self._pilot_steps)
        learned = self._reach * progress / (1 + progress) * np.exp(self._log_late * share_late)
        unlearned = self._drift * np.sqrt(at / FITTED_STEPS) + self._correction * share_seen
        if self._gap is None:
            return np.asarray(learned + unlearned)
        success = self._success / (self._success + (1 - self._success) * np.exp(-learned))
        return np.asarray(
            self._gap * ((success + unlearned / self._gap).clip(0, 1) - self._success)
        )

    def narrow(self, held_out: PilotMeasurement, *others: PilotMeasurement) -> float:
        """Weigh the futures by a pilot, and return how likely the model found that pilot.

        A curve may depart from the model's shape, so each is also moved towards the held-out gain,
        and may stray again after the pilot's last step.
        """
        likelihood, moves = self.weights, []
        for each in (held_out, *others):
            expected = np.array(each.weights) @ self.gains(each.steps)
            misfit = (_MISFIT * np.maximum(abs(expected), abs(each.value))) ** 2
            variance = np.maximum(misfit + each.error**2, 1e-30)
            likelihood = likelihood * _student(each.value - expected, variance**0.5, _PILOT_TAILS)
            moves.append(misfit / variance * (each.value - expected))
        self._correction, self._pilot_steps = moves[0], held_out.steps[-1]
        self._log_late = np.random.default_rng(2).normal(0, self._late_std, len(likelihood))
        self.weights = likelihood / likelihood.sum()
        return float(likelihood.sum())


@cache
def _chances(count: int) -> tuple[Array, ...]:
    """The same for every forecast, so that two cells differ only by what was measured."""
    rng, rank = np.random.default_rng(0), (np.arange(count) + 0.5) / count
    return rank, *rng.normal(size=(4, count)), rng.standard_t(_DRIFT_TAILS, count)


def _student(deviation: Array, scale: Array | float, tails: float) -> Array:
    """Its density, up to a constant."""
    return np.asarray((1 + (deviation / scale) ** 2 / tails) ** (-(tails + 1) / 2) / scale)
