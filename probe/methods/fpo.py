"""Flow policy optimisation (arXiv 2507.21053) lowers the better attempts' flow-matching loss.

It needs no log-prob, so it trains an ODE too, and it can credit a flow's initial noise.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from grpo_probe.decoders.settings import NEVER
from grpo_probe.probe.methods.method import Method, Objective

if TYPE_CHECKING:
    from torch import Tensor

    from grpo_probe.arrays import Array
    from grpo_probe.policies.chunk import Calls, Chunks
    from grpo_probe.policies.protocols import FlowHead
    from grpo_probe.policies.sampling import SampledHead

_FEW_VALUES = 8


class Fpo(Method):
    """A step is one of the sampler's times, with a keyed noise of its own."""

    name, title = "fpo", "FPO, the likelihood-free update for flow heads"
    needs = "a flow head"
    is_log_prob, most_steps_read = False, 4

    def can_train(self, family: str | None, has_log_prob: bool | None) -> bool:
        return family == "flow"

    def steps(self, head: SampledHead, calls: Calls) -> Array:
        import numpy as np

        return np.ones((len(calls), head.decoder.steps), bool)

    def trained_steps(self, head: SampledHead, calls: Calls) -> Array:
        import numpy as np

        from grpo_probe.decoders.noise import Domain, streams_in_turn

        steps, streams = head.decoder.steps, streams_in_turn(calls.keys, Domain.FLOW_MATCHING)
        return np.eye(steps, dtype=bool)[[rng.integers(steps) for rng in streams]]

    def objective(self, head: SampledHead, context: Any, calls: Calls, step: int) -> Objective:
        import torch

        errors_of = _errors_at(head, calls, step)
        counts = torch.from_numpy(_values_in_a_whole_chunk(head, calls.chunks))

        def minus_flow_matching_loss(chunks: Chunks) -> Tensor:
            squares = errors_of(context, chunks).square()
            return -(squares.flatten(1).sum(dim=1) / counts.to(squares.device))[:, None]

        return minus_flow_matching_loss

    def self_imitation(self, head: SampledHead, episode_values: float) -> float:
        """The loss stands in for a log-prob only while the flow fits its own samples.

        Advantages alone pull it from that, and long trainings fall apart. An advantage is shared
        among all of an episode's values, so with many of them a full weight would drown it. A head
        of one step has no such fit to keep, and would only shrink to its mean.
        """
        return min(1.0, _FEW_VALUES / max(episode_values, 1)) if head.decoder.steps > 1 else 0.0

    def kl_meter(self, head: SampledHead, calls: Calls) -> Callable[[], Tensor]:
        """An ODE has no log-prob, so this is Girsanov's bound: ∫ (1 − t) / t · |Δv|² dt."""
        from grpo_probe.decoders.flow import grid_time

        steps, chunks = head.decoder.steps, calls.chunks
        # An error is t times the velocity's. 1 − t is that of the step's end, so t = 1 counts too.
        weights = [(n + 1) / steps**2 / grid_time(n, steps) ** 3 for n in range(steps)]
        at_each_step = [_errors_at(head, calls, step) for step in range(steps)]

        def errors() -> list[Tensor]:
            context = head.contexts_of(calls)()
            return [errors_of(context, chunks) for errors_of in at_each_step]

        def kl() -> Tensor:
            parts = zip(weights, errors(), before, strict=True)
            terms = (
                w * (new - old).double().square().flatten(1).sum(dim=1) for w, new, old in parts
            )
            return cast("Tensor", sum(terms))

        before = errors()
        if steps == 1:
            # No later step corrects a change, so it is a Gaussian's: |Δx|² / 2σ². The error of a
            # single step is the difference of two samples, whose mean square is 2σ².
            squares = before[0].double().square()
            weights = [float(squares.count_nonzero() / squares.sum()) if squares.any() else 1.0]
        return kl


def _errors_at(head: SampledHead, calls: Calls, step: int) -> Callable[[Any, Chunks], Tensor]:
    """Gives how far the head's guess of each chunk is off, from the chunk with noise added."""
    from grpo_probe.decoders.flow import grid_time
    from grpo_probe.policies.acting import acting_values
    from grpo_probe.policies.devices import device_of
    from grpo_probe.policies.outputs import velocity_field

    policy, t = cast("FlowHead", head.policy), grid_time(step, head.decoder.steps)
    noise = _noise_at(head, calls, step).to(device_of(policy))
    # A second sample is scored on the values of the first, so that the two compare.
    acts = acting_values(calls.chunks, noise)

    def errors_of(context: Any, chunks: Chunks) -> Tensor:
        ends = chunks.samples[:, -1].to(noise.device)
        x = (1 - t) * ends + t * noise
        errors = x - t * velocity_field(policy, context, head.decoder.steps)(x, t) - ends
        return errors if acts is None else errors.where(acts, 0.0)

    return errors_of


def _noise_at(head: SampledHead, calls: Calls, step: int) -> Tensor:
    """(calls, *noise_shape). A stream gives its trained step first, and then that step's noise."""
    import numpy as np
    import torch

    from grpo_probe.decoders.noise import Domain, streams_in_turn

    steps = head.decoder.steps
    noise = np.empty((len(calls), *calls.chunks.samples.shape[2:]), np.float32)
    for rng, row in zip(streams_in_turn(calls.keys, Domain.FLOW_MATCHING), noise, strict=True):
        offset = (step - int(rng.integers(steps))) % steps
        if offset:
            cast(Any, rng.bit_generator).advance(offset << 32)
        rng.standard_normal(dtype=np.float32, out=row)
    return torch.from_numpy(noise)


def _values_in_a_whole_chunk(head: SampledHead, chunks: Chunks) -> Array:
    """The loss is a mean over these, so a chunk that its episode's end cut short weighs less."""
    import numpy as np

    whole = replace(chunks, ticks=np.full(len(chunks), head.decoder.ticks or NEVER))
    return np.asarray(head.family.acting_counts(whole).clip(min=1))
