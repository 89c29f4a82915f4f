"""Choose a pilot's micro-batch from the free memory, or refuse a pilot that cannot fit."""

from grpo_probe.errors import InputError
from grpo_probe.policies.parameters import weight_bytes
from grpo_probe.probe.plan.cells import Cell
from grpo_probe.probe.plan.collection import Coverage
from grpo_probe.probe.plan.commands import as_flags
from grpo_probe.probe.rollout.fitting import free_bytes, head_memory
from grpo_probe.probe.rollout.stack import Stack


def fitting_micro_batch(
    stack: Stack, cell: Cell, method: str, most: int, shares_its_device: bool = False
) -> int:
    """With `shares_its_device`, a Ray actor will load another copy of the policy there."""
    memory = head_memory(stack, cell, {method: Coverage()})
    if memory is None:
        return most
    plan, weights = stack.frozen.plan, weight_bytes(stack.policies[cell.policy])
    free = max(0.0, free_bytes(stack, cell) - weights * shares_its_device)
    shortfall = memory.shortfall(free, plan.batch_width)
    if shortfall is None:
        return memory.micro_batch(free, most)
    fix = "Train on a larger device, or freeze more of its weights."
    if shortfall.batch_width is not None:
        flags = as_flags(shortfall.flags(plan.model_settings, plan.batch_width))
        fix = f"It would fit with {flags}"
    raise InputError(
        f"policy: besides its {weights / 1e9:.3g} GB of weights, a pilot of {cell.name} needs "
        f"{shortfall.needed_gb:.3g} GB, and {shortfall.free_gb:.3g} GB is free. {fix}"
    )
