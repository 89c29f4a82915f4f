"""Trees of arrays or tensors, such as observations: batching, walking and hashing them."""

import hashlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Observation: TypeAlias = Any  # an array, or dicts and tuples of arrays, as the env's space says
INSTRUCTION_KEY = "task_description"  # the leaf that holds it, for a policy that asks
Tree = TypeVar("Tree")  # dicts, tuples and dataclasses of arrays or tensors, with None for none


def is_tensor(value: object) -> bool:
    """Whether it is a tensor of torch, which simulator workers must not import to find out."""
    return hasattr(value, "cpu") and hasattr(value, "clone")


def on_host(values: Any) -> Array:
    """An array, a list or a tensor on any device, as a NumPy array."""
    return np.asarray(values.cpu().numpy() if is_tensor(values) else values)


def combine(function: Callable[[Sequence[Any]], Any], trees: Sequence[Any]) -> Any:
    """Apply `function` to each set of matching leaves of several trees."""
    first = trees[0]
    if isinstance(first, np.ndarray):
        return function(trees)
    if first is None:
        return None
    if isinstance(first, Mapping):
        return {key: combine(function, [tree[key] for tree in trees]) for key in first}
    if isinstance(first, tuple):
        return tuple(combine(function, parts) for parts in zip(*trees, strict=True))
    if is_dataclass(first) and not isinstance(first, type):
        return type(first)(**combine(function, [vars(tree) for tree in trees]))
    return function(trees)


def each_leaf(function: Callable[[Any], Any], tree: Tree) -> Tree:
    """The same tree, with `function` applied to each of its leaves."""
    changed: Tree = combine(lambda leaf: function(leaf[0]), [tree])
    return changed


def take(batch: Tree, rows: Any) -> Tree:
    """Index each leaf of a batch. With an array of rows, the result is a copy."""
    if isinstance(rows, np.ndarray) and rows.dtype.kind == "i":
        return each_leaf(partial(_taken, rows), batch)
    return each_leaf(lambda leaf: leaf[rows], batch)


def _taken(rows: Array, leaf: Any) -> Any:
    """For short rows, NumPy's `take` is several times as quick as its indexing."""
    return leaf.take(rows, axis=0) if isinstance(leaf, np.ndarray) else leaf[rows]


def stack(rows: Sequence[Observation], axis: int = 0) -> Observation:
    """Batch observations along a new axis."""
    return combine(lambda leaves: _joined("stack", leaves, axis), rows)


def concatenate(batches: Sequence[Tree]) -> Tree:
    """Several batches as one. A single batch is returned as it is."""
    if len(batches) == 1:
        return batches[0]
    joined: Tree = combine(lambda leaves: _joined("concatenate", leaves, 0), batches)
    return joined


def _joined(function_name: str, leaves: Sequence[Any], axis: int) -> Any:
    """Tensors stay on their device, and take any arrays there with them."""
    tensor = next((each for each in leaves if not isinstance(each, np.ndarray)), None)
    if tensor is None or not is_tensor(tensor):
        return getattr(np, function_name)(leaves, axis)
    torch = sys.modules["torch"]
    tensors = [torch.as_tensor(each, device=tensor.device) for each in leaves]
    return getattr(torch, function_name)(tensors, axis)


def copied(tree: Tree) -> Tree:
    return each_leaf(lambda leaf: leaf.clone() if is_tensor(leaf) else np.array(leaf), tree)


def on_device(tree: Tree, device: Any) -> Tree:
    """The tree with its tensors on this device. Its arrays stay as they are."""
    return each_leaf(lambda leaf: leaf.to(device) if is_tensor(leaf) else leaf, tree)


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
