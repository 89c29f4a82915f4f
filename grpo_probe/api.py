"""The functions behind the commands. Each loads only what it needs, when it is called."""

import os
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, overload

from grpo_probe import live
from grpo_probe.errors import InputError, ProbeError
from grpo_probe.probe.analysis.analyse import analyse
from grpo_probe.probe.analysis.compare.evaluations import read_evaluations
from grpo_probe.probe.analysis.compare.results import ComparedEvaluations
from grpo_probe.probe.analysis.results import Reads
from grpo_probe.probe.plan.commands import as_flags, command_for
from grpo_probe.probe.plan.execution import refuse_unused, usable_cores
from grpo_probe.probe.plan.imports import announce_imports
from grpo_probe.probe.progress import Progress
from grpo_probe.probe.read_settings import ReadSettings
from grpo_probe.probe.run.request import RunRequest, plan_and_execution, request_for
from grpo_probe.probe.run.time_budget import TimeBudget
from grpo_probe.probe.sources import load_paths, with_goal
from grpo_probe.probe.store import files
from grpo_probe.probe.store.files import Verification
from grpo_probe.probe.store.folders import Identity, check_folder
from grpo_probe.probe.store.reading import load_runs
from grpo_probe.probe.store.writing import RUN_FOLDER, open_run
from grpo_probe.probe.trainers import load_trainer_config
from grpo_probe.settings import given
from grpo_probe.text import shorten
from grpo_probe.training.audit.settings import AuditSettings

if TYPE_CHECKING:
    from grpo_probe.probe.rollout.estimate import RunEstimate
    from grpo_probe.probe.rollout.stack import Stack
    from grpo_probe.training.audit.checks import Audit
    from grpo_probe.training.grpo.estimate import TrainingEstimate
    from grpo_probe.training.grpo.results import TrainingResult

AnyPath: TypeAlias = str | os.PathLike[str]


class _OnlyHowToResume(Progress):
    def resumable_by(self, call: str) -> None:
        print(f"To resume this from Python: {call}", file=sys.stderr, flush=True)


def run(plan: AnyPath | None = None, **settings: Any) -> Reads:
    """Run a plan file, or resume a run folder, and return the reads. Keywords override the plan.

    `policy` may be a policy object, `env` a function that makes an env, and `reward` and `success`
    functions. If the budget or a lost episode left cells unfinished, `not_run` names them.
    """
    with live.with_references(settings, _stored_live_settings(settings.get("out"), plan)) as named:
        return run_with_progress(plan, named, _OnlyHowToResume())[0]


def _stored_live_settings(*places: object) -> dict[str, Any]:
    """The names that the first run folder among these places has for its live objects."""
    for place in places:
        if isinstance(place, str | os.PathLike) and (Path(place) / files.PLAN_FILE).is_file():
            return files.load_plan(Path(place)).plan.live_settings
    return {}


def run_with_progress(
    source: AnyPath | None, settings: dict[str, Any], progress: Progress
) -> tuple[Reads, Path]:
    """As `run`, and also return the run folder."""
    from grpo_probe.probe.rollout.engine import open_engine
    from grpo_probe.probe.run.driver import Driver

    started = time.monotonic()
    request = _request(source, settings, progress)
    plan, execution, folder = request.plan, request.execution, request.folder
    budget = TimeBudget(3600 * execution.budget_hours, started) if execution.budget_hours else None
    check_folder(RUN_FOLDER, folder, Identity(plan))  # before anything slow is loaded
    with (
        open_engine(plan, execution, progress.log) as engine,
        open_run(folder, engine.frozen, request.files) as run,
    ):
        if plan.live_settings:
            flags = execution.model_dump(mode="json", exclude_unset=True, exclude={"out"})
            progress.resumable_by(command_for(plan, "run", str(folder), flags))
        verification = Verification.load(folder)
        if verification is None and not execution.skip_oracles:
            progress.log("Checking that the policy and the env repeat themselves.")
            verification = engine.apply(_quick_oracles)
            run.save_verification(verification)
        if verification is None or verification.passed:
            analysis = Driver(engine, run, execution, progress, budget).drive()
            progress.log(engine.timing.summary(execution.workers, usable_cores()))
        else:
            progress.log("A quick oracle failed, so no episode ran; see `grpo-probe verify`.")
            analysis = analyse(load_runs(folder))
        from grpo_probe.charts.figures import save_overview
        from grpo_probe.charts.report import save_report

        run.save_reads(analysis.reads)
        save_overview(analysis, folder / files.OVERVIEW_FILE)
        save_report(analysis, folder / files.REPORT_FILE, folder / files.FIGURES_FOLDER)
    return analysis.reads, folder


def _request(source: AnyPath | None, settings: dict[str, Any], progress: Progress) -> RunRequest:
    """What a run is asked to do. The user is told of whatever this command's flags do not show."""
    flags = given(settings)
    request = request_for(_as_optional_path(source, "plan"), flags)
    announce_imports(request.plan, flags)
    if request.remembered:
        progress.log(f"As the run was asked before: {as_flags(request.remembered)}")
    if request.execution.trainer_config and request.trainer_config:
        for note in request.trainer_config.notes:
            progress.log(f"Warning: {note.text}")
    return request


def _as_path(value: object, name: str) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise InputError(
            f"{name}: expected the path of a file or folder, not {shorten(repr(value))}."
        )
    return Path(value)


def _as_optional_path(value: object, name: str) -> Path | None:
    return None if value is None else _as_path(value, name)


