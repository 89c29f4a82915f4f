"""How fast a trainer learns, and the training that a forecast is for."""

from typing import NamedTuple


class Pace(NamedTuple):
    """A policy's shift is how far it has moved, in stds of its own draws at a start.

    `python -m benchmarks.forecast fit` finds these. A `_std` is that of the value's logarithm.
    """

    iterations: float  # that the first std of shift takes, at the usual batch
    iterations_std: float
    steepness: float  # until the reach is near, the shift grows as this power of the iterations
    steepness_std: float
    batch: int  # the usual episodes of an iteration
    by_batch: float  # the speed grows as this power of the batch
    by_signal: float  # and as this power of the signal


class Schedule(NamedTuple):
    """Who trains, and in which steps."""

    trainer: str
    pace: Pace
    batch: int  # the episodes of an iteration
