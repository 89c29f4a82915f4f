"""The `actions` read's vector: features of the observation, times how the action was unusual."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from grpo_probe.arrays import Array, Observation, holds_pixels, is_image, leaves
from grpo_probe.decoders.noise import NoiseKey
from grpo_probe.decoders.settings import Decoder
from grpo_probe.policies.kinds import kind_of
from grpo_probe.policies.sampling import Chunk
from grpo_probe.probe.cells import Cell
from grpo_probe.probe.rollout.episode import Call, jobs_of
from grpo_probe.probe.rollout.lanes import Request
from grpo_probe.probe.rollout.stack import Stack
from grpo_probe.sim.start import Start

_MOST_FEATURES = 128
_COSINES = 2
_IMAGE_GRID = 4
_MOST_STDS = 5.0
_FIRST_PILOT_SEED, _PILOT_STARTS, _PILOT_SAMPLES = 900_000, 4, 32


def flat_state(observation: Observation) -> Array:
    """An observation's numbers. An image counts as its brightness on a coarse grid."""
    parts = [np.empty(0)]
    for _, array in leaves(observation):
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


def _difference(chunk: Chunk) -> Array | None:
    """The chunk less its second sample, if both are usable. That treats the two alike."""
    if chunk.second is None or not (chunk.decoded and chunk.second.decoded):
        return None
    difference = slow_part(chunk.actions) - slow_part(chunk.second.actions)
    return difference if np.isfinite(difference).all() else None


class ActionFeatures:
    """`states` and `chunks` are typical ones, which set the scales."""

    def __init__(self, states: Sequence[Array], chunks: Sequence[Chunk], size: int) -> None:
        self._mean, std = np.mean(states, axis=0), np.std(states, axis=0)
        varies = std > 1e-9 * np.abs(self._mean)
        self._inverse_std = np.divide(1, std, out=np.zeros_like(std), where=varies)
        differences = [each for each in map(_difference, chunks) if each is not None]
        scale = np.zeros_like(slow_part(chunks[0].actions))
        if differences:
            scale = np.sqrt(np.mean(np.square(differences), axis=0))
        self._scale = np.where(scale > 0, scale, 1.0)
        count, rng = min(_MOST_FEATURES, max(1, size // len(scale))), np.random.default_rng(0)
        self._frequencies = rng.normal(size=(count, len(std))) / np.sqrt(varies.sum() or 1)
        self._phases, self._size = rng.uniform(0, 2 * np.pi, count), min(size, count * len(scale))

    def vector(self, calls: Sequence[Call]) -> Array:
        """The sum over calls of random Fourier features ⊗ (action - second sample), flattened."""
        usable = [(c.observation, d) for c in calls if (d := _difference(c.chunk)) is not None]
        if not usable:
            return np.zeros(self._size)
        states = np.array([flat_state(observation) for observation, _ in usable])
        standard = ((states - self._mean) * self._inverse_std).clip(-_MOST_STDS, _MOST_STDS)
        # einsum does not use BLAS, whose rounding would depend on its number of threads.
        features = np.cos(np.einsum("cs,fs->cf", standard, self._frequencies) + self._phases)
        # tanh is odd, so it tames outliers and keeps the mean at zero.
        unusual = np.tanh(np.array([difference for _, difference in usable]) / self._scale)
        return np.asarray(np.einsum("cf,ca->fa", features, unusual).ravel()[: self._size])


class Pilots:
    """Runs a few episodes of each policy, apart from the plan's, to see what is typical."""

    def __init__(self, stack: Stack) -> None:
        self._stack, self._by_policy = stack, dict[str, list[Observation]]()

    def action_features(self, cell: Cell, size: int) -> ActionFeatures | None:
        """None if the policy or the env crashes throughout."""
        if cell.policy not in self._by_policy:
            self._by_policy[cell.policy] = self._observations(cell)
        observations, width = self._by_policy[cell.policy], self._stack.frozen.plan.batch_width
        chunks: list[Chunk] = []
        for call in range(math.ceil(_PILOT_SAMPLES / width) if observations else 0):
            requests = {
                slot: Request(
                    observations[(call * width + slot) % len(observations)],
                    NoiseKey(0, _FIRST_PILOT_SEED, call, slot),
                )
                for slot in range(width)
            }
            answers = self._stack.runner.chunks_for(cell, requests, twice=True).values()
            chunks += [each for each in answers if isinstance(each, Chunk)]
        return ActionFeatures(list(map(flat_state, observations)), chunks, size) if chunks else None

    def _observations(self, cell: Cell) -> list[Observation]:
        """Some of what the policy sees under its anchor's decoder, in a fixed random order."""
        plan, decoder = self._stack.frozen.plan, cell.decoder
        if cell.family == "ar":
            decoder = Decoder("greedy")
        elif cell.family != "flow":
            decoder = Decoder(decoder.method)
        else:
            is_student = kind_of(self._stack.policies[cell.policy]) == "student"
            decoder = Decoder("euler", steps=1 if is_student else plan.flow_steps)
        decoder = replace(decoder, ticks=cell.decoder.ticks)
        pilot, seen = replace(cell, decoder=decoder, draws=1, shares_slot=False), {}
        # Fixed starts give every plan the same scales. An env that refuses them gets the plan's.
        tasks = plan.tasks
        fixed = [
            Start(_FIRST_PILOT_SEED + n, tasks[n * len(tasks) // _PILOT_STARTS])
            for n in range(_PILOT_STARTS)
        ]
        for starts in fixed, plan.starts[:_PILOT_STARTS]:
            jobs = jobs_of([pilot], starts)
            for episode in self._stack.runner.tries(jobs, keep_traces=True, needs_reward=False):
                if episode.crash is None:
                    stride = math.ceil(episode.replans / _PILOT_SAMPLES)
                    seen[episode.job.start] = episode.timesteps[:-1:stride]
            if seen:
                break
        observations = [each.observation for start in sorted(seen) for each in seen[start]]
        return [observations[n] for n in np.random.default_rng(0).permutation(len(observations))]
