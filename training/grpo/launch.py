"""From a run or a plan, and some settings, to a training folder and its result."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from grpo_probe.errors import InputError, ProbeError, first_few
from grpo_probe.oracles.suite import run_oracles
from grpo_probe.policies.families import family_of_decoder
from grpo_probe.policies.parameters import is_large, trainable_parameters
from grpo_probe.policies.trained import TRAINING_FILE
from grpo_probe.probe.analysis.reads import analyse
from grpo_probe.probe.cells import Cell
from grpo_probe.probe.folders import default_folder, open_folder
from grpo_probe.probe.methods import METHODS, methods_for
from grpo_probe.probe.plan import Execution, Plan
from grpo_probe.probe.plan_file import load_settings, plan_as_toml, settings_over
from grpo_probe.probe.progress import Progress
from grpo_probe.probe.rollout.engine import LocalEngine
from grpo_probe.probe.rollout.stack import Stack, open_stack
from grpo_probe.probe.run_folder.files import load_plan
from grpo_probe.probe.run_folder.reading import load_runs
from grpo_probe.probe.trainers import TRAINERS
from grpo_probe.settings import given
from grpo_probe.text import write_atomically
from grpo_probe.training.grpo.folder import TRAINING_FOLDER, check_not_past, identity_of, name_of
from grpo_probe.training.grpo.results import PROBE_FILE, FrozenTraining, TrainingResult
from grpo_probe.training.grpo.settings import LARGE_HEAD_LEARNING_RATE, TrainSettings
from grpo_probe.training.grpo.starts import TrainingStarts
from grpo_probe.training.grpo.trainer import Trainer

_SMALL_HEAD_MICRO_BATCH = 512


def train(
    source: Path | None, keywords: Mapping[str, Any], progress: Progress
) -> tuple[TrainingResult, Path]:
    overrides = given(keywords)
    settings = TrainSettings.take_from(overrides)
    if source is not None and source.is_dir():
        settings = _as_advised(settings, source)
    plan, execution = _load_plan(source, overrides, settings.cell)
    is_success = plan.reward == "success"
    is_filtered = plan.trainer and TRAINERS[plan.trainer].is_filtered(is_success)
    if is_filtered and "preset" not in settings.model_fields_set:
        settings = settings.model_copy(update={"preset": plan.trainer})
    with open_stack(plan, execution, progress.note) as stack:
        cell = _trainable_cell(stack, settings)
        starts = TrainingStarts(plan.tasks, stack.frozen.stored_starts)
        progress.note(stack.frozen.header())
        if (imitated := TRAINERS.get(settings.preset)) and not imitated.is_filtered(is_success):
            progress.note(
                f"The {imitated.name} preset keeps groups by their success rate. {imitated.title} "
                "itself goes by their mean return, which is the same only if the reward is 1 for a "
                "success and else 0."
            )
        settings = _completed(settings, stack, cell)
        frozen = _frozen(stack, settings, cell)
        folder = execution.out or default_folder(
            TRAINING_FOLDER, plan, "train-", f"-{name_of(settings)}", frozen.plan
        )
        with open_folder(TRAINING_FOLDER, folder, identity_of(frozen)):
            check_not_past(folder, settings.steps)
            if not execution.skip_oracles:
                _require_quick_oracles(stack)
            write_atomically(folder / TRAINING_FILE, frozen.model_dump_json(indent=2))
            to_probe_it = frozen.plan.model_copy(
                update={"policy": (".",), "seeds": starts.seeds_to_probe(plan.seeds)}
            )
            write_atomically(folder / PROBE_FILE, plan_as_toml(to_probe_it))
            trainer = Trainer(stack, LocalEngine(stack), settings, starts, folder, progress)
            return trainer.train(), folder


def _as_advised(settings: TrainSettings, run: Path) -> TrainSettings:
    """Without a cell, take the first that the run's advice, or else its verdict, can offer."""
    if settings.cell is not None:
        return settings
    reads = analyse(load_runs(run)).reads
    is_free = "method" not in settings.model_fields_set
    if reads.advice and reads.advice.basis == "learnability":
        for choice in reads.advice.order:
            if choice.method == settings.method or (is_free and choice.method in METHODS):
                return settings.model_copy(update=dict(choice))
    names = [
        name
        for name in reads.verdict.order
        if is_free
        or settings.method in methods_for(reads.cells[name].family, reads.cells[name].has_log_prob)
    ]
    return settings.model_copy(update={"cell": next(iter(names), None)})


