"""The functions behind the commands. Each loads only what it needs, when it is called."""

import math
import os
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from grpo_probe.errors import InputError, ProbeError
from grpo_probe.probe.analysis.reads import read_table
from grpo_probe.probe.analysis.results import Reads
from grpo_probe.probe.checks import ORACLES_FILE, Verification
from grpo_probe.probe.frozen_plan import READS_FILE, plan_hash
from grpo_probe.probe.importers.columns import Layout
from grpo_probe.probe.progress import Progress
from grpo_probe.probe.run_folder.reading import load_run
from grpo_probe.probe.settings import load_settings, usable_cores
from grpo_probe.probe.sources import load_paths
from grpo_probe.text import write_atomically

if TYPE_CHECKING:
    from grpo_probe.probe.rollout.estimate import Estimate
    from grpo_probe.probe.rollout.stack import Stack
    from grpo_probe.training.audit.signatures import Audit
    from grpo_probe.training.grpo.results import TrainingResult

AnyPath: TypeAlias = str | os.PathLike[str]


def run(plan: AnyPath | None = None, **settings: Any) -> Reads:
    """Run a plan, or resume it, and return its reads. Keywords are plan keys, and override it.

    If the budget or a lost episode left cells unfinished, the reads name them in `not_run`.
    """
    return run_with_progress(plan, settings, Progress())[0]


def run_with_progress(
    plan_file: AnyPath | None, settings: dict[str, Any], progress: Progress
) -> tuple[Reads, Path]:
    """As `run`, and also return the run folder."""
    from grpo_probe.probe.driver import Driver
    from grpo_probe.probe.rollout.launch import open_engine
    from grpo_probe.probe.run_folder.writing import check_folder, open_run

    started = time.monotonic()
    plan, execution = load_settings(None if plan_file is None else Path(plan_file), settings)
    folder = execution.out or Path("runs") / plan_hash(plan)
    check_folder(folder, plan)
    with open_engine(plan, execution, progress) as engine, open_run(folder, engine.frozen) as store:
        verification = Verification.load(folder)
        if verification is None and not execution.skip_oracles:
            verification = engine.apply(_quick_oracles)
            write_atomically(folder / ORACLES_FILE, verification.model_dump_json(indent=2))
        if verification is None or verification.passed:
            budget_s = execution.budget_hours and 3600 * execution.budget_hours
            Driver(engine, folder, store, progress, started, budget_s).drive()
            progress.note(engine.timing.summary(execution.workers, usable_cores()))
        else:
            progress.note(
                "A quick oracle failed, so no episode ran. `grpo-probe verify` tells more."
            )
        from grpo_probe.charts.figures import save_overview
        from grpo_probe.charts.report import save_report

        reading = read_table(load_run(folder))
        write_atomically(folder / READS_FILE, reading.reads.model_dump_json(indent=2))
        save_overview(reading, folder / "probe.png")
        save_report(reading, folder / "report.html", figures_folder=folder / "figures")
    return reading.reads, folder


def _quick_oracles(stack: "Stack") -> Verification:
    from grpo_probe.oracles.suite import run_oracles

    try:
        return run_oracles(stack, workers=1, quick=True)
    except InputError:
        raise
    except ProbeError as error:
        advice = "That was in the quick oracles; --skip-oracles goes on to the episodes."
        raise ProbeError(f"{error}\n{advice}") from None


def estimate(plan_file: AnyPath | None, settings: dict[str, Any], progress: Progress) -> "Estimate":
    """How long a plan would take on this machine. It writes nothing."""
    started = time.monotonic()
    from grpo_probe.probe.rollout.estimate import REPORT_SECONDS, Estimate, estimate_cells
    from grpo_probe.probe.rollout.launch import open_engine

    plan, execution = load_settings(None if plan_file is None else Path(plan_file), settings)
    if execution.ray is not None:
        raise InputError("estimate: it times one machine; run it on a node, without --ray.")
    with open_engine(plan, execution, progress) as engine:
        start_up_s = time.monotonic() - started
        cells = engine.apply(partial(estimate_cells, workers=execution.workers))
    total_s = (
        start_up_s
        + REPORT_SECONDS
        + sum(cell.seconds for cell in cells.values() if not cell.is_hedge)
    )
    return Estimate(cells=cells, start_up_seconds=start_up_s, total_seconds=total_s)


def verify(plan: AnyPath | None = None, **settings: Any) -> Verification:
    """Run every oracle on a plan's policies and env. Keywords are plan keys, and override it."""
    return verify_with_progress(plan, settings, Progress())


def verify_with_progress(
    plan_file: AnyPath | None, settings: dict[str, Any], progress: Progress
) -> Verification:
    from grpo_probe.probe.rollout.stack import open_stack

    plan, execution = load_settings(None if plan_file is None else Path(plan_file), settings)
    with open_stack(plan, execution.workers, execution.timeout_seconds, progress.note) as stack:
        from grpo_probe.oracles.suite import run_oracles

        return run_oracles(stack, execution.workers, quick=False, progress=progress)


def read(
    *paths: AnyPath,
    effect: float | None = None,
    reward: str | None = None,
    knock_away: float | None = None,
    report: AnyPath | None = None,
    seed_column: str | Sequence[str] = (),
    cell_column: str | None = None,
    draw_column: str | None = None,
    success_column: str | None = None,
    anchor: str | Sequence[str] = (),
    family: str | Sequence[str] = (),
    decimal: Literal["point", "comma"] | None = None,
) -> Reads:
    """Compute the reads and the verdict from run folders or tables. Keywords are `read`'s flags."""
    if effect is not None and not 0 < effect < math.inf:
        raise InputError(f"effect: must be greater than 0, not {effect}.")
    if knock_away is not None and not math.isfinite(knock_away):
        raise InputError(f"knock-away: must be a finite number, not {knock_away}.")
    seeds, anchors, families = (
        (each,) if isinstance(each, str) else tuple(each) for each in (seed_column, anchor, family)
    )
    layout = Layout(
        reward, seeds, cell_column, draw_column, success_column, anchors, families, decimal
    )
    reading = read_table(load_paths([Path(path) for path in paths], layout), effect, knock_away)
    if report is not None:
        from grpo_probe.charts.report import save_report

        try:
            save_report(reading, Path(report))
        except OSError as error:
            raise InputError(f"report: cannot write {report} ({error.strerror}).") from None
    return reading.reads


def train(source: AnyPath | None = None, **settings: Any) -> "TrainingResult":
    """Train a cell of a run folder or a plan, or resume that. Keywords are `train`'s flags."""
    return train_with_progress(source, settings, Progress())[0]


def train_with_progress(
    source: AnyPath | None, settings: dict[str, Any], progress: Progress
) -> tuple["TrainingResult", Path]:
    from grpo_probe.charts.learning import save_curve
    from grpo_probe.training.grpo import launch

    result, folder = launch.train(None if source is None else Path(source), settings, progress)
    save_curve(result, folder / "curve.png")
    return result, folder


def audit(
    *logs: AnyPath,
    epochs: int = 1,
    normaliser: Literal["token-mean", "episode-mean", "episode-sum"] | None = None,
) -> "Audit":
    """Look for the four faults of Probe The Harness in trainers' logs."""
    from grpo_probe.training.audit import signatures

    if not logs or epochs < 1:
        raise InputError("audit: name a log, and give at least 1 for --epochs.")
    return signatures.audit([Path(log) for log in logs], epochs, normaliser)
