"""From the source and flags of `train` to a training folder and its result."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from grpo_probe.errors import InputError, ProbeError, first_few
from grpo_probe.oracles.suite import run_oracles
from grpo_probe.policies.parameters import is_large, trainable_parameters
from grpo_probe.probe.methods import METHODS, methods_for
from grpo_probe.probe.plan.cells import Cell
from grpo_probe.probe.plan.commands import for_python
from grpo_probe.probe.plan.execution import Execution
from grpo_probe.probe.plan.frozen import differences
from grpo_probe.probe.plan.imports import announce_imports
from grpo_probe.probe.plan.plan_file import plan_as_toml
from grpo_probe.probe.progress import Progress
from grpo_probe.probe.rollout.engine import Engine, LocalEngine, open_engine
from grpo_probe.probe.rollout.stack import Stack, open_stack
from grpo_probe.probe.store import training as store
from grpo_probe.probe.store.files import HowItRan
from grpo_probe.probe.store.folders import open_folder
from grpo_probe.probe.trainers import TRAINERS
from grpo_probe.settings import given
from grpo_probe.text import write_atomically
from grpo_probe.training.grpo.advice import with_evidence_of_run
from grpo_probe.training.grpo.estimate import TrainingEstimate, estimate_pilot
from grpo_probe.training.grpo.experiment import Experiment
from grpo_probe.training.grpo.fitting import fitting_micro_batch
from grpo_probe.training.grpo.folder import FrozenTraining, TrainingFolder, save_training
from grpo_probe.training.grpo.request import Request, read_request
from grpo_probe.training.grpo.results import TrainingResult
from grpo_probe.training.grpo.settings import TrainSettings
from grpo_probe.training.grpo.starts import TrainingStarts
from grpo_probe.training.grpo.training_setup import TrainingSetup
from grpo_probe.training.grpo.watched import with_watched

_SMALL_HEAD_MICRO_BATCH = 512


def train(source: Path | None, keywords: Mapping[str, Any], progress: Progress) -> TrainingResult:
    """Train in a new folder, or go on with the one that holds this training."""
    started = time.monotonic()
    request = read_request(source, keywords)
    announce_imports(request.plan, given(keywords))
    execution = request.execution
    with _open_stack(request, progress) as stack:
        cell = _cell_to_train(stack, request.settings)
        kind = TrainingFolder(cell.family)
        folder = execution.out
        if folder is None:
            folder = kind.default_for(_frozen(request, stack, cell))
            if store.has_results(folder):  # so go on as that folder was asked to
                watch = request.settings.watch
                request = read_request(source, {**keywords, "out": folder})
                if request.settings.watch != watch:  # it has tasks that this stack lacks
                    return train(source, {**keywords, "out": folder}, progress)
        frozen = _frozen(request, stack, cell)
        _warn_of_the_presets_filter(frozen, progress)
        micro_batch = _micro_batch(stack, cell, frozen, execution)
        starts = TrainingStarts(frozen.plan.tasks, frozen.stored_starts)
        with open_folder(kind, folder, frozen.identity):
            done = store.steps_logged(folder)
            if done > frozen.settings.steps:
                raise InputError(
                    f"steps: {folder} has done {done} already; give that many or more."
                )
            if not request.execution.skip_oracles:
                _require_quick_oracles(stack)
            if request.run is not None:
                frozen = with_evidence_of_run(frozen, cell.family, request.run, progress.log)
            _prepare_folder(folder, frozen, request.stored, starts, progress)
            if frozen.plan.live_settings:
                again = given(keywords) | {"out": str(folder)}
                named = None if source is None else str(source)
                progress.resumable_by(for_python("train", named, again))
            with _open_engine(stack, execution, progress) as engine:
                state = folder / store.STATE_FILE
                setup = TrainingSetup(stack, engine, cell, starts, state, progress.log, micro_batch)
                deadline = started + 3600 * (execution.budget_hours or math.inf)
                result = Experiment(setup, frozen, folder).run(deadline)
    result.episode_seconds = setup.episode_s
    result.machine_settings = dict(HowItRan.of(execution).settings.items())
    return result


def estimate(
    source: Path | None, keywords: Mapping[str, Any], progress: Progress, started: float
) -> TrainingEstimate:
    """Project a training's cost, and write nothing. `started` is on the monotonic clock."""
    request = read_request(source, keywords)
    announce_imports(request.plan, given(keywords))
    if request.execution.ray is not None:
        raise InputError("estimate: it times one machine; run it on a node, without --ray.")
    with _open_stack(request, progress) as stack:
        cell = _cell_to_train(stack, request.settings)
        frozen = _frozen(request, stack, cell)
        micro_batch = _micro_batch(stack, cell, frozen, request.execution)
        if not request.execution.skip_oracles:
            _require_quick_oracles(stack)
        starts = TrainingStarts(frozen.plan.tasks, frozen.stored_starts)
        setup = TrainingSetup(
            stack, LocalEngine(stack), cell, starts, None, progress.log, micro_batch
        )
        if request.run is not None:
            frozen = with_evidence_of_run(frozen, cell.family, request.run, progress.log)
        return estimate_pilot(setup, frozen, time.monotonic() - started)


@contextmanager
def _open_stack(request: Request, progress: Progress) -> Iterator[Stack]:
    execution = request.execution
    if execution.ray:  # this process only updates and checks, so one simulator is enough for it
        execution = execution.model_copy(update={"workers": 1})
    with open_stack(
        with_watched(request.plan, request.settings.watch), execution, progress.log
    ) as stack:
        progress.log(stack.frozen.header())
        yield stack


