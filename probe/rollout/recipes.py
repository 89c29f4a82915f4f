"""Which reads each cell gets, and how much of an episode each of them covers."""

import math

from grpo_probe.policies.families import family_of_decoder
from grpo_probe.policies.parameters import is_large_in_all, trainable_parameters
from grpo_probe.probe.methods import METHODS, with_gradient
from grpo_probe.probe.methods.method import Method
from grpo_probe.probe.plan.cells import Cell
from grpo_probe.probe.plan.collection import Coverage, VectorRecipe
from grpo_probe.probe.plan.execution import Execution
from grpo_probe.probe.rollout.stack import Stack

_EVERYTHING = Coverage()
_GRADIENT_BATCHES = {"small": 64, "with cameras": 16, "large": 2}


def recipes_for(stack: Stack, execution: Execution) -> dict[str, VectorRecipe]:
    """By sampled cell, and without the coordinates, which take a trial."""
    return {
        cell.name: VectorRecipe(
            _reads(stack, cell, execution.learnability),
            execution.gradient_batch or _gradient_batch(stack, cell),
            _has_long_episodes(stack, cell),
        )
        for cell in stack.frozen.cells
        if cell.is_stochastic
    }


def is_costly(stack: Stack, cell: Cell) -> bool:
    """Whether a call of this cell's policy takes far more than a small network's."""
    return stack.pool.env_info().has_cameras or is_large_in_all(stack.policies[cell.policy])


def _reads(stack: Stack, cell: Cell, learnability: str) -> dict[str, Coverage]:
    if learnability == "off":
        return {}
    policy = stack.policies[cell.policy]
    able = [
        n for n, each in METHODS.items() if each.can_train(cell.family, cell.decoder.has_log_prob)
    ]
    by_gradient = with_gradient(able)
    without = [name for name in able if name not in by_gradient]
    if learnability == "actions" or not (by_gradient and trainable_parameters(policy)):
        return dict.fromkeys(without, _EVERYTHING)
    if learnability == "all":
        return dict.fromkeys(able, _EVERYTHING)
    needs_no_encode = family_of_decoder(cell.decoder).splits_context(policy)
    return {
        name: _coverage(METHODS[name], is_costly(stack, cell), needs_no_encode)
        for name in by_gradient
    }


def _coverage(method: Method, is_costly: bool, needs_no_encode: bool) -> Coverage:
    """Whatever is left out lowers z, so a read takes all that it can afford."""
    if not is_costly:
        # Where the trainer itself takes a sample of the steps, they differ little.
        return Coverage(step_stride=2 if method.most_steps_read else 1)
    needs_only_its_gradient = method.is_log_prob and needs_no_encode
    return Coverage(replan_stride=1 if needs_only_its_gradient else 2, step_stride=2)


def _has_long_episodes(stack: Stack, cell: Cell) -> bool:
    ticks, frozen = stack.pool.env_info().longest_episode_ticks or 0, stack.frozen
    return ticks / frozen.ticks_per_replan.get(cell.name, math.inf) >= frozen.plan.batch_width / 2


def _gradient_batch(stack: Stack, cell: Cell) -> int:
    if cell.family is not None and is_large_in_all(stack.policies[cell.policy]):
        return _GRADIENT_BATCHES["large"]
    return _GRADIENT_BATCHES["with cameras" if stack.pool.env_info().has_cameras else "small"]
