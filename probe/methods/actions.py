"""Any method that learns from the sampled actions alone, such as advantage-weighted regression.

It needs no gradient, so its read works on a policy that is a black box.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from grpo_probe.probe.methods.method import Method, Objective

if TYPE_CHECKING:
    from grpo_probe.arrays import Array
    from grpo_probe.policies.chunk import Calls
    from grpo_probe.policies.sampling import SampledHead


class Actions(Method):
    name = "actions"
    title = "a method that learns from its actions, such as advantage-weighted regression"
    needs = "a trainer of your own"
    takes_gradient, is_log_prob, most_steps_read = False, False, None

    def can_train(self, family: str | None, has_log_prob: bool | None) -> bool:
        return True

    def steps(self, head: SampledHead, calls: Calls) -> Array:
        raise IndexError(f"{self.name} takes no gradient, so it has no steps")

    def trained_steps(self, head: SampledHead, calls: Calls) -> Array:
        return self.steps(head, calls)

    def objective(self, head: SampledHead, context: Any, calls: Calls, step: int) -> Objective:
        raise IndexError(f"{self.name} takes no gradient, so it has no step {step}")
