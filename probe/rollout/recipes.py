"""Which reads each cell gets, and how much of an episode each of them covers."""

from grpo_probe.policies.parameters import is_large_in_all, trainable_parameters
from grpo_probe.probe.cells import Cell
from grpo_probe.probe.collection import Coverage, Recipe
from grpo_probe.probe.methods import ACTIONS, methods_for
from grpo_probe.probe.plan import Execution
from grpo_probe.probe.rollout.pilots import is_costly
from grpo_probe.probe.rollout.stack import Stack

_EVERYTHING = Coverage()
_OF_A_COSTLY_HEAD = Coverage(replan_stride=2, step_stride=2)
_FEW_CALLS = Coverage(replan_stride=16)
_GRADIENT_BATCHES = {"small": 64, "with cameras": 16, "large": 2}


def recipes_for(stack: Stack, execution: Execution) -> dict[str, Recipe]:
    """By sampled cell, and without the coordinates, which take a trial."""
    return {
        cell.name: Recipe(
            _reads(stack, cell, execution.learnability),
            execution.gradient_batch or _gradient_batch(stack, cell),
        )
        for cell in stack.frozen.cells
        if cell.is_stochastic
    }


def _reads(stack: Stack, cell: Cell, learnability: str) -> dict[str, Coverage]:
    if learnability == "off":
        return {}
    methods = methods_for(cell.family, cell.decoder.has_log_prob)
    if learnability == "actions" or not (
        methods and trainable_parameters(stack.policies[cell.policy])
    ):
        return {ACTIONS: _EVERYTHING}
    if learnability == "all":
        return dict.fromkeys([*methods, ACTIONS], _EVERYTHING)
    # A small head's gradient costs little beside its episodes, and sampling it would lower z.
    of_gradients = _OF_A_COSTLY_HEAD if is_costly(stack, cell) else _EVERYTHING
    return dict.fromkeys(methods, of_gradients) | {ACTIONS: _FEW_CALLS}


def _gradient_batch(stack: Stack, cell: Cell) -> int:
    if cell.family is not None and is_large_in_all(stack.policies[cell.policy]):
        return _GRADIENT_BATCHES["large"]
    return _GRADIENT_BATCHES["with cameras" if stack.pool.env_info().has_cameras else "small"]
