"""The `actions` read's vector: features of the observation, times how the action was unusual."""

from collections.abc import Sequence

import numpy as np

from grpo_probe.arrays import Array, Observation, holds_pixels, is_image, leaves
from grpo_probe.policies.chunk import Call, Chunk
from grpo_probe.remembering import without_memory

_MOST_FEATURES = 128
_COSINES = 2
_IMAGE_GRID = 4
_MOST_STDS = 5.0

Pair = tuple[Call, Chunk]  # a call, and a second sample at its observation


def flat_state(observation: Observation) -> Array:
    """An observation's numbers. An image counts as its brightness on a coarse grid."""
    parts = [np.empty(0)]
    for _, array in leaves(without_memory(observation)):
        if holds_pixels(array):
            parts += map(_coarse_brightness, [array] if is_image(array) else array)
        elif array.dtype.kind in "biuf":
            parts.append(array.ravel())
    return np.nan_to_num(np.concatenate(parts), posinf=0, neginf=0)


def _coarse_brightness(image: Array) -> Array:
    grey = image.mean(axis=0 if image.shape[0] < image.shape[2] else 2)
    for axis in 0, 1:
        edges = np.linspace(0, grey.shape[axis], _IMAGE_GRID, endpoint=False).astype(int)
        grey = np.add.reduceat(grey, edges, axis=axis)
    return np.asarray(grey.ravel())


def slow_part(actions: Array) -> Array:
    """The first cosine coefficients over the ticks of a (ticks, action_dim) chunk, flattened."""
    ticks = len(actions)
    phases = np.outer(np.arange(_COSINES), np.arange(ticks) + 0.5) * np.pi / ticks
    cosines = np.cos(phases).round(12) / ticks  # with one tick, the second cosine is exactly 0
    return np.asarray((cosines[:, :, None] * actions).sum(axis=1).ravel())


def _usable(pairs: Sequence[Pair]) -> list[tuple[Observation, Array]]:
    """Each observation with its chunk less its second sample, if both of those are sound."""
    usable = []
    for call, second in pairs:
        if call.chunk.decoded and second.decoded:
            difference = slow_part(call.chunk.actions) - slow_part(second.actions)
            if np.isfinite(difference).all():
                usable.append((call.observation, difference))
    return usable


class ActionFeatures:
    """`states` and `pairs` are typical ones, which set the scales."""

    def __init__(self, states: Sequence[Array], pairs: Sequence[Pair], size: int) -> None:
        self._mean, std = np.mean(states, axis=0), np.std(states, axis=0)
        varies = std > 1e-9 * np.abs(self._mean)
        self._inverse_std = np.divide(1, std, out=np.zeros_like(std), where=varies)
        differences = [difference for _, difference in _usable(pairs)]
        scale = np.zeros_like(slow_part(pairs[0][1].actions))
        if differences:
            scale = np.sqrt(np.mean(np.square(differences), axis=0))
        self._scale = np.where(scale > 0, scale, 1.0)
        count, rng = min(_MOST_FEATURES, max(1, size // len(scale))), np.random.default_rng(0)
        self._frequencies = rng.normal(size=(count, len(std))) / np.sqrt(varies.sum() or 1)
        self._phases, self._size = rng.uniform(0, 2 * np.pi, count), min(size, count * len(scale))

    def vector(self, pairs: Sequence[Pair]) -> Array:
        """The sum of random Fourier features ⊗ (action - second sample), flattened."""
        usable = _usable(pairs)
        if not usable:
            return np.zeros(self._size)
        observations, differences = zip(*usable, strict=True)
        states = np.array(list(map(flat_state, observations)))
        standard = ((states - self._mean) * self._inverse_std).clip(-_MOST_STDS, _MOST_STDS)
        # einsum does not use BLAS, whose rounding would depend on its number of threads.
        features = np.cos(np.einsum("cs,fs->cf", standard, self._frequencies) + self._phases)
        # tanh is odd, so it tames outliers and keeps the mean at zero.
        unusual = np.tanh(np.array(differences) / self._scale)
        return np.asarray(np.einsum("cf,ca->fa", features, unusual).ravel()[: self._size])
