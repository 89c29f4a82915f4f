"""A score over the steps of a run, and the statistics that its checks share."""

from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from grpo_probe.training.audit.runs import Run

Floats: TypeAlias = NDArray[np.float64]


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
