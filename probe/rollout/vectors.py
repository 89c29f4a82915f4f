"""Collect each episode's vectors: for each method, the direction in which it would be reinforced.

Every vector has a mean of zero given the observation. Otherwise good and bad episodes would
differ merely by the states that they visit, and luck would look learnable.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from grpo_probe import arrays
from grpo_probe.arrays import Array
from grpo_probe.decoders import flow, noise
from grpo_probe.errors import describe
from grpo_probe.policies import scores
from grpo_probe.policies.devices import is_out_of_memory
from grpo_probe.policies.gradients import GradientSample
from grpo_probe.policies.parameters import is_large, trainable_parameters
from grpo_probe.policies.protocols import FlowHead, Head, Policy, reuses_context
from grpo_probe.probe.cells import Cell
from grpo_probe.probe.methods import Method
from grpo_probe.probe.rollout.action_features import ActionFeatures, Pilots
from grpo_probe.probe.rollout.episode import Call, Episode
from grpo_probe.probe.rollout.stack import Stack

MOST_COORDINATES = 7_936  # at two bytes each, a stored vector and its key stay under 16,000 bytes
_FPO_TIMES = 4
_SMALL_HEAD_CALLS = 64


def methods_for(cell: Cell, policy: Policy, with_gradients: bool) -> list[Method]:
    """The reads that a cell allows. Those with a gradient need parameters to train."""
    methods: list[Method] = []
    if with_gradients and cell.family is not None and trainable_parameters(policy):
        methods += ["grpo"] if cell.decoder.has_log_prob else []
        methods += ["fpo"] if cell.family == "flow" else []
    return [*methods, "actions"]


class Collector:
    """Adds up the vectors of one cell's episodes.

    An episode's calls are never batched with another's, so scheduling cannot change its vectors.
    """

    def __init__(
        self, stack: Stack, cell: Cell, methods: list[Method], features: ActionFeatures | None
    ) -> None:
        self._decoder, self._methods, self._features = cell.decoder, methods, features
        self._head = cast(Head, stack.policies[cell.policy])
        self._is_large = methods != ["actions"] and is_large(trainable_parameters(self._head))
        # This many calls wait for one backward pass, which bounds the memory of long episodes.
        width, has_cameras = stack.frozen.plan.batch_width, stack.pool.env_info().has_cameras
        self._at_once = width if has_cameras else _SMALL_HEAD_CALLS
        if self._is_large:
            self._at_once = max(1, width // 4)

    def add_calls(self, episode: Episode, is_over: bool) -> None:
        """Fold the episode's waiting calls into its vectors, once there are enough of them."""
        calls = episode.waiting_calls
        if not calls or (len(calls) < self._at_once and not is_over):
            return
        episode.waiting_calls, contexts = [], list[Any]()

        def encode() -> Any:
            if not (contexts and reuses_context(self._head)):
                contexts[:] = [
                    self._head.encode(arrays.stack([call.observation for call in calls]))
                ]
            return contexts[0]

        for method in self._methods:
            if isinstance(so_far := episode.vectors.get(method, 0.0), str):
                continue
            try:  # a head that cannot be differentiated must not cost its episode the row
                with torch.enable_grad():
                    episode.vectors[method] = so_far + self._vector(method, calls, encode)
            except Exception as error:
                fix = "; lower --batch-width" if is_out_of_memory(error) else ""
                episode.vectors[method] = describe(error)[:200] + fix

    def _vector(self, method: Method, calls: list[Call], encode: Callable[[], Any]) -> Array:
        if method == "actions":
            if self._features is None:
                raise ValueError("no pilot episode gave two samples that decode")
            return self._features.vector(calls)
        terms = (self._grpo_terms if method == "grpo" else self._fpo_terms)(calls, encode())
        if not self._is_large:  # one backward pass is quicker, if memory allows
            terms = iter([torch.stack(list(terms)).sum()])
        return self._gradient.of_sum(terms)

    def _grpo_terms(self, calls: list[Call], context: Any) -> Iterator[Tensor]:
        """The log-prob of what was sampled."""
        samples = _tensor(call.chunk.sample for call in calls)
        drawn = _tensor(call.chunk.drawn for call in calls)
        parts = scores.log_prob_parts(self._head, self._decoder, context, samples, drawn)
        # No name holds a part, so its graph is freed before the next one is built.
        for is_drawn in torch.split(drawn, 1, dim=1) if self._decoder.steps else [drawn]:
            yield next(parts).where(is_drawn, 0.0).sum()

    def _fpo_terms(self, calls: list[Call], context: Any) -> Iterator[Tensor]:
        """The flow-matching loss of a second sample less that of the chunk, at the same noise."""
        head, steps = cast(FlowHead, self._head), self._decoder.steps
        ours = _tensor(call.chunk.end for call in calls)
        others = _tensor((call.chunk.second or call.chunk).end for call in calls)
        streams = [noise.stream(call.key, noise.Domain.FLOW_MATCHING) for call in calls]
        for step in sorted({int((n + 0.5) * steps / _FPO_TIMES) for n in range(_FPO_TIMES)}):
            shared = _tensor(each.standard_normal(ours.shape[1:], np.float32) for each in streams)
            t = flow.grid_time(step, steps)
            for sign, chunk in (1, others), (-1, ours):
                yield sign * scores.flow_matching_loss(head, context, chunk, shared, t).sum()

    @cached_property
    def _gradient(self) -> GradientSample:
        return GradientSample(trainable_parameters(self._head), MOST_COORDINATES)


class Collectors:
    """The collector of each cell of a stack, made when it is first needed."""

    def __init__(self, stack: Stack) -> None:
        self._stack, self._made = stack, dict[tuple[object, ...], Collector]()
        self._pilots = Pilots(stack)

    def for_cell(self, cell: Cell, methods: list[Method]) -> Collector:
        """No episode may be in flight, since this may run some of its own."""
        if (key := (cell, *methods)) not in self._made:
            features = self._pilots.action_features(cell, MOST_COORDINATES)
            self._made[key] = Collector(self._stack, cell, methods, features)
        return self._made[key]


def _tensor(rows: Iterable[Any]) -> Tensor:
    return torch.from_numpy(np.stack(list(rows)))
