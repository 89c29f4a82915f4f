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
from grpo_probe.policies.chunk import Chunks

# From (batch, *shape) samples to (batch, ticks, action_dim) actions, NaN where a row has none.
ToActions: TypeAlias = Callable[[Tensor], Array]

_SIZES = (0.25, 4.0)  # a small change may miss a threshold, and a large one may wrap around
_FAR_SIZES = (1.0, 1e2, 1e4, 1e6)  # these reach beyond any clamp or rounding


class NoActingValueError(RuntimeError):
    """No value was seen to act. The sample still may, if a clamp hides all but huge changes."""

    sample_acts: bool | None = None  # None if huge changes were not tried


def find_first_ticks(to_actions: ToActions, pairs: Sequence[tuple[Tensor, Tensor]]) -> FirstTicks:
    """For each index on each axis of a sample, the first tick that changing its values changes.

    Each pair is two (batch, *shape) batches of samples. One slice at a time is taken from the
    second and put into the first.
    """
    batch, *shape = pairs[0][0].shape
    found = [np.full(size, NEVER) for size in shape]
    slices = [(axis, index) for axis, size in enumerate(shape) for index in range(size)]
    for samples, others in pairs:
        before = to_actions(samples.clone())
        for first in range(0, len(slices), batch):
            tried = slices[first : first + batch]
            changed = samples.clone()
            for row, (axis, index) in enumerate(tried):
                changed[row].select(axis, index).copy_(others[row].select(axis, index))
            differs = _differs(to_actions(changed), before)
            for row, (axis, index) in enumerate(tried):
                ticks = np.flatnonzero(differs[row].any(axis=1))
                found[axis][index] = ticks.min(initial=found[axis][index])
    if found and found[0].min() == NEVER:
        raise NoActingValueError("no change to a trial sample changed its actions")
    return tuple(tuple(each.tolist()) for each in found)


def find_first_ticks_around(to_actions: ToActions, centre: Tensor) -> FirstTicks:
    """`find_first_ticks` for continuous samples that lie around a (batch, *shape) centre."""
    try:
        return find_first_ticks(to_actions, list(_opposite_pairs(centre, _SIZES)))
    except NoActingValueError as error:
        error.sample_acts = any(
            _differs(to_actions(one), to_actions(other)).any()
            for one, other in _opposite_pairs(centre, _FAR_SIZES)
        )
        raise


def _opposite_pairs(centre: Tensor, sizes: Sequence[float]) -> Iterator[tuple[Tensor, Tensor]]:
    """Samples on either side of the (batch, *shape) centre, for `find_first_ticks`."""
    rng = np.random.default_rng(0)
    for size in sizes:
        normal = torch.from_numpy(rng.standard_normal(centre.shape, np.float32)).to(centre.device)
        offset = size * (1 + centre.abs()) * (normal + normal.sign())
        yield centre + offset, centre - 1.4 * offset


def far_from(samples: Tensor) -> Tensor:
    """Other continuous samples, in which every value is well apart from what it was."""
    return -samples - _SIZES[-1] * samples.sign()


@functools.lru_cache(maxsize=64)
def of_each_value(by_axis: FirstTicks) -> Array:
    """The first tick of each single value: the latest among those of the slices that hold it."""
    return np.asarray(functools.reduce(np.maximum, np.ix_(*map(np.array, by_axis))), np.int32)


def confirmed_first_ticks(
    decoder: Decoder,
    actions: Array,
    to_actions: ToActions,
    samples: Tensor,
    others: Callable[[], Tensor],
) -> Array | None:
    """Each row's first ticks, in which a value that did nothing in the trial but acts here has 0.

    That happens if a head uses some values only in some states, or only in one of its modes.
    """
    if not any(map(any, decoder.first_ticks)):
        return None
    first_ticks = of_each_value(decoder.first_ticks)
    is_idle = first_ticks >= actions.shape[1]
    if not is_idle.any():
        return np.broadcast_to(first_ticks, samples.shape)
    replacements = others()

    def is_changed_by(values: Array) -> Array:
        """(batch,): whether replacing the values under this mask changes a row's actions."""
        changed = replacements.where(torch.from_numpy(values).to(samples.device), samples)
        try:
            return _differs(to_actions(changed)[:, : actions.shape[1]], actions).any(axis=(1, 2))
        except (ArithmeticError, AssertionError, LookupError, ValueError):
            return np.ones(len(samples), bool)  # a value that makes to_actions refuse is not idle

    has_actions = np.isfinite(actions).all(axis=(1, 2))
    uses_idle_values = is_changed_by(is_idle)
    acts_here = np.zeros(samples.shape, bool)
    if (uses_idle_values & has_actions).any():
        # Suspect every idle value, and clear those of each slice that changes nothing.
        acts_here[uses_idle_values] = is_idle
        for of_axis, size in zip(np.indices(is_idle.shape), is_idle.shape, strict=True):
            for index in range(size):
                values = is_idle & (of_axis == index)
                if values.any():
                    acts_here[~is_changed_by(values)] &= ~values
    acts_here[~has_actions] = True  # any of its values may be the cause
    return np.where(acts_here, 0, first_ticks)


def _differs(actions: Array, others: Array) -> Array:
    return np.asarray((actions != others) & ~(np.isnan(actions) & np.isnan(others)))


def acting_values(chunks: Chunks, like: Tensor) -> Tensor | None:
    """A mask for a batch of values `like` these, or None if all of them act."""
    acts = chunks.acts
    return None if acts is None else torch.from_numpy(acts).to(like.device)
