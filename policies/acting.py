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
            for (axis, index), differs in zip(
                some, _differs(to_actions(changed), before), strict=False
            ):
                ticks = np.flatnonzero(differs.any(axis=1))
                found[axis][index] = min([found[axis][index], *ticks[:1]])
    if found and found[0].min() == NEVER:
        raise RuntimeError("no change to a trial sample changed its actions")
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
    """Each row's first ticks, in which a value that did nothing in the trial but acts here has 0.

    That happens if a head uses some values only in some states, or only in one of its modes.
    """
    if not decoder.first_ticks:
        return [None] * len(samples)
    first_ticks = of_each_value(decoder.first_ticks)
    if not (is_idle := first_ticks >= actions.shape[1]).any():
        return [first_ticks] * len(samples)
    replacements = others()

    def is_changed_by(values: Array) -> Array:
        """(batch,)"""
        changed = replacements.where(torch.from_numpy(values).to(samples.device), samples)
        try:
            return _differs(to_actions(changed)[:, : actions.shape[1]], actions).any(axis=(1, 2))
        except (ArithmeticError, AssertionError, LookupError, ValueError):
            return np.ones(len(samples), bool)  # a value that makes to_actions refuse is not idle

    # A row without actions may lack them because of any of its values.
    has_actions, is_awake = np.isfinite(actions).all(axis=(1, 2)), is_changed_by(is_idle)
    wakes = np.zeros(samples.shape, bool)
    if (is_awake & has_actions).any():
        wakes[is_awake], indices = is_idle, np.indices(is_idle.shape)
        for of_axis, size in zip(indices, is_idle.shape, strict=True):
            for index in range(size):
                if (values := is_idle & (of_axis == index)).any():
                    wakes[~is_changed_by(values)] &= ~values
    return [
        (np.where(woken, 0, first_ticks) if awake else first_ticks) if is_sound else None
        for woken, awake, is_sound in zip(wakes, is_awake, has_actions, strict=True)
    ]


def _differs(actions: Array, others: Array) -> Array:
    return np.asarray((actions != others) & ~(np.isnan(actions) & np.isnan(others)))


def acting_values(chunks: Sequence[Chunk], like: Tensor) -> Tensor | None:
    """A mask for a batch of values `like` these, or None if all of them act."""
    masks = [chunk.acts for chunk in chunks]
    if all(mask is None for mask in masks):
        return None
    every = np.ones(like.shape[1:], bool)
    rows = np.stack([every if mask is None else mask for mask in masks])
    return torch.from_numpy(rows).to(like.device)