@contextmanager
def _open_engine(stack: Stack, execution: Execution, progress: Progress) -> Iterator[Engine]:
    if execution.ray is None:
        yield LocalEngine(stack)
        return
    with open_engine(stack.frozen.plan, execution, progress.log) as engine:
        changed = differences(engine.frozen.provenance, stack.frozen.provenance)
        if changed:
            raise InputError(
                f"ray: the actors differ from this process, which makes the updates "
                f"({'; '.join(changed)}); run train on a node of their kind."
            )
        yield engine


def _cell_to_train(stack: Stack, settings: TrainSettings) -> Cell:
    def methods_of(cell: Cell) -> list[str]:
        return methods_for(cell.family, cell.decoder.has_log_prob)

    cells = [cell for cell in stack.frozen.cells if cell.is_stochastic and not cell.hedge_for]
    trainable = [cell for cell in cells if settings.method in methods_of(cell)]
    if len(trainable) > 1:
        raise InputError(f"cell: give --cell, one of {first_few([c.name for c in trainable], 12)}.")
    if trainable:
        return _named_as(trainable[0], settings.cell or "")
    last, method = cells[-1], METHODS[settings.method]
    if last.decoder.action_noise:
        fix = "make the policy a Gaussian head whose mean is its action"
    elif methods_of(last):
        fix = f"give --method {methods_of(last)[0]}"
    else:
        fix = "choose another cell"
    raise InputError(
        f"cell: {method.name} needs {method.needs}, and {last.name} lacks that; {fix}."
    )


def _named_as(cell: Cell, name: str) -> Cell:
    """The cell under the name that it had among several policies, if it is now alone."""
    if not name.endswith(f"/{cell.name}"):
        return cell
    prefix = name.removesuffix(cell.name)
    return replace(cell, name=name, anchor=cell.anchor and prefix + cell.anchor)


def _frozen(request: Request, stack: Stack, cell: Cell) -> FrozenTraining:
    """What is stored about a training, with the settings that follow from its policy and env."""
    plan, provenance, stored = request.plan, stack.frozen.provenance, request.stored
    parameters = trainable_parameters(stack.policies[cell.policy])
    if not parameters:
        raise InputError(
            f"policy: {cell.policy} holds no torch parameters that require a gradient."
        )
    is_costly = is_large(parameters) or stack.pool.env_info().has_cameras
    usual_micro_batch = plan.batch_width if is_costly else _SMALL_HEAD_MICRO_BATCH
    micro_batch = request.settings.micro_batch or usual_micro_batch
    probe, best_reward = stored.probe if stored else None, request.budget.get("best_reward")
    if stored and probe and stored.best_reward != best_reward:
        probe = probe.under(best_reward)
    trained = [task or "" for task in plan.tasks]
    weights = provenance["weights"][plan.policies.index(cell.policy)]
    return FrozenTraining(
        plan=plan.model_copy(update={"policy": (cell.policy,), "cells": ()}),
        settings=request.settings.model_copy(
            update={"cell": cell.name, "micro_batch": micro_batch} | _as_the_trainer(request, cell)
        ),
        provenance=provenance | {"weights": [weights]},
        files=stack.frozen.files,
        stored_starts={t: n for t, n in stack.frozen.stored_starts.items() if t in trained},
        kept_flags=request.kept_flags,
        **request.budget,
        goal_effect=stored.goal_effect if stored else None,
        probe=probe,
        probe_showed_a_signal=stored.probe_showed_a_signal if stored else False,
    )


def _micro_batch(stack: Stack, cell: Cell, frozen: FrozenTraining, execution: Execution) -> int:
    method, most = frozen.settings.method, frozen.settings.micro_batch or 1
    return fitting_micro_batch(stack, cell, method, most, execution.ray is not None)


def _as_the_trainer(request: Request, cell: Cell) -> dict[str, Any]:
    """The loss and the clips of the trainer that is imitated, where no flag gives them."""
    settings = request.settings
    trainer = TRAINERS.get(settings.preset) or TRAINERS.get(request.plan.trainer or "")
    if trainer is None:
        return {}
    update = trainer.update_settings(cell.family) | request.trainers_update
    return {key: value for key, value in update.items() if key not in settings.model_fields_set}


def _warn_of_the_presets_filter(frozen: FrozenTraining, progress: Progress) -> None:
    imitated = TRAINERS.get(frozen.settings.preset)
    if imitated and not imitated.is_filtered(frozen.plan.reward == "success"):
        progress.log(
            f"The {imitated.name} preset keeps groups by their success rate. {imitated.title} "
            "itself goes by their mean return, which is the same only if the reward is 1 for a "
            "success and else 0."
        )


def _require_quick_oracles(stack: Stack) -> None:
    for oracle in run_oracles(stack, quick=True).oracles:
        if oracle.status == "failed":
            raise ProbeError(
                f"the oracle {oracle.name} failed, so nothing was trained. {oracle.detail}"
            )


def _prepare_folder(
    folder: Path,
    frozen: FrozenTraining,
    stored: FrozenTraining | None,
    starts: TrainingStarts,
    progress: Progress,
) -> None:
    if not store.has_results(folder):
        store.discard_leftovers(folder)
    save_training(frozen, folder, progress.log)
    # A plan file is there to be edited, so it is written only once.
    if stored is None or not (folder / store.PROBE_FILE).exists():
        changes = {"policy": (".",), "seeds": starts.seeds_to_probe(frozen.plan.seeds)}
        plan = frozen.plan.model_copy(update=changes)
        write_atomically(folder / store.PROBE_FILE, plan_as_toml(plan))
