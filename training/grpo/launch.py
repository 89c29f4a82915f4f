"""From a run or a plan, and some settings, to a training folder and its result."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from grpo_probe.errors import InputError, ProbeError, first_few
from grpo_probe.oracles.suite import run_oracles
from grpo_probe.policies.parameters import is_large, trainable_parameters
from grpo_probe.policies.trained import TRAINING_FILE
from grpo_probe.probe.analysis.analyse import analyse
from grpo_probe.probe.methods import METHODS, methods_for
from grpo_probe.probe.plan.cells import Cell
from grpo_probe.probe.plan.commands import for_python
from grpo_probe.probe.plan.execution import Execution
from grpo_probe.probe.plan.frozen import differences
from grpo_probe.probe.plan.plan_file import load_settings, plan_as_toml, settings_over
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.progress import Progress
from grpo_probe.probe.rollout.engine import Engine, LocalEngine, open_engine
from grpo_probe.probe.rollout.stack import Stack, open_stack
from grpo_probe.probe.store.files import HowItRan, load_plan, load_stored_config
from grpo_probe.probe.store.folders import default_folder, open_folder
from grpo_probe.probe.store.reading import load_runs
from grpo_probe.probe.trainers import TRAINERS, load_trainer_config
from grpo_probe.settings import given
from grpo_probe.text import write_atomically
from grpo_probe.training.grpo.briefing import brief_for
from grpo_probe.training.grpo.estimate import TrainingEstimate, estimate_pilot
from grpo_probe.training.grpo.folder import (
    CONTROL_FOLDER,
    EVALUATIONS_FILE,
    STATE_FILE,
    TRAINING_FOLDER,
    check_not_past,
    default_rate_of_format_1,
    identity_of,
    load_training,
    name_of,
)
from grpo_probe.training.grpo.pilot import Pilot
from grpo_probe.training.grpo.results import PROBE_FILE, FrozenTraining, TrainingResult
from grpo_probe.training.grpo.rig import Rig
from grpo_probe.training.grpo.settings import TrainSettings
from grpo_probe.training.grpo.starts import TrainingStarts

_SMALL_HEAD_MICRO_BATCH = 512


def train(source: Path | None, keywords: Mapping[str, Any], progress: Progress) -> TrainingResult:
    started = time.monotonic()
    settings, plan, execution = _asked(source, keywords)
    with _open_stack(plan, execution, progress) as stack:
        cell = _trainable_cell(stack, settings)
        settings = _completed(settings, stack, cell)
        imitated = TRAINERS.get(settings.preset)
        if imitated and not imitated.is_filtered(plan.reward == "success"):
            progress.log(
                f"The {imitated.name} preset keeps groups by their success rate. {imitated.title} "
                "itself goes by their mean return, which is the same only if the reward is 1 for a "
                "success and else 0."
            )
        frozen, folder = _in_its_folder(_frozen(stack, settings, cell), stack, cell, execution.out)
        starts = TrainingStarts(plan.tasks, frozen.stored_starts, not frozen.is_of_format_1)
        with open_folder(TRAINING_FOLDER, folder, identity_of(frozen)):
            check_not_past(folder, settings.steps)
            if not execution.skip_oracles:
                _require_quick_oracles(stack)
            if not TRAINING_FOLDER.has_results(folder):  # so these may be of another set-up
                (folder / EVALUATIONS_FILE).unlink(missing_ok=True)
                (folder / CONTROL_FOLDER / STATE_FILE).unlink(missing_ok=True)
            write_atomically(folder / TRAINING_FILE, frozen.model_dump_json(indent=2))
            to_probe_it = frozen.plan.model_copy(
                update={"policy": (".",), "seeds": starts.seeds_to_probe(plan.seeds)}
            )
            write_atomically(folder / PROBE_FILE, plan_as_toml(to_probe_it))
            if plan.live_settings:
                again = given(keywords) | {"out": str(folder)}
                named = None if source is None else str(source)
                progress.resumable_by(for_python("train", named, again))
            with _open_engine(stack, execution, progress) as engine:
                rig = Rig(stack, engine, cell, starts, folder / STATE_FILE, progress.log)
                deadline = started + 3600 * (execution.budget_hours or math.inf)
                brief = brief_for(frozen, source, keywords, execution.train_episodes, progress.log)
                result = Pilot(rig, frozen, folder, progress).run(brief, deadline)
    result.episode_seconds = rig.episode_s
    result.machine_settings = dict(HowItRan.of(execution).settings.items())
    return result


def estimate(
    source: Path | None, keywords: Mapping[str, Any], progress: Progress, started: float
) -> TrainingEstimate:
    """It writes nothing. `started` is the monotonic clock's reading as the command began."""
    settings, plan, execution = _asked(source, keywords)
    if execution.ray is not None:
        raise InputError("estimate: it times one machine; run it on a node, without --ray.")
    with _open_stack(plan, execution, progress) as stack:
        cell = _trainable_cell(stack, settings)
        settings = _completed(settings, stack, cell)
        if not execution.skip_oracles:
            _require_quick_oracles(stack)
        starts = TrainingStarts(plan.tasks, stack.frozen.stored_starts)
        rig = Rig(stack, LocalEngine(stack), cell, starts, None, progress.log)
        return estimate_pilot(rig, settings, time.monotonic() - started)


