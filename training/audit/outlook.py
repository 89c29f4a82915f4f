"""Where a running training will end: the forecast's futures, weighed by its log so far."""

import itertools

import numpy as np

from grpo_probe.arrays import Array
from grpo_probe.probe.analysis.forecast.model import Futures, normals, ranks
from grpo_probe.probe.analysis.forecast.narrowing import Measurement, narrow
from grpo_probe.training.audit.curves import WAVER_ITERATIONS, Curve, wander_sd
from grpo_probe.training.audit.priors import Prior

_FUTURES, _FUTURES_OF_A_SUITE = 10_000, 2_000
_BLOCKS = 6
_LATE_STD = 0.5  # of the logarithm of what is still to be gained, beyond the model's own
_WAVER = 0.08  # how far a curve strays from any smooth one, as a share of its rise
_WAVER_STD = 0.9  # of its logarithm
_FINAL_VALUES = 3  # the score at a step is taken as the mean of about so many logged values
_SECOND_WIND_SHARE = 0.15


class Outlook:
    """Steps are the log's own. Every array of scores is (steps, futures)."""

    def __init__(self, curve: Curve, prior: Prior) -> None:
        self._curve, self._prior = curve, prior
        self._count = _FUTURES if len(prior.summary.tasks) == 1 else _FUTURES_OF_A_SUITE
        self._futures = Futures(prior.summary, self._count, prior.constants)
        self._noise = curve.noise
        blocks = _blocks(len(curve.steps))
        steps = np.array(curve.steps, float)
        means = np.array([curve.values[block].mean() for block in blocks])
        # Each future has its own, so a log that keeps to a smooth curve is trusted more.
        shares = _WAVER * np.exp(_WAVER_STD * normals(self._count, "wavering"))
        self._waver = np.maximum(shares * np.ptp(means), wander_sd(curve.values))
        rises = [self._rise(*pair) for pair in itertools.pairwise(blocks)]
        narrow(self._futures, prior.schedule, rises)
        self.weights = self._futures.weights

        # Each future goes on from the level of the last values, less what it gained among them.
        recent = slice(-max(2, len(steps) // 8), None)
        self._now = self._gains(steps[-1:])
        lag = self._now - self._gains(_few(steps[recent])).mean(axis=0)
        error = self._noise / len(steps[recent]) ** 0.5
        self.level = curve.values[recent].mean() + lag + error * normals(self._count, "level")

    def _episodes(self, steps: Array) -> Array:
        return np.asarray(np.maximum(steps - self._curve.origin, 0) * self._prior.schedule.batch)

    def _gains(self, steps: Array) -> Array:
        return self._futures.gains(self._prior.schedule, self._episodes(steps))

    def _rise(self, earlier: slice, later: slice) -> Measurement:
        steps, values = np.array(self._curve.steps, float), self._curve.values
        before, after = _few(steps[earlier]), _few(steps[later])
        weights = np.repeat([-1 / len(before), 1 / len(after)], [len(before), len(after)])
        counts = len(values[earlier]), len(values[later])
        error = np.hypot(self._noise * np.sqrt(1 / counts[0] + 1 / counts[1]), self._waver)
        episodes = self._episodes(np.concatenate([before, after]))
        rise = values[later].mean() - values[earlier].mean()
        return Measurement(episodes.tolist(), weights.tolist(), float(rise), error)

    def before_the_log(self, steps: Array) -> Array:
        """The scores that the prior alone expected. These futures all weigh alike."""
        return np.asarray(self._prior.summary.mean + self._gains(steps))

    def gains_to_come(self, steps: Array) -> Array:
        """What each future learns from now on."""
        curve, count = self._curve, self._count
        gains = np.maximum(self._gains(steps) - self._now, 0)
        gains *= np.exp(_LATE_STD * normals(count, "late"))
        # Real trainings waver for a long while, and then rise again as a new one would.
        share = _SECOND_WIND_SHARE
        if curve.counts_iterations:
            share *= min(1.0, 2 * WAVER_ITERATIONS / curve.span) ** 2
        anew = self._gains(steps - curve.steps[-1] + curve.origin)
        if curve.is_success_rate:
            room = np.maximum(1 - self.level, 0)
            anew = anew * room / max(1 - self._prior.summary.mean, 1e-3)
        gains = np.where(ranks(count, "second wind") < share, np.maximum(anew, gains), gains)
        return np.asarray(np.minimum(gains, room) if curve.is_success_rate else gains)

    def scores(self, steps: Array) -> Array:
        """With the wavering and the noise that the log will show."""
        ahead = np.minimum((steps[:, None] - self._curve.steps[-1]) / self._curve.span, 1)
        std = np.sqrt(ahead * self._waver**2 + self._noise**2 / _FINAL_VALUES)
        scores = self.level + self.gains_to_come(steps) + std * normals(self._count, "waver")
        return np.asarray(scores.clip(0, 1) if self._curve.is_success_rate else scores)


def _blocks(count: int) -> list[slice]:
    """The first is short, since a curve bends most there."""
    edges = np.unique(np.ceil(count * np.linspace(0, 1, _BLOCKS + 1) ** 1.3).astype(int))
    return [slice(first, stop) for first, stop in itertools.pairwise(edges.tolist())]


def _few(steps: Array) -> Array:
    """At most three that stand for them all."""
    return steps if len(steps) <= 3 else np.quantile(steps, [1 / 6, 1 / 2, 5 / 6])