def _methods_of(cell: Cell) -> list[str]:
    return methods_for(cell.family, cell.decoder.has_log_prob)


def _load_plan(
    source: Path | None, overrides: dict[str, Any], cell: str | None
) -> tuple[Plan, Execution]:
    overrides = overrides | ({"cells": cell} if cell else {})
    if source is not None and source.is_dir():
        return settings_over(load_plan(source).plan, overrides)
    plan, execution = load_settings(source, overrides)
    if "out" not in overrides:  # a plan file's `out` is meant for its run folder
        execution = execution.model_copy(update={"out": None})
    return plan, execution


def _trainable_cell(stack: Stack, settings: TrainSettings) -> Cell:
    cells = [cell for cell in stack.frozen.cells if cell.is_stochastic and not cell.hedge_for]
    trainable = [cell for cell in cells if settings.method in _methods_of(cell)]
    if len(trainable) > 1:
        raise InputError(f"cell: give --cell, one of {first_few([c.name for c in trainable], 12)}.")
    if trainable:
        return trainable[0]
    last, method = cells[-1], METHODS[settings.method]
    fix = f"give --method {others[0]}" if (others := _methods_of(last)) else "choose another cell"
    if last.decoder.action_noise:
        fix = "make the policy a Gaussian head whose mean is its action"
    raise InputError(
        f"cell: {method.name} needs {method.needs}, and {last.name} lacks that; {fix}."
    )


def _completed(settings: TrainSettings, stack: Stack, cell: Cell) -> TrainSettings:
    parameters = trainable_parameters(stack.policies[cell.policy])
    if not parameters:
        raise InputError(
            f"policy: {cell.policy} holds no torch parameters that require a gradient."
        )
    if any(each.dtype in (torch.bfloat16, torch.float16) for each in parameters.values()):
        raise InputError("dtype: small updates round away in 16 bits; give --dtype float32.")
    learning_rate = family_of_decoder(cell.decoder).learning_rate
    micro_batch = _SMALL_HEAD_MICRO_BATCH
    if is_large(parameters) or stack.pool.env_info().has_cameras:
        micro_batch = stack.frozen.plan.batch_width
    if is_large(parameters):
        learning_rate = LARGE_HEAD_LEARNING_RATE
    defaults = {"learning_rate": learning_rate, "micro_batch": micro_batch}
    return settings.model_copy(
        update=defaults | settings.model_dump(exclude_none=True) | {"cell": cell.name}
    )


def _frozen(stack: Stack, settings: TrainSettings, cell: Cell) -> FrozenTraining:
    """What is stored about a training. Its plan names only the policy that is trained."""
    plan, provenance = stack.frozen.plan, stack.frozen.provenance
    weights = provenance["weights"][plan.policies.index(cell.policy)]
    return FrozenTraining(
        plan=plan.model_copy(update={"policy": (cell.policy,), "cells": ()}),
        settings=settings,
        provenance=provenance | {"weights": [weights]},
        stored_starts=stack.frozen.stored_starts,
        files=stack.frozen.files,
    )


def _require_quick_oracles(stack: Stack) -> None:
    for oracle in run_oracles(stack, quick=True).oracles:
        if oracle.status == "failed":
            raise ProbeError(
                f"the oracle {oracle.name} failed, so nothing was trained. {oracle.detail}"
            )