def _asked(
    source: Path | None, keywords: Mapping[str, Any]
) -> tuple[TrainSettings, Plan, Execution]:
    overrides = given(keywords)
    settings = TrainSettings.take_from(overrides)
    if settings.learning_rate is not None:
        settings = settings.model_copy(update={"target_kl": None})
    if source is not None and (source / TRAINING_FILE).exists():
        raise InputError(
            f"source: {source} is a training folder. To go on with it, repeat the command that "
            f"made it; to train its weights anew, name {source / PROBE_FILE}."
        )
    if source is not None and source.is_dir():
        settings = _as_advised(settings, source)
    plan, execution = _load_plan(source, overrides, settings.cell)
    is_filtered = plan.trainer and TRAINERS[plan.trainer].is_filtered(plan.reward == "success")
    config = load_trainer_config(execution.trainer_config, plan.trainer)
    if config is not None and execution.train_episodes is None:
        execution = execution.model_copy(update={"train_episodes": config.episodes_at(plan.draws)})
    if config := config or (load_stored_config(source) if source and source.is_dir() else None):
        is_filtered = is_filtered and config.success_band is not None
    if is_filtered and "preset" not in settings.model_fields_set:
        settings = settings.model_copy(update={"preset": plan.trainer})
    return settings, plan, execution


@contextmanager
def _open_stack(plan: Plan, execution: Execution, progress: Progress) -> Iterator[Stack]:
    """With Ray, this process only updates and checks, so one simulator is enough for it."""
    here = execution.model_copy(update={"workers": 1}) if execution.ray else execution
    with open_stack(plan, here, progress.log) as stack:
        progress.log(stack.frozen.header())
        yield stack


@contextmanager
def _open_engine(stack: Stack, execution: Execution, progress: Progress) -> Iterator[Engine]:
    if execution.ray is None:
        yield LocalEngine(stack)
        return
    with open_engine(stack.frozen.plan, execution, progress.log) as engine:
        if changed := differences(engine.frozen.provenance, stack.frozen.provenance):
            raise InputError(
                f"ray: the actors differ from this process, which makes the updates "
                f"({'; '.join(changed)}); run train on a node of their kind."
            )
        yield engine


def _in_its_folder(
    frozen: FrozenTraining, stack: Stack, cell: Cell, out: Path | None
) -> tuple[FrozenTraining, Path]:
    """A training of format 1 goes on by that format's rules, and at its own rate."""

    def folder_for(settings: TrainSettings) -> Path:
        suffix = f"-{name_of(settings)}"
        return out or default_folder(
            TRAINING_FOLDER, stack.frozen.plan, "train-", suffix, frozen.plan
        )

    asked = frozen.settings
    if asked.target_kl is None:
        large = is_large(trainable_parameters(stack.policies[cell.policy]))
        rate = asked.learning_rate
        rate = default_rate_of_format_1(cell.family, large) if rate is None else rate
        fixed = asked.model_copy(update={"learning_rate": rate})
        folder = folder_for(fixed)
        if (folder / TRAINING_FILE).exists() and (stored := load_training(folder)).is_of_format_1:
            if asked.learning_rate is None:
                fixed = fixed.model_copy(update={"learning_rate": stored.settings.learning_rate})
            return frozen.model_copy(update={"format": 1, "settings": fixed}), folder
    return frozen, folder_for(asked)


def _as_advised(settings: TrainSettings, run: Path) -> TrainSettings:
    """Without a cell, take the first that the run's advice, or else its verdict, can offer."""
    if settings.cell is not None:
        return settings
    reads = analyse(load_runs(run)).reads
    is_free = "method" not in settings.model_fields_set
    if (advice := reads.advice) and advice.basis == "learnability":
        for choice in advice.order or ([advice.leading] if advice.leading else []):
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
    micro_batch = _SMALL_HEAD_MICRO_BATCH
    if is_large(parameters) or stack.pool.env_info().has_cameras:
        micro_batch = stack.frozen.plan.batch_width
    defaults = {"micro_batch": micro_batch}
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
