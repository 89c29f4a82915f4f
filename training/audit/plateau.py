"""Find a score that has stopped rising. Its trend must be shown to be small, not merely unclear."""

from typing import NamedTuple

import numpy as np

from grpo_probe.training.audit.curves import Curve, Floats, noise_sd
from grpo_probe.training.audit.results import (
    Remark,
    remark,
)
from grpo_probe.training.audit.runs import Run

_FEWEST_FOR_A_TREND = 15
_FEWEST_FOR_NO_RISE = 40
_BLOCKS = 10
_CEILING = 0.95  # A success rate above this has finished rather than stalled.
_SHARE_OF_THE_PACE = 0.75
_NEGLIGIBLE = 0.02  # of the gain so far
_SHARE_OF_THE_LEVEL = 0.05
_LEAST_RATE = 0.04


class Rise(NamedTuple):
    """The bounds on a straight line's rise over some values, each with 95% confidence."""

    least: float
    most: float


def rise(values: Floats) -> Rise:
    """Neighbouring steps share their noise, so the error is taken in two ways, and the larger kept.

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
    return Rise(slope - margin, max(slope, 0) + margin)


def _line(x: Floats, y: Floats) -> tuple[float, float, Floats]:
    """The slope by least squares, its standard error, and the residuals."""
    x, y = x - x.mean(), y - np.median(y)  # so that a constant is exactly 0
    slope = float(x @ y / (x @ x))
    residuals = y - y.mean() - slope * x
    return slope, float(np.sqrt(residuals @ residuals / (len(x) - 2) / (x @ x))), residuals


def is_rising(curve: Curve) -> bool:
    return len(curve.steps) >= _FEWEST_FOR_A_TREND and bool(rise(_last(curve, 2)).least > 0)


def plateau(run: Run, curve: Curve) -> Remark | None:
    """A remark if the curve's last half or third is flat after a rise, or if all of it is."""
    count = len(curve.steps)
    if count < _FEWEST_FOR_A_TREND or (curve.is_rate and _last(curve, 10).mean() >= _CEILING):
        return None
    for share in 2, 3:
        most = _stalled_within(curve, share)
        if most is not None:
            return _remark(run, curve, count - len(_last(curve, share)), most)
    most = _flat_within(curve) if count >= _FEWEST_FOR_NO_RISE else None
    return None if most is None else _remark(run, curve, 0, most)


def _stalled_within(curve: Curve, share: int) -> float | None:
    """The most that its last part rose, if that is under 3/4 of the pace of the whole run."""
    start = curve.values[: curve.tenth]
    recent = _last(curve, share)
    gain = recent.mean() - start.mean()
    error = noise_sd(curve.values) * np.sqrt(1 / len(start) + 1 / len(recent))
    if gain <= 4 * error or np.isclose(recent.mean(), start.mean(), 1e-9, 0):
        return None
    least, most = rise(recent)
    is_slow = most < _SHARE_OF_THE_PACE * gain / share
    return most if is_slow and (least <= 0 or most < _NEGLIGIBLE * gain) else None


def _flat_within(curve: Curve) -> float | None:
    """The most that it rose in all, if that is little beside its level."""
    least, most = rise(curve.values)
    little = _LEAST_RATE if curve.is_rate else _SHARE_OF_THE_LEVEL * abs(curve.values.mean())
    is_flat = least <= 0 and most <= little and not is_rising(curve)
    gain = _last(curve, 2).mean() - curve.values[: curve.tenth].mean()
    return most if is_flat and gain <= little else None


def _last(curve: Curve, share: int) -> Floats:
    return curve.values[-max(1, len(curve.steps) // share) :]


def _remark(run: Run, curve: Curve, flat_from: int, most_gain: float) -> Remark:
    return remark(
        "plateau",
        [run.name],
        reason="stopped-rising" if flat_from else "never-rose",
        steps=[curve.steps[flat_from], curve.steps[-1]],
        metric=curve.name,
        start=curve.level(slice(curve.tenth)) if flat_from else None,
        flat=curve.level(slice(flat_from, None)),
        most_gain=float(most_gain),
    )
