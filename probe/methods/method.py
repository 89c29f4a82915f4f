"""What a method owns: one objective, which its read and the trainer both differentiate."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, cast

if TYPE_CHECKING:
    from torch import Tensor

    from grpo_probe.arrays import Array
    from grpo_probe.policies.chunk import Calls, Chunks
    from grpo_probe.policies.sampling import SampledHead

# From a chunk for each call to (calls, terms) scores, which training raises for the better ones.
Objective: TypeAlias = Callable[["Chunks"], "Tensor"]


class Method(Protocol):
    """An objective is a sum over steps, each of which takes one forward pass of the head."""

    name: str
    title: str  # as in "Train it by ..."
    needs: str  # as in "It needs ..."
    # Without one, it has no steps, its read is made of the sampled actions, and `train` lacks it.
    takes_gradient: bool = True
    # The sampler has recorded a log-prob's terms, and its gradient has a mean of zero. Any other
    # objective is one term a call, and its read takes off that of a second sample.
    is_log_prob: bool
    most_steps_read: int | None  # of a call; with more, a read takes a keyed sample of them

    def can_train(self, family: str | None, has_log_prob: bool | None) -> bool:
        """`has_log_prob` is None if a table does not say."""

    def steps(self, head: SampledHead, calls: Calls) -> Array:
        """(calls, steps): which steps the objective of each call is made of."""

    def trained_steps(self, head: SampledHead, calls: Calls) -> Array:
        """Those that the trainer takes: all of them, or a keyed and uniform sample."""

    def objective(self, head: SampledHead, context: Any, calls: Calls, step: int) -> Objective:
        """One step's part of it, over the values that act."""

    def self_imitation(self, head: SampledHead, episode_values: float) -> float:
        """The weight that every attempt's objective has in training, beside its advantage.

        `episode_values` is how many sampled values act in an episode.
        """
        return 0.0

    def kl_meter(self, head: SampledHead, calls: Calls) -> Callable[[], Tensor]:
        """Gives each call's KL, (calls,), from the head's weights of now to those that it has then.

        This one samples each call anew, and sums Schulman's k3 estimate over the log-prob's terms.
        """
        chunks = head.second_samples(head.contexts_of(calls)(), calls.keys)
        steps = head.family.scored_steps(chunks).any(axis=0).nonzero()[0].tolist()

        def log_probs() -> list[Tensor]:
            arguments = head.policy, head.decoder, head.contexts_of(calls)(), chunks
            return [head.family.log_probs(*arguments, step).double() for step in steps]

        def kl() -> Tensor:
            shifts = [new - old for new, old in zip(log_probs(), before, strict=True)]
            return cast("Tensor", sum((shift.expm1() - shift).sum(dim=1) for shift in shifts))

        before = log_probs()
        return kl
