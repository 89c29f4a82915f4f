"""Collect each episode's vectors: for each read, the direction in which it would be reinforced.

Every vector has a mean of zero given the observation. Otherwise good and bad episodes would
differ merely by the states that they visit, and luck would look learnable.
"""

from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np
import torch

from grpo_probe.arrays import Array
from grpo_probe.decoders.noise import NoiseKeys
from grpo_probe.errors import describe
from grpo_probe.policies.devices import repeatably
from grpo_probe.policies.gradients import GradientSample, every_coordinate
from grpo_probe.policies.memory import BatchSize
from grpo_probe.policies.parameters import trainable_parameters
from grpo_probe.policies.sampling import SampledHead
from grpo_probe.probe.methods import METHODS, with_gradient
from grpo_probe.probe.plan.collection import VectorRecipe
from grpo_probe.probe.rollout.action_features import ActionFeatures
from grpo_probe.probe.rollout.call_buffer import CallBuffer
from grpo_probe.probe.rollout.collecting import CallCollector
from grpo_probe.probe.rollout.episode import Episode, Job
from grpo_probe.probe.rollout.read_objective import (
    CallBatch,
    SecondSampleError,
    read_objective,
    replan_weights,
)
from grpo_probe.probe.rollout.shared_passes import SharedPasses
from grpo_probe.text import shorten

_LARGEST_VALUE = 3e38  # that bfloat16 holds


class Collector(CallCollector):
    """Adds up the vectors of one cell's episodes. Scheduling cannot change them."""

    def __init__(
        self,
        head: SampledHead,
        recipe: VectorRecipe,
        features: Callable[[], ActionFeatures],
        warn: Callable[[str], object] = str,
    ) -> None:
        self._batch_size = BatchSize(recipe.gradient_batch, "gradient batch", warn)
        self._head, self.recipe, self._features = head, recipe, features
        self.most_calls_held, self.episodes_at_once = recipe.gradient_batch, recipe.episodes_at_once
        # A second sample at every call is cheapest in the rollout's batch, unless an episode's own
        # calls fill one, with no empty slot. A read of actions needs it rounded as the first was.
        self.samples_twice = any(
            not METHODS[name].takes_gradient
            or not (METHODS[name].is_log_prob or recipe.has_long_episodes)
            for name, coverage in recipe.reads.items()
            if coverage.is_every_call
        )

    def takes(self, job: Job) -> bool:
        return job.is_in_a_group

    def reads(self, keys: NoiseKeys) -> Array:
        return self._is_read_by(list(self.recipe.reads), keys)

    def differentiates(self, keys: NoiseKeys) -> Array:
        return self._is_read_by(with_gradient(self.recipe.reads), keys)

    def _is_read_by(self, names: list[str], keys: NoiseKeys) -> Array:
        is_read = np.zeros(len(keys), bool)
        for name in names:
            is_read |= replan_weights(self.recipe.reads[name], keys) > 0
        return is_read

    def fold(self, episodes: Mapping[int, Episode], held: CallBuffer) -> None:
        """Add the calls that these episodes hold to their vectors."""
        for seat, episode in episodes.items():
            # A broken episode has no reward, and what broke it would break its gradient too.
            if episode.outcome is not None and episode.outcome["failure"] is not None:
                episode.vectors.clear()
                held.counts[seat] = 0
        shared = {}
        if self.episodes_at_once > 1:
            shared = self._shared_passes.vectors(episodes, held)
        for seat, episode in episodes.items():
            found, batch = shared.get(seat, {}), None
            if found.keys() != self.recipe.reads.keys() and held.counts[seat]:
                batch = CallBatch(self._head, held.calls_of(seat))
            for name in self.recipe.reads:
                so_far = episode.vectors.get(name, 0.0)
                if not isinstance(so_far, str):
                    episode.vectors[name] = self._added(so_far, name, found.get(name), batch)

    def _added(
        self, so_far: Array | float, name: str, vector: Array | None, batch: CallBatch | None
    ) -> Array | str:
        """An error is given as text: the episode keeps its row, and the read gets the error."""
        try:
            return _checked(so_far + (self._vector(name, batch) if vector is None else vector))
        except SecondSampleError as error:
            return shorten(error, 200)
        except Exception as error:
            return shorten(describe(error), 200)

    def _vector(self, name: str, held: CallBatch | None) -> Array:
        coverage = self.recipe.reads[name]
        batch = held and held.read_under(coverage)
        if not METHODS[name].takes_gradient:
            if batch is None:
                return np.zeros(self._features().size)
            with torch.no_grad():  # this read comes last, so no gradient needs its context
                return self._features().vector(batch.calls, batch.second_samples)
        if held is None or batch is None:
            return np.zeros(self._gradient.size, np.float32)

        def gradient(size: int) -> Array:
            try:
                total = np.zeros(self._gradient.size, np.float32)
                for part in batch.in_parts(size):
                    total += self._gradient.of_sum(read_objective(METHODS[name], coverage, part))
                return total
            except Exception:
                held.free_contexts()  # or the next try would have no more memory than this one
                batch.free_contexts()
                raise

        with torch.enable_grad():
            return repeatably(lambda: self._batch_size.run(gradient))

    @cached_property
    def _gradient(self) -> GradientSample:
        parameters = trainable_parameters(self._head.policy)
        return GradientSample(parameters, self.recipe.coordinates or every_coordinate(parameters))

    @cached_property
    def _shared_passes(self) -> SharedPasses:
        return SharedPasses(self._head, self.recipe, self._gradient)


def _checked(vector: Array) -> Array:
    largest = np.abs(vector).max()
    if np.isnan(largest):
        raise FloatingPointError("the gradient is NaN")
    if largest >= _LARGEST_VALUE:
        raise FloatingPointError("the gradient is infinite")
    return vector
