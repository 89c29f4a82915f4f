"""What a shift of the policy is worth in reward, start by start."""

from functools import cache, lru_cache

import numpy as np

from grpo_probe.arrays import Array
from grpo_probe.probe.analysis.forecast.summary import Spreads, Successes

# A start succeeds when its own level, plus a draw's standard normal luck, is above 0. The levels
# are normal, but for a share of stuck starts, which nothing solves. These are the values tried.
_LEVELS = np.linspace(-6, 6, 97)
_PROBITS = np.linspace(-4.5, 4.5, 73)  # of the success rate of the starts that are not stuck
_LEVEL_STDS = np.array([0.1, 0.3, 0.5, 0.7, 1, 1.4, 2, 3, 4.5, 7, 12])
_STUCK_SHARES = np.array([0, 0.03, 0.07, 0.12, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9])
_PROBIT_PRIOR_STD, _NONE_STUCK_PRIOR = 1.5, 0.6
USUAL_LEVEL_STD = 1.0  # starts that are more alike than this are not taken to learn any faster


class SuccessCurve:
    """Each future has its own levels of the starts, drawn from what the groups leave possible."""

    def __init__(self, starts: Successes, ranks: Array, solvable: Array) -> None:
        posterior = _posterior(starts)
        cumulative = posterior.cumsum()
        drawn = np.searchsorted(cumulative, ranks * cumulative[-1])
        stuck, level_std, probit = np.unravel_index(drawn, posterior.shape)
        self._probit = _PROBITS[probit]
        self._most = starts.gap * solvable * (1 - _STUCK_SHARES[stuck])
        # Starts that lie far apart need more shift, and fewer of them vary and so teach it.
        level_variance = np.maximum(_LEVEL_STDS[level_std], USUAL_LEVEL_STD) ** 2
        self._width = (1 + level_variance) / np.hypot(1, USUAL_LEVEL_STD)

    def gains(self, shifts: Array) -> Array:
        """Both are (..., futures)."""
        from scipy.special import ndtr

        after = ndtr(self._probit + shifts / self._width)
        return np.asarray(self._most * (after - ndtr(self._probit)))


class SpreadCurve:
    """A start gains its own std for each std of shift, and levels off under its ceiling."""

    def __init__(self, starts: Spreads) -> None:
        self._bands = starts.bands

    def gains(self, shifts: Array) -> Array:
        """Both are (..., futures)."""
        total = np.zeros_like(shifts)
        for std, room in self._bands:
            if room is None:
                total += std * shifts
            elif room > 0:
                total += room * np.tanh(std * shifts / room)
        return total


@lru_cache(512)
def _posterior(starts: Successes) -> Array:
    """(stuck shares, level stds, probits), up to a constant."""
    from scipy.special import log_ndtr

    successes, draws, counts = np.array(starts.groups).T
    levels = _LEVELS[:, None]
    at_level = np.exp(successes * log_ndtr(levels) + (draws - successes) * log_ndtr(-levels))
    stuck = _STUCK_SHARES[:, None, None, None]
    chances = (1 - stuck) * (_shares_at_levels() @ at_level) + stuck * (successes == 0)
    log_posterior = np.log(np.maximum(chances, 1e-300)) @ counts + _log_prior()
    return np.asarray(np.exp(log_posterior - log_posterior.max()))


@cache
def _shares_at_levels() -> Array:
    """(level stds, probits, levels). The outermost levels stand for all beyond them."""
    from scipy.special import ndtr

    edges = np.array([-np.inf, *(_LEVELS[1:] + _LEVELS[:-1]) / 2, np.inf])
    stds = _LEVEL_STDS[:, None, None]
    means = _PROBITS[:, None] * np.hypot(1, stds)
    return np.asarray(np.diff(ndtr((edges - means) / stds)))


@cache
def _log_prior() -> Array:
    stuck = np.exp(-3 * _STUCK_SHARES)
    stuck *= (1 - _NONE_STUCK_PRIOR) / stuck[1:].sum()
    stuck[0] = _NONE_STUCK_PRIOR
    of_stds = -0.5 * np.log(_LEVEL_STDS[:, None] / USUAL_LEVEL_STD) ** 2
    of_probits = -0.5 * (_PROBITS / _PROBIT_PRIOR_STD) ** 2
    return np.asarray(np.log(stuck)[:, None, None] + of_stds + of_probits)
