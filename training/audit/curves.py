"""A score over the steps of a run, and the statistics that its checks share."""

import bisect
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from grpo_probe.training.audit import metrics
from grpo_probe.training.audit.runs import Run

Floats: TypeAlias = NDArray[np.float64]
_BLOCKS = 10
_MOST_ITERATIONS = 5_000  # a log with higher steps counts something else, such as ticks
WAVER_ITERATIONS = 150  # a real training's success may stall for so long, and then rise again
_NARROWEST = 3
_ERRORS_OF_A_RISE = 8
_FEWEST_FOR_THE_NOISE = 6
_USUAL_NOISE_OF_A_RATE = 0.025  # about that of 400 episodes


@dataclass(frozen=True)
class Curve:
    name: str
    steps: list[int]
    values: Floats

    @classmethod
    def of(cls, run: Run, name: str) -> Self:
        series = run.metrics[name]
        return cls(name, list(series), np.array(list(series.values()), np.float64))

    def since(self, step: int) -> "Curve":
        first = bisect.bisect_left(self.steps, step)
        return Curve(self.name, self.steps[first:], self.values[first:])

    @property
    def counts_iterations(self) -> bool:
        return self.steps[-1] <= _MOST_ITERATIONS

    @property
    def counts_from_the_start(self) -> bool:
        """Whether its steps are the iterations of a whole run, and not of one that was resumed."""
        spacing = self.span / max(1, len(self.steps) - 1)
        return self.counts_iterations and self.origin <= 2 * spacing + 1

    @property
    def origin(self) -> int:
        """The step at which its training is taken to begin."""
        return self.steps[0]

    @property
    def span(self) -> int:
        return self.steps[-1] - self.origin

    @property
    def noise(self) -> float:
        """The SD of one value. Second differences leave a short curve's rise out of it."""
        if len(self.steps) < _FEWEST_FOR_THE_NOISE and self.is_rate:
            return _USUAL_NOISE_OF_A_RATE
        bends = float(np.abs(np.diff(self.values, 2)).mean() * np.sqrt(np.pi / 12))
        return min(bends, noise_sd(self.values))

    @property
    def start(self) -> float:
        return float(self.values[: max(1, len(self.steps) // 25)].mean())

    @property
    def highest(self) -> float:
        """The best level that it has held."""
        return float(running_means(self.values, self.tenth).max())

    @property
    def is_rate(self) -> bool:
        return bool(self.values.min() >= 0 and self.values.max() <= 1)

    @property
    def is_success_rate(self) -> bool:
        """A return that has stayed between 0 and 1 so far may yet leave them."""
        return self.is_rate and self.name not in metrics.RETURNS

    @property
    def tenth(self) -> int:
        """How many values stand for its start, or its end."""
        return max(1, len(self.steps) // 10)

    def level(self, window: slice) -> dict[str, Any]:
        """The mean of some of its values, with their first and last step, as figures of a note."""
        steps = self.steps[window]
        return {"mean": float(self.values[window].mean()), "steps": [steps[0], steps[-1]]}


def running_means(values: Floats, width: int) -> Floats:
    sums = np.cumsum(np.r_[0, values])
    return np.asarray((sums[width:] - sums[:-width]) / width)


def medians_of_three(values: ArrayLike) -> Floats:
    """The median of each three neighbours, so that no single spike counts. It is two shorter."""
    windows = np.lib.stride_tricks.sliding_window_view(np.asarray(values, np.float64), 3)
    return np.asarray(np.median(windows, axis=1))


def noise_sd(values: Floats) -> float:
    """The jumps between steps measure the noise, whatever the trend. √π/2 turns them into an SD.

    The largest drop is left out, since it may be the very fall that is in question.
    """
    return float(np.abs(np.sort(np.diff(values))[1:]).mean() * np.sqrt(np.pi) / 2)


def wander_sd(values: Floats) -> float:
    """The SD of slow noise, as in a running mean, which neither jumps nor averages out.

    Second differences ignore a trend, and a low quantile of them ignores a collapse's bends.
    """
    if len(values) < 20 * _NARROWEST:  # The bends of one collapse would be most of them.
        return 0.0
    lag = max(_NARROWEST, len(values) // 25)
    means = running_means(values, lag)
    bends = means[2 * lag :] - 2 * means[lag:-lag] + means[: -2 * lag]
    return float(np.quantile(np.abs(bends), 1 / 3) / (0.431 * np.sqrt(6)))  # as for normal noise


def rise(values: Floats) -> tuple[float, float]:
    """The least and the most that a straight line rises over the values, each with 95% confidence.

    Neighbouring steps share their noise, so the error is taken in two ways, and the larger kept.

    One fits the line to the means of blocks. The other widens the plain error as for AR(1) noise.
    A downward slope is not trusted to lower the upper bound.
    """
    from scipy.special import stdtrit

    x = np.linspace(0, 1, len(values))
    slope, error, residuals = _line(x, values)
    memory = residuals[1:] @ residuals[:-1] / max(float(residuals @ residuals), 1e-300)
    memory = np.clip(memory + (2 + 4 * memory) / len(x), 0, 0.98)  # A short series understates it.
    blocks = np.array_split(np.c_[x, values], min(_BLOCKS, len(x)))
    by_block = _line(*np.array([block.mean(axis=0) for block in blocks]).T)[1]
    error = max(by_block, error * float(np.sqrt((1 + memory) / (1 - memory))))
    margin = float(stdtrit(len(blocks) - 2, 0.95) * error)
    return slope - margin, max(slope, 0) + margin


def has_risen(values: Floats) -> bool:
    """A curve that bends fits no line, so its end may also lie far above its start."""
    width = max(1, len(values) // 5)
    error = 2**0.5 * max(noise_sd(values) / width**0.5, wander_sd(values))
    gain = values[-width:].mean() - values[:width].mean()
    return bool(rise(values)[0] > 0 or gain > _ERRORS_OF_A_RISE * error)


def _line(x: Floats, y: Floats) -> tuple[float, float, Floats]:
    """The slope by least squares, its standard error, and the residuals."""
    x, y = x - x.mean(), y - np.median(y)  # so that a constant is exactly 0
    slope = float(x @ y / (x @ x))
    residuals = y - y.mean() - slope * x
    return slope, float(np.sqrt(residuals @ residuals / (len(x) - 2) / (x @ x))), residuals
