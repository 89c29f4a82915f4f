"""Find which values of a sample act, by changing them and watching what `to_actions` gives.

A head may pad its actions, predict more ticks than run, or keep them in any order. Its log-prob
over the values that do nothing is noise, and a VLA's chunk is mostly such values.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from grpo_probe.arrays import Array
from grpo_probe.decoders.settings import NEVER, Decoder, FirstTicks
from grpo_probe.policies.chunk import Chunk

# From (batch, *shape) samples to (batch, ticks, action_dim) actions, NaN where a row has none.
ToActions: TypeAlias = Callable[[Tensor], Array]

_SIZES = (0.25, 4.0)  # a small change may miss a threshold, and a large one may wrap around


def find_first_ticks(to_actions: ToActions, pairs: Sequence[tuple[Tensor, Tensor]]) -> FirstTicks:
    """Each pair is two batches of samples. One slice at a time is taken from the second."""
    batch, *shape = pairs[0][0].shape
    found = [np.full(size, NEVER) for size in shape]
    slices = [(axis, index) for axis, size in enumerate(shape) for index in range(size)]
    for samples, others in pairs:
        before = to_actions(samples.clone())
        for first in range(0, len(slices), batch):
            some, changed = slices[first : first + batch], samples.clone()
            for row, (axis, index) in enumerate(some):
                changed[row].select(axis, index).copy_(others[row].select(axis, index))
            for (axis, index), differs in zip(some, to_actions(changed) != before, strict=False):
                ticks = np.flatnonzero(differs.any(axis=1))
                found[axis][index] = min([found[axis][index], *ticks[:1]])
    if not found or found[0].min() == NEVER:  # the actions were stuck at a limit, say
        return ()
    return tuple(tuple(each.tolist()) for each in found)


def opposite_pairs(centre: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Samples on either side of the (batch, *shape) centre, for `find_first_ticks`."""
    rng = np.random.default_rng(0)
    for size in _SIZES:
        normal = torch.from_numpy(rng.standard_normal(centre.shape, np.float32)).to(centre.device)
        offset = size * (1 + centre.abs()) * (normal + normal.sign())
        yield centre + offset, centre - 1.4 * offset


def far_from(samples: Tensor) -> Tensor:
    return -samples - _SIZES[-1] * samples.sign()


@functools.lru_cache(maxsize=64)
def of_each_value(by_axis: FirstTicks) -> Array:
    """A value can change no tick before the first that each of its slices changes."""
    return np.asarray(functools.reduce(np.maximum, np.ix_(*map(np.array, by_axis))))


def confirmed_first_ticks(
    decoder: Decoder,
    actions: Array,
    to_actions: ToActions,
    samples: Tensor,
    others: Callable[[], Tensor],
) -> list[Array | None]:
    """Each row's first ticks, or None where a value that did nothing in the trial acts here.

    That happens if a head uses some values only in some states, or only in one of its modes.
    """
    if not decoder.first_ticks:
        return [None] * len(samples)
    first_ticks = of_each_value(decoder.first_ticks)
    if (acts := first_ticks < actions.shape[1]).all():
        return [first_ticks] * len(samples)
    changed = samples.where(torch.from_numpy(acts).to(samples.device), others())
    try:
        is_same = (to_actions(changed)[:, : actions.shape[1]] == actions).all(axis=(1, 2))
    except (ArithmeticError, AssertionError, LookupError, ValueError):
        return [None] * len(samples)  # a value that can make to_actions refuse is not idle
    return [first_ticks if same else None for same in is_same]


def acting_values(chunks: Sequence[Chunk], like: Tensor) -> Tensor | None:
    """A mask for a batch of values `like` these, or None if all of them act."""
    masks = [chunk.acts for chunk in chunks]
    if all(mask is None for mask in masks):
        return None
    every = np.ones(like.shape[1:], bool)
    rows = np.stack([every if mask is None else mask for mask in masks])
    return torch.from_numpy(rows).to(like.device)
