"""From a run or a plan, and some settings, to a training folder and its result."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError

from grpo_probe.errors import InputError, ProbeError, first_few
from grpo_probe.oracles.suite import run_oracles
from grpo_probe.policies.parameters import trainable_parameters
from grpo_probe.policies.trained import HEAD_FILE, TRAINING_FILE, base_of
from grpo_probe.probe.analysis.reads import read_table
from grpo_probe.probe.cells import Cell
from grpo_probe.probe.frozen_plan import FrozenPlan, differences, plan_hash
from grpo_probe.probe.plan import Plan, flag_spelling
from grpo_probe.probe.progress import Progress
from grpo_probe.probe.rollout.stack import Stack, open_stack
from grpo_probe.probe.run_folder.reading import load_run
from grpo_probe.probe.run_folder.writing import locked
from grpo_probe.probe.settings import Execution, load_settings
from grpo_probe.text import write_atomically
from grpo_probe.training.grpo.results import PROBE_FILE, RESULT_FILE, FrozenTraining, TrainingResult
from grpo_probe.training.grpo.settings import (
    DEFAULT_LEARNING_RATES,
    LARGE_HEAD_LEARNING_RATE,
    TrainSettings,
)
from grpo_probe.training.grpo.trainer import STATE_FILE, Trainer, check_not_past

_LARGE_ABOVE_PARAMETERS = 5_000_000
_SMALL_HEAD_MICRO_BATCH = 512
_MAY_CHANGE = {"steps", "held_out_seeds", "skip_anchor"}


def train(
    source: Path | None, given: Mapping[str, Any], progress: Progress
) -> tuple[TrainingResult, Path]:
    settings, overrides = TrainSettings.take_from(given)
    plan, execution, name = _plan_and_cell(source, overrides, settings.cell)
    with open_stack(plan, execution.workers, execution.timeout_seconds, progress.note) as stack:
        cell = _trainable_cell(stack, name)
        settings = _completed(settings, stack, cell)
        frozen = _frozen(stack, settings, cell)
        identity = hashlib.sha256(settings.model_dump_json(exclude=_MAY_CHANGE).encode())
        folder = execution.out or Path(f"runs/train-{plan_hash(plan)}-{identity.hexdigest()[:6]}")
        with locked(folder):
            _check_folder(folder, frozen)
            if not execution.skip_oracles:
                _require_sound(stack)
            for stale in RESULT_FILE, HEAD_FILE:
                (folder / stale).unlink(missing_ok=True)
            write_atomically(folder / TRAINING_FILE, frozen.model_dump_json(indent=2))
            write_atomically(folder / PROBE_FILE, _plan_to_probe_it(frozen.plan))
            result = Trainer(stack, settings, folder, progress).train()
            write_atomically(folder / RESULT_FILE, result.model_dump_json(indent=2))
    return result, folder


def _plan_and_cell(
    source: Path | None, overrides: dict[str, Any], cell: str | None
) -> tuple[Plan, Execution, str | None]:
    if source is not None and source.is_dir():
        stored = FrozenPlan.load(source).plan.model_dump(mode="json", exclude_none=True)
        cell = cell or next(iter(read_table(load_run(source)).reads.verdict.order), None)
        source, overrides = None, stored | overrides
    plan, execution = load_settings(source, overrides | ({"cells": cell} if cell else {}))
    if "out" not in overrides:  # a plan file's is its probe's
        execution = execution.model_copy(update={"out": None})
    return plan, execution, cell


def _trainable_cell(stack: Stack, name: str | None) -> Cell:
    cells = [cell for cell in stack.frozen.cells if not (cell.repeats_of or cell.hedge_for)]
    trainable = [cell for cell in cells if cell.decoder.has_log_prob]
    if name is None and len(trainable) > 1:
        raise InputError(f"cell: give --cell, one of {first_few([c.name for c in trainable], 12)}.")
    if not trainable:
        raise InputError(
            f"cell: {name or cells[-1].name} has no log-prob to train through; choose a "
            "temperature cell of a token head, or an SDE cell of a flow head."
        )
    return trainable[0]


def _completed(settings: TrainSettings, stack: Stack, cell: Cell) -> TrainSettings:
    parameters = trainable_parameters(stack.policies[cell.policy]).values()
    if not parameters:
        raise InputError(
            f"policy: {cell.policy} holds no torch parameters that require a gradient."
        )
    if any(each.dtype in (torch.bfloat16, torch.float16) for each in parameters):
        raise InputError("dtype: small updates round away in 16 bits; give --dtype float32.")
    is_large = sum(each.numel() for each in parameters) > _LARGE_ABOVE_PARAMETERS
    sees = any(len(shape) == 3 for shape in stack.pool.facts().observation_shapes.values())
    defaults = {
        "cell": cell.name,
        "learning_rate": LARGE_HEAD_LEARNING_RATE
        if is_large
        else DEFAULT_LEARNING_RATES[str(cell.family)],
        "micro_batch": stack.frozen.plan.batch_width
        if is_large or sees
        else _SMALL_HEAD_MICRO_BATCH,
    }
    return settings.model_copy(update=defaults | settings.model_dump(exclude_none=True))


def _frozen(stack: Stack, settings: TrainSettings, cell: Cell) -> FrozenTraining:
    """Of a plan's policies, it names only the one that is trained."""
    plan, provenance = stack.frozen.plan, stack.frozen.provenance
    weights = provenance["weights"][plan.policies.index(cell.policy)]
    return FrozenTraining(
        plan=plan.model_copy(update={"policy": (cell.policy,), "cells": ()}),
        settings=settings,
        provenance=provenance | {"weights": [weights]},
    )


def _check_folder(folder: Path, frozen: FrozenTraining) -> None:
    if base_of(str(folder)) is None:
        if others := [path.name for path in folder.glob("[!.]*")]:
            raise InputError(f"out: {folder} holds {first_few(others)}; choose another folder.")
        return
    if not (folder / STATE_FILE).exists():
        return
    try:
        stored = FrozenTraining.model_validate_json((folder / TRAINING_FILE).read_bytes())
    except ValidationError:
        raise InputError(f"{folder / TRAINING_FILE} is damaged; restore it.") from None
    sides = [
        each.plan.model_dump(mode="json")
        | each.settings.model_dump(exclude=_MAY_CHANGE)
        | each.provenance
        for each in (stored, frozen)
    ]
    if changed := differences(*sides):
        raise InputError(
            f"out: {folder} holds another training ({'; '.join(changed)}); choose another folder."
        )
    check_not_past(folder, frozen.settings.steps)


def _plan_to_probe_it(plan: Plan) -> str:
    def toml(value: object) -> str:
        if not isinstance(value, dict):
            return json.dumps(value, ensure_ascii=False)
        return "{" + ", ".join(f"{toml(key)} = {toml(each)}" for key, each in value.items()) + "}"

    values = plan.model_dump(mode="json", exclude_defaults=True) | {"policy": "."}
    return "\n".join(f"{flag_spelling(key)} = {toml(value)}" for key, value in values.items())


def _require_sound(stack: Stack) -> None:
    for oracle in run_oracles(stack, workers=1, quick=True).oracles:
        if oracle.status == "failed":
            raise ProbeError(
                f"the oracle {oracle.name} failed, so nothing was trained. {oracle.detail}"
            )