def _quick_oracles(stack: "Stack") -> Verification:
    from grpo_probe.oracles.suite import run_oracles

    try:
        return run_oracles(stack, quick=True)
    except InputError:
        raise
    except ProbeError as error:
        advice = "That was in the quick oracles; --skip-oracles goes on to the episodes."
        raise ProbeError(f"{error}\n{advice}") from None


def estimate(source: AnyPath | None, settings: dict[str, Any], progress: Progress) -> "RunEstimate":
    """How long a plan would take on this machine. It writes nothing."""
    started = time.monotonic()
    from grpo_probe.probe.rollout.stack import open_stack

    plan, execution, *_ = _request(source, settings, progress)
    if execution.ray is not None:
        raise InputError("estimate: it times one machine; run it on a node, without --ray.")
    with open_stack(plan, execution, progress.log) as stack:
        from grpo_probe.probe.rollout.estimate import estimate_plan

        return estimate_plan(stack, time.monotonic() - started, execution, progress.log)


def verify(plan: AnyPath | None = None, **settings: Any) -> Verification:
    """Run every oracle on a plan's policies and env. Keywords are plan keys, and override it."""
    with live.with_references(settings) as named:
        return verify_with_progress(plan, named, Progress())


def verify_with_progress(
    source: AnyPath | None, settings: dict[str, Any], progress: Progress
) -> Verification:
    """As `verify`, for settings that hold no live object."""
    from grpo_probe.probe.rollout.stack import open_stack

    flags = given(settings)
    refuse_unused("verify", flags)
    plan, execution = plan_and_execution(_as_optional_path(source, "plan"), flags)
    announce_imports(plan, flags)
    with open_stack(plan, execution, progress.log) as stack:
        from grpo_probe.oracles.suite import run_oracles
        from grpo_probe.training.grpo.rehearsal import training_checks

        verification = run_oracles(stack, quick=False, progress=progress)
        for check in training_checks(stack):
            verification.oracles.append(check)
            progress.checked(check)
        return verification


def read(*paths: AnyPath, **settings: Any) -> Reads | ComparedEvaluations:
    """Advise from run folders or tables, or compare evaluations. Keywords are `read`'s flags."""
    asked = ReadSettings.checked(given(settings))
    sources = [_as_path(each, "read") for each in paths]
    table = load_paths(sources, asked)
    if table.evaluations is not None and not (table.cells and asked.asks_about_training):
        compared = read_evaluations(table, asked.effect, asked.reward is not None)
        if asked.report is not None:
            from grpo_probe.charts.evaluation_report import save_evaluation_report

            save_evaluation_report(compared, asked.report)
        return compared
    if asked.goal is not None:
        table = with_goal(table, asked.goal, sources, asked)
    budget, batch = asked.train_episodes, asked.train_batch
    if config := load_trainer_config(asked.trainer_config, asked.trainer):
        table = replace(table, trainer_config=config)
        draws = table.frozen.plan.draws if table.frozen else None
        budget, batch = budget or config.episodes_at(draws), batch or config.batch_at(draws)
    analysis = analyse(
        table,
        asked.effect,
        asked.knock_away,
        asked.trainer,
        budget,
        train_batch=batch,
        best_reward=asked.best_reward,
    )
    if asked.report is not None:
        from grpo_probe.charts.report import save_report

        try:
            save_report(analysis, asked.report)
        except OSError as error:
            raise InputError(f"report: cannot write {asked.report} ({error.strerror}).") from None
    return analysis.reads


@overload
def train(
    source: AnyPath | None = None, *, estimate: Literal[False] = False, **settings: Any
) -> "TrainingResult": ...
@overload
def train(
    source: AnyPath | None = None, *, estimate: Literal[True], **settings: Any
) -> "TrainingEstimate": ...
def train(
    source: AnyPath | None = None, *, estimate: bool = False, **settings: Any
) -> "TrainingResult | TrainingEstimate":
    """Train a cell of a run folder or a plan, or resume that. Keywords are `train`'s flags.

    It takes live objects as `run` does. A policy object keeps its own weights, and the result's
    `lines_to_load` say how to give it the trained ones.
    """
    from grpo_probe.training.grpo.folder import live_settings_in

    with live.with_references(settings, live_settings_in(settings.get("out") or source)) as named:
        if estimate:
            return estimate_training(source, named, Progress())
        return train_with_progress(source, named, _OnlyHowToResume())[0]


def train_with_progress(
    source: AnyPath | None, settings: dict[str, Any], progress: Progress
) -> tuple["TrainingResult", Path]:
    from grpo_probe.charts.training_report import save_training_report
    from grpo_probe.training.grpo import launch
    from grpo_probe.training.grpo.folder import load_training

    result = launch.train(
        None if source is None else _as_path(source, "source"), settings, progress
    )
    save_training_report(result, load_training(result.folder))
    return result, result.folder


def estimate_training(
    source: AnyPath | None, settings: dict[str, Any], progress: Progress
) -> "TrainingEstimate":
    started = time.monotonic()
    from grpo_probe.training.grpo import launch

    path = None if source is None else _as_path(source, "source")
    return launch.estimate(path, settings, progress, started)


def audit(*logs: AnyPath, **settings: Any) -> "Audit":
    """Forecast a training from its logs, and check its health. Keywords are `audit`'s flags."""
    from grpo_probe.training.audit import checks

    asked = AuditSettings.checked(given(settings))
    if not logs:
        raise InputError("audit: name a trainer's log, or a training folder.")
    result = checks.audit([_as_path(each, "audit") for each in logs], asked)
    if asked.report is not None:
        from grpo_probe.charts.audit_report import save_audit_report

        save_audit_report(result, asked.report)
    return result
