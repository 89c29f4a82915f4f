"""A score over the steps of a run, and the statistics that its checks share."""

from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from grpo_probe.training.audit.runs import Run

Floats: TypeAlias = NDArray[np.float64]
_BLOCKS = 10


@dataclass(frozen=True)
class Curve:
    name: str
    steps: list[int]
    values: Floats

    @classmethod
    def of(cls, run: Run, name: str) -> Self:
        series = run.metrics[name]
        return cls(name, list(series), np.array(list(series.values()), np.float64))

    @property
    def is_rate(self) -> bool:
        return bool(self.values.min() >= 0 and self.values.max() <= 1)

    @property
    def tenth(self) -> int:
        """How many values stand for its start, or its end."""
        return max(1, len(self.steps) // 10)

    def level(self, window: slice) -> dict[str, object]:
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


def _line(x: Floats, y: Floats) -> tuple[float, float, Floats]:
    """The slope by least squares, its standard error, and the residuals."""
    x, y = x - x.mean(), y - np.median(y)  # so that a constant is exactly 0
    slope = float(x @ y / (x @ x))
    residuals = y - y.mean() - slope * x
    return slope, float(np.sqrt(residuals @ residuals / (len(x) - 2) / (x @ x))), residuals
