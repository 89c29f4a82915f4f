"""GRPO raises the log-prob of the better attempts."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from grpo_probe.probe.methods.method import Method, Objective

if TYPE_CHECKING:
    from grpo_probe.arrays import Array
    from grpo_probe.policies.chunk import Calls
    from grpo_probe.policies.sampling import SampledHead


class Grpo(Method):
    name, title = "grpo", "GRPO"
    needs = "a log-prob, as a sampled cell of a token or Gaussian head or an SDE cell has"
    is_log_prob, most_steps_read = True, None

    def can_train(self, family: str | None, has_log_prob: bool | None) -> bool:
        return family == "ar" if has_log_prob is None else has_log_prob

    def steps(self, head: SampledHead, calls: Calls) -> Array:
        return head.family.scored_steps(calls.chunks)

    def trained_steps(self, head: SampledHead, calls: Calls) -> Array:
        return self.steps(head, calls)

    def objective(self, head: SampledHead, context: Any, calls: Calls, step: int) -> Objective:
        return lambda chunks: head.family.log_probs(
            head.policy, head.decoder, context, chunks, step
        )
