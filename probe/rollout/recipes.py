"""Which reads each cell gets, and how much of an episode each of them covers."""

import math

import torch

from grpo_probe.errors import InputError
from grpo_probe.policies.devices import device_of
from grpo_probe.policies.families import family_of_decoder
from grpo_probe.policies.parameters import count_of, is_large_in_all, trainable_parameters
from grpo_probe.probe.methods import METHODS, with_gradient
from grpo_probe.probe.methods.method import Method
from grpo_probe.probe.plan.cells import Cell
from grpo_probe.probe.plan.collection import Coverage, VectorRecipe
from grpo_probe.probe.plan.execution import Execution
from grpo_probe.probe.rollout.fitting import free_bytes, head_memory
from grpo_probe.probe.rollout.seats import SEATS_PER_LANE
from grpo_probe.probe.rollout.stack import Stack

_EVERYTHING = Coverage()
# A GPU spends most of a small pass on launching kernels. On a CPU a wider one is no quicker.
_GRADIENT_BATCHES = {"small": 64, "with cameras": 16, "large on a GPU": 16, "large": 2}
_EPISODES_AT_ONCE = 32
_MOST_PARAMETERS_TO_SHARE = 200_000  # beyond that, a pass is arithmetic rather than overhead


def recipes_for(stack: Stack, execution: Execution) -> dict[str, VectorRecipe]:
    """By sampled cell, and without the coordinates, which take a trial."""
    cells = [cell for cell in stack.frozen.cells if cell.is_stochastic]
    return {cell.name: recipe_for(stack, cell, execution) for cell in cells}


def recipe_for(stack: Stack, cell: Cell, execution: Execution) -> VectorRecipe:
    reads = _reads(stack, cell, execution.learnability)
    gradient_reads = {name: reads[name] for name in with_gradient(reads)}
    recipe = VectorRecipe(
        reads,
        execution.gradient_batch or _gradient_batch(stack, cell),
        _has_long_episodes(stack, cell),
        episodes_at_once=_episodes_at_once(stack, cell) if gradient_reads else 1,
    )
    memory = head_memory(stack, cell, gradient_reads)
    if memory is None:
        return recipe
    free, width = free_bytes(stack, cell), stack.frozen.plan.batch_width
    if memory.read > free:
        raise InputError(
            f"policy: the gradient of one call of {cell.name} does not fit in the "
            f"{free / 1e9:.3g} GB that its weights leave free. Give --learnability actions, which "
            "needs no gradient, or use a larger device."
        )
    recipe = recipe._replace(shortfall=memory.shortfall(free, width))
    if execution.gradient_batch:
        return recipe
    in_flight = min(SEATS_PER_LANE * width, stack.pool.size.max_envs)
    fitting = memory.gradient_batch(free, in_flight, recipe.gradient_batch)
    return recipe._replace(gradient_batch=fitting, is_measured=True)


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
        is_on_a_gpu = torch.device(device_of(stack.policies[cell.policy])).type == "cuda"
        return _GRADIENT_BATCHES["large on a GPU" if is_on_a_gpu else "large"]
    return _GRADIENT_BATCHES["with cameras" if stack.pool.env_info().has_cameras else "small"]


def _episodes_at_once(stack: Stack, cell: Cell) -> int:
    """Sharing a backward pass pays where many episodes end together."""
    count = count_of(trainable_parameters(stack.policies[cell.policy]).values())
    is_small = count <= _MOST_PARAMETERS_TO_SHARE and not is_costly(stack, cell)
    end_together = stack.pool.env_info().slots or 1
    return _EPISODES_AT_ONCE if is_small and end_together >= _EPISODES_AT_ONCE else 1
