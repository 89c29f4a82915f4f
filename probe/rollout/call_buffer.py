"""The policy calls that episodes in flight hold for a read or an update, as (seat, call) arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from grpo_probe.arrays import Array, combine, each_leaf, is_tensor, take
from grpo_probe.policies.chunk import Calls


class CallBuffer:
    """It grows as it must. Tensors stay on their device."""

    def __init__(self, seats: int) -> None:
        self.counts = np.zeros(seats, int)
        self._calls: Calls | None = None

    def append(self, seats: Array, calls: Calls) -> None:
        """Add a call to each of these seats."""
        positions = self.counts[seats]
        least = int(seats.max()) + 1, int(positions.max()) + 1

        def written(pair: Sequence[Any]) -> Any:
            buffer, values = _with_room(pair[0], pair[1], least), pair[1]
            buffer[seats, positions, *map(slice, values.shape[1:])] = values
            return buffer

        if self._calls is None:
            self._calls = each_leaf(lambda leaf: leaf[:0, None], calls)
        self._calls = combine(written, [self._calls, calls])
        self.counts[seats] += 1

    def pop(self, seats: Array) -> Calls:
        """Take away the last call of each of these seats."""
        self.counts[seats] -= 1
        return self.calls_at(seats, self.counts[seats])

    def calls_at(self, seats: Array, positions: Array) -> Calls:
        assert self._calls is not None
        return take(self._calls, (seats, positions))

    def calls_of(self, seat: int) -> Calls:
        count = self.counts[seat]
        return self.calls_at(np.full(count, seat), np.arange(count))


def _with_room(buffer: Any, values: Any, least: tuple[int, int]) -> Any:
    """A text may be longer than those before it, and so may a plain policy's chunk."""
    dtype = buffer.dtype
    if not is_tensor(buffer) and values.dtype != dtype:
        dtype = np.result_type(buffer, values)
    sizes = list(zip(buffer.shape, (*least, *values.shape[1:]), strict=True))
    if dtype == buffer.dtype and all(has >= needs for has, needs in sizes):
        return buffer
    shape = [max(has, needs) for has, needs in sizes]
    for axis in 0, 1:  # doubling keeps the copies few
        shape[axis] = 1 << (shape[axis] - 1).bit_length()
    grown = buffer.new_zeros(shape) if is_tensor(buffer) else np.zeros(shape, dtype)
    grown[tuple(map(slice, buffer.shape))] = buffer
    return grown
