"""Observations as nested dicts of arrays: stacking, walking and hashing them."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Observation: TypeAlias = Any  # an array, or dicts and tuples of arrays, as the env's space says
INSTRUCTION_KEY = "task_description"  # the leaf that holds it, for a policy that asks


class TensorRow:
    """One slot's part of a batched simulator's tensor. It leaves its device only if NumPy asks."""

    __slots__ = ("batch", "slot")

    def __init__(self, batch: Any, slot: int) -> None:
        self.batch, self.slot = batch, slot

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.batch[self.slot].cpu().numpy(), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (np.asarray(self),)


def _is_a_tensor(value: object) -> bool:
    """Whether it is a tensor of torch, which simulator workers must not import to find out."""
    return hasattr(value, "cpu") and hasattr(value, "clone")


def on_host(values: Any) -> Array:
    """An array, a list or a tensor on any device, as a NumPy array."""
    return np.asarray(values.cpu().numpy() if _is_a_tensor(values) else values)


def combine(function: Callable[[Sequence[Any]], Any], trees: Sequence[Observation]) -> Observation:
    """Apply `function` to each set of matching leaves of several observations."""
    first = trees[0]
    if isinstance(first, Mapping):
        return {key: combine(function, [tree[key] for tree in trees]) for key in first}
    if isinstance(first, tuple):
        return tuple(combine(function, parts) for parts in zip(*trees, strict=True))
    return function(trees)


def stack(observations: Sequence[Observation]) -> Observation:
    """Batch observations along a new first axis."""
    return combine(_stacked, observations)


def _stacked(rows: Sequence[Any]) -> Any:
    first = rows[0]
    if not isinstance(first, TensorRow):
        return np.stack(rows)
    stacked = first.batch[[row.slot for row in rows]]
    for place, row in enumerate(rows):
        if row.batch is not first.batch:
            stacked[place] = row.batch[row.slot]
    return stacked


def rows_of(observations: Observation, count: int) -> list[Observation]:
    """A batch as its rows. It is copied, since a simulator may go on writing to it."""
    if isinstance(observations, Mapping):
        rows = rows_of(tuple(observations.values()), count)
        return [dict(zip(observations, row, strict=True)) for row in rows]
    if isinstance(observations, tuple):
        return list(zip(*(rows_of(part, count) for part in observations), strict=True))
    if _is_a_tensor(observations):
        batch = observations.clone()
        return [TensorRow(batch, slot) for slot in range(count)]
    return list(np.array(observations))


def copied(observations: Observation) -> Observation:
    return combine(lambda leaf: _copy_of(leaf[0]), [observations])


def _copy_of(leaf: Any) -> Any:
    return leaf.clone() if _is_a_tensor(leaf) else leaf.copy()


def batch_size(observations: Observation) -> int:
    """How many rows a batch has."""
    if isinstance(observations, Mapping):
        return batch_size(next(iter(observations.values())))
    if isinstance(observations, tuple):
        return batch_size(observations[0])
    return len(observations)


def leaves(tree: Observation, path: str = "") -> Iterator[tuple[str, Array]]:
    """Yield each array with its dotted path, in an order that ignores how dicts were built."""
    if isinstance(tree, Mapping | tuple):
        for key in sorted(tree) if isinstance(tree, Mapping) else range(len(tree)):
            yield from leaves(tree[key], f"{path}.{key}" if path else str(key))
    else:
        yield path, on_host(tree)


def is_image(array: Array) -> bool:
    """Whether one observation's leaf holds pixels."""
    return array.ndim == 3 and min(array.shape[0], array.shape[2]) <= 4 < array.shape[1]


def holds_pixels(array: Array) -> bool:
    """Whether a leaf is an image, or a history of them."""
    return is_image(array) or (array.ndim == 4 and len(array) > 0 and is_image(array[0]))


class Digest:
    """A running hash of arrays' exact bits."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256()

    def add(self, *arrays: Array) -> "Digest":
        for array in arrays:
            # An object array's bytes are addresses, which change between processes.
            self._hash.update(
                repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
            )
        return self

    def text(self) -> str:
        return self._hash.hexdigest()[:24]


def to_bfloat16(values: Array) -> Array:
    """The upper halves of float32 values, rounded. That keeps their whole range, as uint16."""
    finite = np.where(np.abs(values) < 3e38, values, np.nan).astype(np.float32)
    return np.asarray((finite.view(np.uint32) + 0x8000) >> 16, np.uint16)


def from_bfloat16(halves: Array) -> Array:
    return np.asarray((halves.astype(np.uint32) << 16).view(np.float32))
