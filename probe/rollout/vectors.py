"""Collect each episode's vectors: for each read, the direction in which it would be reinforced.

Every vector has a mean of zero given the observation. Otherwise good and bad episodes would
differ merely by the states that they visit, and luck would look learnable.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from grpo_probe.arrays import Array
from grpo_probe.decoders import noise
from grpo_probe.decoders.noise import NoiseKey
from grpo_probe.errors import describe
from grpo_probe.policies.chunk import Call, Chunk
from grpo_probe.policies.devices import is_out_of_memory
from grpo_probe.policies.gradients import GradientSample, every_coordinate
from grpo_probe.policies.parameters import trainable_parameters
from grpo_probe.policies.sampling import SampledHead
from grpo_probe.probe.methods import METHODS, with_gradient
from grpo_probe.probe.methods.method import Method
from grpo_probe.probe.plan.collection import Coverage, VectorRecipe
from grpo_probe.probe.rollout.action_features import ActionFeatures
from grpo_probe.probe.rollout.episode import Episode
from grpo_probe.text import shorten

_STEPS_PER_BACKWARD_PASS = 10
_LARGEST_VALUE = 3e38  # that bfloat16 holds


class _SecondSampleError(Exception):
    """The rollout could not draw one."""


class Collector:
    """Adds up the vectors of one cell's episodes.

    An episode's calls are never batched with another's, so scheduling cannot change its vectors.
    """

    def __init__(
        self, head: SampledHead, recipe: VectorRecipe, features: Callable[[], ActionFeatures]
    ) -> None:
        self._head, self._recipe, self._features = head, recipe, features
        # A second sample at every call is cheapest in the rollout's batch, unless an episode's own
        # calls fill one, with no empty slot. A read of actions needs it rounded as the first was.
        self.samples_twice = any(
            not METHODS[name].takes_gradient
            or not (METHODS[name].is_log_prob or recipe.has_long_episodes)
            for name, coverage in recipe.reads.items()
            if coverage.is_every_call
        )

    def differentiates(self, key: NoiseKey) -> bool:
        reads = self._recipe.reads
        return any(replan_weight(reads[name], key) for name in with_gradient(reads))

    def add_call(self, episode: Episode, call: Call) -> None:
        """Call this before the episode acts on it."""
        if any(replan_weight(coverage, call.key) for coverage in self._recipe.reads.values()):
            # The newest call always waits, since the episode may end in the middle of its chunk.
            if len(episode.waiting_calls) >= self._recipe.gradient_batch:
                self.fold(episode, episode.waiting_calls)
            episode.waiting_calls.append(episode.within_its_time(call, episode.ticks_sent))

    def finish(self, episode: Episode) -> None:
        assert episode.now.outcome is not None
        is_broken = episode.now.outcome["failure"] is not None
        calls = list(map(episode.as_it_ran, episode.waiting_calls))
        if is_broken:  # it has no reward, and what broke it would break its gradient too
            episode.vectors.clear()
        self.fold(episode, [] if is_broken else calls)

    def fold(self, episode: Episode, calls: list[Call]) -> None:
        """Add these calls to the episode's vectors, in place of those that were waiting."""
        episode.waiting_calls, batch = [], CallBatch(self._head, calls)
        for name, coverage in self._recipe.reads.items():
            so_far = episode.vectors.get(name, 0.0)
            if isinstance(so_far, str):
                continue
            try:
                episode.vectors[name] = _checked(so_far + self._vector(name, coverage, batch))
            except _SecondSampleError as error:
                episode.vectors[name] = shorten(error, 200)
            except Exception as error:  # the episode keeps its row, and the read gets the error
                fix = "; lower --gradient-batch" if is_out_of_memory(error) else ""
                episode.vectors[name] = shorten(describe(error), 200) + fix

    def _vector(self, name: str, coverage: Coverage, batch: "CallBatch") -> Array:
        calls = batch.read_under(coverage)
        if not METHODS[name].takes_gradient:
            with torch.no_grad():  # this read comes last, so no gradient needs its context
                return self._features().vector(batch.with_second_samples(calls))
        if not calls:
            return np.zeros(self._gradient.size, np.float32)
        with torch.enable_grad():
            return self._gradient.of_sum(read_objective(METHODS[name], coverage, batch))

    @cached_property
    def _gradient(self) -> GradientSample:
        parameters = trainable_parameters(self._head.policy)
        return GradientSample(parameters, self._recipe.coordinates or every_coordinate(parameters))


