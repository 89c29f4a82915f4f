"""What a large head's reads and pilot take of its device, and the batches that fit."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from grpo_probe.policies.chunk import Calls
from grpo_probe.policies.devices import is_out_of_memory
from grpo_probe.policies.gradients import GradientSample
from grpo_probe.policies.memory import bytes_of, peak_bytes
from grpo_probe.policies.parameters import trainable_parameters
from grpo_probe.policies.protocols import LighterTraining
from grpo_probe.policies.sampling import SampledHead
from grpo_probe.probe.methods import METHODS
from grpo_probe.probe.methods.method import Method
from grpo_probe.probe.plan.collection import Coverage, PilotShortfall
from grpo_probe.probe.rollout.read_objective import CallBatch, read_objective

_USABLE_SHARE = 0.9  # the rest is for fragments, and for the kernels' own workspaces
# For each trained value, in float32: its gradient, Adam's two moments, and the copy in Adam's step.
_OPTIMISER_BYTES = 16
_MASTER_BYTES = 4  # and for a 16-bit one, its copy in float32


class HeadMemory(NamedTuple):
    """In bytes, besides the weights. The first four are for one policy call."""

    call: float
    read: float
    held_context: float  # while the call waits for its read
    update: float
    optimiser: int
    lighter: LighterTraining | None
    lighter_update: float

    def gradient_batch(self, free_bytes: float, episodes_in_flight: int, most: int) -> int:
        each = self.read + episodes_in_flight * self.held_context
        return max(1, _largest_batch(_USABLE_SHARE * free_bytes, each, most))

    def micro_batch(self, free_bytes: float, most: int) -> int:
        return max(
            1, _largest_batch(_USABLE_SHARE * free_bytes - self.optimiser, self.update, most)
        )

    def least_for_a_pilot(self, batch_width: int) -> float:
        return (self.optimiser + max(self.update, batch_width * self.call)) / _USABLE_SHARE

    def shortfall(self, free_bytes: float, batch_width: int) -> PilotShortfall | None:
        """None if a pilot fits as it is."""
        needed = self.least_for_a_pilot(batch_width)
        if needed <= free_bytes:
            return None
        shortfall = PilotShortfall(needed_gb=min(needed / 1e9, 1e6), free_gb=free_bytes / 1e9)
        choices: list[tuple[HeadMemory, dict[str, Any]]] = [(self, {})]
        if self.lighter is not None:
            optimiser = (_OPTIMISER_BYTES + _MASTER_BYTES) * self.lighter.values
            lighter = self._replace(optimiser=optimiser, update=self.lighter_update)
            choices.append((lighter, self.lighter.model_settings))
        for memory, model_settings in choices:
            width = batch_width
            while width and memory.least_for_a_pilot(width) > free_bytes:
                width //= 2
            if width:
                fix = {"model_settings": model_settings, "batch_width": width}
                return shortfall.model_copy(update=fix)
        return shortfall


def _largest_batch(usable_bytes: float, bytes_each: float, most: int) -> int:
    """It goes by halves, so that a little more or less free memory seldom changes it."""
    while most and most * bytes_each > usable_bytes:
        most //= 2
    return most


def measure_head(head: SampledHead, call: Calls, reads: Mapping[str, Coverage]) -> HeadMemory:
    """From a single call, for the methods of these gradient reads."""
    parameters = trainable_parameters(head.policy)
    context_rows = call.chunks.context_rows
    fresh = replace(call, chunks=replace(call.chunks, context_rows=None))
    if call.chunks.drawn is not None:  # in a batch, each call goes through the steps of all
        call = replace(call, chunks=replace(call.chunks, drawn=np.ones_like(call.chunks.drawn)))

    def differentiated(scores: Callable[[], Iterable[Tensor]]) -> float:
        live = [name for name, each in parameters.items() if each.requires_grad and each.numel()]
        gradient = GradientSample(parameters, {name: [0] for name in live})
        with torch.enable_grad():
            return _peak(lambda: gradient.parts_of_sum(scores()))

    trained = [partial(_trained_scores, head, METHODS[name], fresh) for name in reads]
    with torch.no_grad():
        call_bytes = _peak(trained[0])
    update = lighter_update = max(map(differentiated, trained))
    lighter = head.policy.lighter_training() if hasattr(head.policy, "lighter_training") else None
    if lighter is not None and lighter.frozen:
        with _frozen([parameters[name] for name in lighter.frozen]):
            lighter_update = max(map(differentiated, trained))
    return HeadMemory(
        call=call_bytes,
        read=max(
            differentiated(partial(read_objective, METHODS[name], coverage, CallBatch(head, call)))
            for name, coverage in reads.items()
        ),
        held_context=0 if context_rows is None else bytes_of(context_rows[0]),
        update=update,
        optimiser=sum(
            each.numel() * (_OPTIMISER_BYTES + _MASTER_BYTES * (each.itemsize < 4))
            for each in set(parameters.values())
        ),
        lighter=lighter,
        lighter_update=lighter_update,
    )


@contextmanager
def _frozen(parameters: Sequence[Tensor]) -> Iterator[None]:
    for each in parameters:
        each.requires_grad_(False)
    try:
        yield
    finally:
        for each in parameters:
            each.requires_grad_(True)


def _trained_scores(head: SampledHead, method: Method, call: Calls) -> list[Tensor]:
    context, steps = head.contexts_of(call)(), np.flatnonzero(method.trained_steps(head, call)[0])
    scores = [method.objective(head, context, call, int(step))(call.chunks) for step in steps]
    return [torch.stack(scores)]


def _peak(work: Callable[[], object]) -> float:
    try:
        return peak_bytes(work)
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        return float("inf")
