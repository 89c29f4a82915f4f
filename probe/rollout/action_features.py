"""The `actions` read's vector: features of the observation, times how the action was unusual."""

import numpy as np

from grpo_probe.arrays import Array, Observation, batch_size, holds_pixels, is_image, leaves, take
from grpo_probe.policies.chunk import Calls, Chunks
from grpo_probe.remembering import without_memory

_MOST_FEATURES = 128
_COSINES = 2
_IMAGE_GRID = 4
_MOST_STDS = 5.0


def flat_states(observations: Observation) -> Array:
    """(batch, values): their numbers. An image counts as its brightness on a coarse grid."""
    seen = without_memory(observations)
    parts = [np.empty((batch_size(seen), 0))]
    for _, array in leaves(seen):
        if holds_pixels(array[0]):
            images = array if is_image(array[0]) else array.reshape(-1, *array.shape[2:])
            parts.append(np.reshape(list(map(_coarse_brightness, images)), (len(array), -1)))
        elif array.dtype.kind in "biuf":
            parts.append(array.reshape(len(array), -1))
    return np.nan_to_num(np.hstack(parts), posinf=0, neginf=0)


def _coarse_brightness(image: Array) -> Array:
    grey = image.mean(axis=0 if image.shape[0] < image.shape[2] else 2)
    for axis in 0, 1:
        edges = np.linspace(0, grey.shape[axis], _IMAGE_GRID, endpoint=False).astype(int)
        grey = np.add.reduceat(grey, edges, axis=axis)
    return np.asarray(grey.ravel())


def slow_parts(actions: Array, ticks: Array) -> Array:
    """(batch, values): the first cosine coefficients over so many ticks of each chunk."""
    parts = np.empty((len(actions), _COSINES, actions.shape[2]))
    for count in np.unique(ticks).tolist():
        phases = np.outer(np.arange(_COSINES), np.arange(count) + 0.5) * np.pi / count
        cosines = np.cos(phases).round(12) / count  # with one tick, the second cosine is exactly 0
        rows = ticks == count
        parts[rows] = (cosines[:, :, None] * actions[rows, None, :count]).sum(axis=2)
    return parts.reshape(len(actions), -1)


def _differences(chunks: Chunks, seconds: Chunks) -> tuple[Array, Array]:
    """Which chunks and their second samples are both sound, and how those differ."""
    second_parts = slow_parts(seconds.actions, np.minimum(chunks.ticks, seconds.ticks))
    differences = slow_parts(chunks.actions, chunks.ticks) - second_parts
    is_usable = chunks.decoded & seconds.decoded & np.isfinite(differences).all(axis=1)
    return is_usable, differences[is_usable]


class ActionFeatures:
    """The (rows, values) `states`, the chunks and their second samples set the scales."""

    def __init__(self, states: Array, chunks: Chunks, seconds: Chunks, size: int) -> None:
        self._mean, std = np.mean(states, axis=0), np.std(states, axis=0)
        varies = std > 1e-9 * np.abs(self._mean)
        self._inverse_std = np.divide(1, std, out=np.zeros_like(std), where=varies)
        _, differences = _differences(chunks, seconds)
        scale = np.sqrt(np.square(differences).sum(axis=0) / max(len(differences), 1))
        self._scale = np.where(scale > 0, scale, 1.0)
        count, rng = min(_MOST_FEATURES, max(1, size // len(scale))), np.random.default_rng(0)
        self._frequencies = rng.normal(size=(count, len(std))) / np.sqrt(varies.sum() or 1)
        self._phases, self.size = rng.uniform(0, 2 * np.pi, count), min(size, count * len(scale))

    def vector(self, calls: Calls, seconds: Chunks) -> Array:
        """The sum of random Fourier features ⊗ (action - second sample), flattened."""
        is_usable, differences = _differences(calls.chunks, seconds)
        if not is_usable.any():
            return np.zeros(self.size)
        states = flat_states(take(calls.observations, is_usable))
        standard = ((states - self._mean) * self._inverse_std).clip(-_MOST_STDS, _MOST_STDS)
        # einsum does not use BLAS, whose rounding would depend on its number of threads.
        features = np.cos(np.einsum("cs,fs->cf", standard, self._frequencies) + self._phases)
        # tanh is odd, so it tames outliers and keeps the mean at zero.
        unusual = np.tanh(differences / self._scale)
        return np.asarray(np.einsum("cf,ca->fa", features, unusual).ravel()[: self.size])