class CallBatch:
    """Some calls of one episode. Its reads share their contexts and second samples."""

    def __init__(self, head: SampledHead, calls: Sequence[Call]) -> None:
        self.head, self._calls = head, calls
        self._contexts: dict[tuple[NoiseKey, ...], Callable[[], Any]] = {}
        self._seconds = {call.key: call.chunk.second for call in calls}

    def read_under(self, coverage: Coverage) -> list[Call]:
        return [call for call in self._calls if replan_weight(coverage, call.key)]

    def context(self, calls: Sequence[Call]) -> Any:
        keys = tuple(call.key for call in calls)
        return self._contexts.setdefault(keys, self.head.contexts_of(calls))()

    def with_second_samples(self, calls: Sequence[Call]) -> list[tuple[Call, Chunk]]:
        if lacking := [call for call in calls if self._seconds[call.key] is None]:
            keys = [call.key for call in lacking]
            chunks = self.head.second_samples(self.context(lacking), keys)
            self._seconds |= zip(keys, chunks, strict=True)
        return [(call, _as_chunk(self._seconds[call.key], call)) for call in calls]


def read_objective(method: Method, coverage: Coverage, batch: CallBatch) -> Iterator[Tensor]:
    """Scalars whose sum estimates the method's objective over the batch's calls, without bias."""
    head, calls = batch.head, batch.read_under(coverage)
    weights: dict[int, Array] = {}
    for row, call in enumerate(calls):
        steps = method.steps(head, call)
        taken = _keyed_steps(steps, method, coverage, call.key)
        for step in taken:
            of_rows = weights.setdefault(step, np.zeros(len(calls)))
            of_rows[row] = replan_weight(coverage, call.key) * len(steps) / len(taken)
    seconds = [] if method.is_log_prob else [each for _, each in batch.with_second_samples(calls)]
    context, steps = batch.context(calls), sorted(weights)

    def of_step(step: int) -> Tensor:
        objective = method.objective(head, context, calls, step)
        scores = objective([call.chunk for call in calls]).sum(dim=1)
        if seconds:
            scores = scores - objective(seconds).sum(dim=1)
        return scores @ torch.from_numpy(weights[step]).to(scores)

    for first in range(0, len(steps), _STEPS_PER_BACKWARD_PASS):
        some = steps[first : first + _STEPS_PER_BACKWARD_PASS]
        yield torch.stack(list(map(of_step, some))).sum()


def replan_weight(coverage: Coverage, key: NoiseKey) -> int:
    """How many replans this one stands for, or 0 if it is not read.

    The first is always read, so that an episode of any length has a vector. Strides that divide
    one another take the same replans.
    """
    if coverage.replan_stride == 1 or key.replan == 0:
        return 1
    phase, _ = _offsets(key._replace(replan=0, draw=0))
    return 0 if (key.replan + phase) % coverage.replan_stride else coverage.replan_stride


def _keyed_steps(steps: list[int], method: Method, coverage: Coverage, key: NoiseKey) -> list[int]:
    """Evenly spaced from a keyed offset, so that each is as likely to be read as any other."""
    count = math.ceil(min(len(steps), method.most_steps_read or len(steps)) / coverage.step_stride)
    _, offset = _offsets(key._replace(replan=0, draw=0))
    return [steps[int((n + offset) * len(steps) / count)] for n in range(count)]


@lru_cache(maxsize=4096)
def _offsets(key: NoiseKey) -> tuple[int, float]:
    """The draws of a group share them, so that they are compared at the same replans and steps."""
    rng = noise.stream(key, noise.Domain.READ_SAMPLE)
    return int(rng.integers(2**32)), float(rng.random())


def _as_chunk(second: Chunk | str | None, call: Call) -> Chunk:
    if not isinstance(second, Chunk):
        raise _SecondSampleError(f"the second sample failed with {second}")
    return replace(second, actions=second.actions[: len(call.chunk.actions)])


def _checked(vector: Array) -> Array:
    if np.isnan(vector).any():
        raise FloatingPointError("the gradient is NaN")
    if np.abs(vector).max() >= _LARGEST_VALUE:
        raise FloatingPointError("the gradient is infinite")
    return vector
