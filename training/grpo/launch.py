"""From a run or a plan, and some settings, to a training folder and its result."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError

from grpo_probe.errors import InputError, ProbeError, first_few
from grpo_probe.locking import locked
from grpo_probe.moved_files import relocated
from grpo_probe.oracles.suite import run_oracles
from grpo_probe.policies.parameters import is_large, trainable_parameters
from grpo_probe.policies.trained import HEAD_FILE, TRAINING_FILE, base_of
from grpo_probe.probe.analysis.reads import analyse
from grpo_probe.probe.analysis.results import CellReads
from grpo_probe.probe.cells import Cell
from grpo_probe.probe.frozen_plan import differences, file_changes, plan_hash
from grpo_probe.probe.plan import Execution, Plan
from grpo_probe.probe.plan_file import load_settings, plan_as_toml, settings_over
from grpo_probe.probe.progress import Progress
from grpo_probe.probe.rollout.stack import Stack, open_stack
from grpo_probe.probe.run_folder.files import load_plan
from grpo_probe.probe.run_folder.reading import load_runs
from grpo_probe.settings import given
from grpo_probe.text import write_atomically
from grpo_probe.training.grpo.results import PROBE_FILE, RESULT_FILE, FrozenTraining, TrainingResult
from grpo_probe.training.grpo.settings import (
    DEFAULT_LEARNING_RATES,
    LARGE_HEAD_LEARNING_RATE,
    TrainSettings,
)
from grpo_probe.training.grpo.starts import TrainingStarts
from grpo_probe.training.grpo.trainer import STATE_FILE, Trainer, check_not_past

_SMALL_HEAD_MICRO_BATCH = 512
_MAY_CHANGE = TrainSettings.keys_that("may change")


def train(
    source: Path | None, keywords: Mapping[str, Any], progress: Progress
) -> tuple[TrainingResult, Path]:
    overrides = given(keywords)
    settings = TrainSettings.take_from(overrides)
    if source is not None and source.is_dir():
        settings = _as_advised(settings, source)
    plan, execution = _load_plan(source, overrides, settings.cell)
    # For any reward but success, the overrides for RLinf turn its filter off.
    is_filtered = plan.trainer == "simplevla" or (plan.trainer and plan.reward == "success")
    if is_filtered and "preset" not in settings.model_fields_set:
        settings = settings.model_copy(update={"preset": plan.trainer})
    with open_stack(plan, execution, progress.note) as stack:
        cell = _trainable_cell(stack, settings)
        starts = TrainingStarts(plan.tasks, stack.frozen.stored_starts)
        progress.note(stack.frozen.header())
        if settings.preset == "rlinf" and plan.reward != "success":
            progress.note(
                "The rlinf preset keeps groups by their success rate. RLinf itself goes by their "
                "mean return, which is the same only if the reward is 1 for a success and else 0."
            )
        settings = _completed(settings, stack, cell)
        frozen = _frozen(stack, settings, cell)
        # GRPO is left out of the name, so that its folders keep the names that they had.
        unnamed = _MAY_CHANGE | ({"method"} if settings.method == "grpo" else set())
        identity = hashlib.sha256(settings.model_dump_json(exclude=unnamed).encode())
        folder = execution.out or _default_folder(plan, identity.hexdigest()[:6], frozen)
        with locked(folder):
            _check_folder(folder, frozen)
            if not execution.skip_oracles:
                _require_quick_oracles(stack)
            write_atomically(folder / TRAINING_FILE, frozen.model_dump_json(indent=2))
            to_probe_it = frozen.plan.model_copy(
                update={"policy": (".",), "seeds": starts.seeds_to_probe(plan.seeds)}
            )
            write_atomically(folder / PROBE_FILE, plan_as_toml(to_probe_it))
            return Trainer(stack, settings, starts, folder, progress).train(), folder


def _default_folder(plan: Plan, suffix: str, frozen: FrozenTraining) -> Path:
    """It is named from the settings, or if the project has moved, from what they were before."""
    named = Path(f"runs/train-{plan_hash(plan)}-{suffix}")
    for path in (
        () if named.exists() else sorted(named.parent.glob(f"train-*-{suffix}/{TRAINING_FILE}"))
    ):
        with suppress(OSError, ValidationError):
            stored = FrozenTraining.model_validate_json(path.read_bytes()).plan
            if (
                stored.renamed({each: relocated(each, path) for each in stored.references})
                == frozen.plan
            ):
                return path.parent
    return named


def _as_advised(settings: TrainSettings, run: Path) -> TrainSettings:
    """Without a cell, take the first that the run's advice, or else its verdict, can offer."""
    if settings.cell is not None:
        return settings
    reads = analyse(load_runs(run)).reads
    is_free = "method" not in settings.model_fields_set
    if reads.advice and reads.advice.basis == "learnability":
        for choice in reads.advice.order:
            if choice.method == settings.method or (is_free and choice.method == "fpo"):
                return settings.model_copy(update=dict(choice))
    names = [n for n in reads.verdict.order if is_free or _allows(reads.cells[n], settings.method)]
    return settings.model_copy(update={"cell": next(iter(names), None)})


