"""What a read differentiates: a method's objective, on a keyed sample of the calls and steps."""

from collections.abc import Iterator
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from grpo_probe.arrays import Array, take
from grpo_probe.decoders import noise
from grpo_probe.decoders.noise import NoiseKey, NoiseKeys
from grpo_probe.policies.chunk import Calls, Chunks
from grpo_probe.policies.sampling import SampledHead
from grpo_probe.probe.methods.method import Method
from grpo_probe.probe.plan.collection import Coverage

_STEPS_PER_BACKWARD_PASS = 10


class SecondSampleError(Exception):
    """The rollout could not draw one."""


class CallBatch:
    """Some calls, whose reads share their context and second samples."""

    def __init__(self, head: SampledHead, calls: Calls) -> None:
        self.head, self.calls, self.context = head, calls, head.contexts_of(calls)
        self._parts: dict[bytes, CallBatch] = {}

    def in_parts(self, size: int) -> Iterator["CallBatch"]:
        if len(self.calls) <= size:
            yield self
            return
        for first in range(0, len(self.calls), size):
            yield CallBatch(self.head, take(self.calls, slice(first, first + size)))

    def free_contexts(self) -> None:
        self.context, self._parts = self.head.contexts_of(self.calls), {}

    def read_under(self, coverage: Coverage) -> "CallBatch | None":
        """The calls of it that a read takes, if there are any."""
        is_read = replan_weights(coverage, self.calls.keys) > 0
        if is_read.all() or not is_read.any():
            return self if is_read.any() else None
        part = CallBatch(self.head, take(self.calls, is_read))
        return self._parts.setdefault(is_read.tobytes(), part)

    @cached_property
    def second_samples(self) -> Chunks:
        chunks = self.calls.chunks
        if chunks.second is None or chunks.second_error is None:
            return self.head.second_samples(self.context(), self.calls.keys)
        for error in filter(None, chunks.second_error.tolist()):
            raise SecondSampleError(f"the second sample failed with {error}")
        return chunks.second


def read_objective(method: Method, coverage: Coverage, batch: CallBatch) -> Iterator[Tensor]:
    """(calls,) scores, whose sum estimates the method's objective over the calls, without bias."""
    head, calls = batch.head, batch.calls
    has_step = method.steps(head, calls)
    weights = _step_weights(has_step, method, coverage, calls.keys)
    weights *= replan_weights(coverage, calls.keys)[:, None]
    seconds = None if method.is_log_prob else batch.second_samples
    context, steps = batch.context(), np.flatnonzero(weights.any(axis=0)).tolist()

    def of_step(step: int) -> Tensor:
        objective = method.objective(head, context, calls, step)
        scores = objective(calls.chunks).sum(dim=1)
        if seconds is not None:
            scores = scores - objective(seconds).sum(dim=1)
        return scores * torch.from_numpy(weights[:, step]).to(scores)

    for first in range(0, len(steps), _STEPS_PER_BACKWARD_PASS):
        some = steps[first : first + _STEPS_PER_BACKWARD_PASS]
        yield torch.stack(list(map(of_step, some))).sum(dim=0)


def replan_weights(coverage: Coverage, keys: NoiseKeys) -> Array:
    """(calls,): how many replans each stands for, or 0 if it is not read.

    The first is always read, so that an episode of any length has a vector. Strides that divide
    one another take the same replans.
    """
    stride, replans = coverage.replan_stride, keys["replan"].astype(int)
    if stride == 1:
        return np.ones(len(keys), int)
    phases = np.array([phase for phase, _ in _offsets(keys)])
    return np.where(replans == 0, 1, np.where((replans + phases) % stride, 0, stride))


def _step_weights(has_step: Array, method: Method, coverage: Coverage, keys: NoiseKeys) -> Array:
    """(calls, steps): how many steps each stands for, or 0 if it is not read.

    They are evenly spaced from a keyed offset, so that each is as likely to be read as any other.
    """
    counts = has_step.sum(axis=1, keepdims=True)
    taken = np.ceil(counts.clip(max=method.most_steps_read or counts.max()) / coverage.step_stride)
    if (taken == counts).all():
        return has_step.astype(float)
    offsets = np.array([[offset] for _, offset in _offsets(keys)])
    ranks, is_taken = has_step.cumsum(axis=1) - 1, np.zeros_like(has_step)
    for number in range(int(taken.max())):
        is_taken |= ranks == np.floor((number + offsets) * counts / taken.clip(min=1))
    return np.asarray((is_taken & has_step) * counts / taken.clip(min=1))


def _offsets(keys: NoiseKeys) -> list[tuple[int, float]]:
    """The draws of a group share them, so that they are compared at the same replans and steps."""
    return [_offsets_of(*start) for start in keys[["policy_seed", "seed", "task_number"]].tolist()]


@lru_cache(maxsize=4096)
def _offsets_of(policy_seed: int, seed: int, task_number: int) -> tuple[int, float]:
    rng = noise.stream(NoiseKey(policy_seed, seed, 0, 0, task_number), noise.Domain.READ_SAMPLE)
    return int(rng.integers(2**32)), float(rng.random())
