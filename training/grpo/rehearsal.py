"""One gradient and one update of each head, so that `verify` fails where a run or a pilot would."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from grpo_probe.errors import ProbeError, describe
from grpo_probe.policies.memory import BatchSize
from grpo_probe.policies.parameters import restore, snapshot, trainable_parameters
from grpo_probe.policies.sampling import SampledHead
from grpo_probe.probe.checks import Check
from grpo_probe.probe.methods import METHODS, methods_for
from grpo_probe.probe.plan.cells import Cell
from grpo_probe.probe.plan.execution import Execution
from grpo_probe.probe.rollout.collecting import CallCollector, KeepsCalls
from grpo_probe.probe.rollout.engine import LocalEngine
from grpo_probe.probe.rollout.episode import Episode, Job
from grpo_probe.probe.rollout.recipes import recipe_for
from grpo_probe.probe.rollout.runner import RunOptions
from grpo_probe.probe.rollout.stack import Stack
from grpo_probe.probe.rollout.trial_episodes import trial_coordinates
from grpo_probe.text import counted, shorten
from grpo_probe.training.grpo import batches, update
from grpo_probe.training.grpo.fitting import fitting_micro_batch
from grpo_probe.training.grpo.learner import Learner
from grpo_probe.training.grpo.settings import TrainSettings

_REPLANS, _LEARNING_RATE = 2, 1e-6


class _FaultError(Exception):
    """It says what went wrong, as a sentence without its full stop."""


def training_checks(stack: Stack) -> Iterator[Check]:
    """Each policy is tried in the cell of it that the most methods can train."""
    cells: dict[str, Cell] = {}
    for cell in sorted(stack.frozen.cells, key=lambda each: len(_methods_of(each))):
        has_weights = trainable_parameters(stack.policies[cell.policy])
        if cell.is_stochastic and has_weights and _methods_of(cell):
            cells[cell.policy] = cell
    yield _check("gradient", _take_a_gradient, stack, list(cells.values()))
    yield _check("update", _take_an_update, stack, list(cells.values()))


def _methods_of(cell: Cell) -> list[str]:
    return methods_for(cell.family, cell.decoder.has_log_prob)


def _check(
    name: str, attempt: Callable[[Stack, Cell], None], stack: Stack, cells: list[Cell]
) -> Check:
    if not cells:
        return Check(name=name, status="skipped", detail="No head has weights to train.")
    for cell in cells:
        try:
            attempt(stack, cell)
        except Exception as error:
            cause = error if isinstance(error, _FaultError | ProbeError) else describe(error)
            detail = f"In {cell.name}, the {name} failed: {shorten(cause, 400).rstrip('.')}."
            return Check(name=name, status="failed", detail=detail)
    detail = f"One {name} was taken in each of {counted(len(cells), 'head')}."
    return Check(name=name, status="passed", detail=detail)


def _short_episode(stack: Stack, cell: Cell, collector: CallCollector) -> Episode:
    options = RunOptions(
        collectors={cell.name: collector}, needs_reward=False, most_replans=_REPLANS
    )
    cause = ""
    for start in stack.frozen.plan.starts[:5]:
        *_, episode = stack.runner.tries([Job(cell, start, 1)], options)
        cause = episode.crash.error if episode.crash else (episode.outcome or {}).get("failure", "")
        if not cause:
            return episode
    raise _FaultError(f"no episode ran without a fault ({cause.splitlines()[-1]})")


def _take_a_gradient(stack: Stack, cell: Cell) -> None:
    recipe = recipe_for(stack, cell, Execution())
    coordinates = trial_coordinates(stack, cell, recipe)
    if isinstance(coordinates, str):
        raise _FaultError(coordinates)
    collector = LocalEngine(stack).collector(cell, recipe._replace(coordinates=coordinates))
    for vector in _short_episode(stack, cell, collector).vectors.values():
        if isinstance(vector, str):
            raise _FaultError(vector)


def _take_an_update(stack: Stack, cell: Cell) -> None:
    head, name = SampledHead(stack.policies[cell.policy], cell.decoder), _methods_of(cell)[0]
    size = BatchSize(fitting_micro_batch(stack, cell, name, _REPLANS), "micro-batch", stack.warn)
    episode, score = _short_episode(stack, cell, KeepsCalls()), batches.scorer(head, METHODS[name])
    assert episode.calls is not None
    trajectory = update.Trajectory(episode.job.start, 1, 0.0, None, episode.calls)
    if not METHODS[name].is_log_prob:
        ((trajectory,),) = batches.with_recorded_scores([[trajectory]], score, size.size)
    parameters = trainable_parameters(head.policy)
    initial, rng = snapshot(parameters), np.random.default_rng(0)
    learner = Learner(parameters, initial, lag=0)
    try:
        with learner.updating(_LEARNING_RATE), torch.enable_grad():
            update.update(
                [(trajectory, 1.0)], score, learner.optimiser, TrainSettings(), rng, 0, size
            )
    finally:
        restore(parameters, initial)