def _allows(cell: Cell | CellReads, method: str) -> bool:
    has_log_prob = cell.decoder.has_log_prob if isinstance(cell, Cell) else cell.has_log_prob
    return cell.family == "flow" if method == "fpo" else bool(has_log_prob)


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
    trainable = [cell for cell in cells if _allows(cell, settings.method)]
    if len(trainable) > 1:
        raise InputError(f"cell: give --cell, one of {first_few([c.name for c in trainable], 12)}.")
    if trainable:
        return trainable[0]
    if settings.method == "fpo":
        raise InputError(f"method: fpo trains flow heads, and {cells[-1].name} is not one.")
    fix = "choose a sampled cell of a token or Gaussian head, or an SDE cell of a flow head"
    if cells[-1].decoder.action_noise:
        fix = "make the policy a Gaussian head whose mean is its action"
    fix = "give --method fpo, which needs none" if cells[-1].family == "flow" else fix
    raise InputError(f"cell: {cells[-1].name} has no log-prob for GRPO to train through; {fix}.")


def _completed(settings: TrainSettings, stack: Stack, cell: Cell) -> TrainSettings:
    parameters = trainable_parameters(stack.policies[cell.policy])
    if not parameters:
        raise InputError(
            f"policy: {cell.policy} holds no torch parameters that require a gradient."
        )
    if any(each.dtype in (torch.bfloat16, torch.float16) for each in parameters.values()):
        raise InputError("dtype: small updates round away in 16 bits; give --dtype float32.")
    learning_rate, micro_batch = DEFAULT_LEARNING_RATES[str(cell.family)], _SMALL_HEAD_MICRO_BATCH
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


def _check_folder(folder: Path, frozen: FrozenTraining) -> None:
    if base_of(str(folder)) is None:
        if others := [path.name for path in folder.glob("[!.]*")]:
            raise InputError(f"out: {folder} holds {first_few(others)}; choose another folder.")
        return
    if not any((folder / name).exists() for name in (STATE_FILE, HEAD_FILE, RESULT_FILE)):
        return
    try:
        stored = FrozenTraining.model_validate_json((folder / TRAINING_FILE).read_bytes())
    except ValidationError:
        raise InputError(f"{folder / TRAINING_FILE} is damaged; restore it.") from None
    stored.plan = stored.plan.renamed(stored.plan.moves_to(frozen.plan))
    sides = [
        each.plan.model_dump(mode="json")
        | each.settings.model_dump(exclude=_MAY_CHANGE)
        | each.provenance
        | {"stored starts": each.stored_starts}
        for each in (stored, frozen)
    ]
    if changed := differences(*sides) or file_changes(stored.files, frozen.files):
        raise InputError(
            f"out: {folder} holds another training ({'; '.join(changed)}); choose another folder."
        )
    check_not_past(folder, frozen.settings.steps)


def _require_quick_oracles(stack: Stack) -> None:
    for oracle in run_oracles(stack, quick=True).oracles:
        if oracle.status == "failed":
            raise ProbeError(
                f"the oracle {oracle.name} failed, so nothing was trained. {oracle.detail}"
            )
