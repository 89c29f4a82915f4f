"""Open trainers' logs, and gather what they hold into runs."""

import functools
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from grpo_probe.errors import InputError, describe, first_few
from grpo_probe.notes import Note, warning
from grpo_probe.policies.trained import TRAINING_FILE
from grpo_probe.tabular.files import open_file, sheet_of_object, sheet_of_records
from grpo_probe.tabular.limits import check_sizes
from grpo_probe.tabular.sheet import Sheet
from grpo_probe.text import open_text
from grpo_probe.training.audit import console, events, exports
from grpo_probe.training.audit.clock import WALL_TIME
from grpo_probe.training.audit.folders import OUR_LOG, logs_at
from grpo_probe.training.audit.runs import Run, dotted
from grpo_probe.training.audit.settings import AuditSettings

_HEAD_CHARACTERS = 1 << 22
_ANSI_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_SOUNDS_LIKE_A_SCORE = re.compile("rew|return|success|score|acc", re.IGNORECASE)


def read_runs(paths: Sequence[Path], asked: AuditSettings, warnings: list[Note]) -> list[Run]:
    """Each log is one run, except that exports name their runs and are joined by those names."""
    logs = {log: files for path in paths for log, files in logs_at(path, warnings).items()}
    check_sizes([file for log, files in logs.items() for file in files or [log]])
    events.check_sizes([file for files in logs.values() for file in files])
    runs: dict[str, Run] = {}
    unwatched: list[Note] = []
    for path, event_files in logs.items():
        in_log, names = _read_log(path, event_files, asked, warnings)
        if names and not any(run.scores for run in in_log):
            unwatched += _no_score(path, names, asked, bool(in_log))
        elif not in_log:
            warnings.append(warning("log-is-empty", path=path))
        for run in in_log:
            known = runs.get(run.name, run).metrics
            if any(known.get(name, series) != series for name, series in run.metrics.items()):
                run.name = f"{path}: {run.name}"  # another run that has the same name
            runs.setdefault(run.name, run).metrics.update(run.metrics)
            runs[run.name].not_finite_from.update(run.not_finite_from)
            runs[run.name].not_finite_at.update(run.not_finite_at)
    warnings += unwatched
    if asked.score_metric and unwatched and not any(run.scores for run in runs.values()):
        raise InputError(unwatched[0].text)
    return list(runs.values()) or [Run(first_few(logs))]


def _read_log(
    path: Path, event_files: list[Path], asked: AuditSettings, warnings: list[Note]
) -> tuple[list[Run], list[str]]:
    """Its runs, and the names of all that it logs."""
    if event_files:
        sheet = _long_sheet(path, events.read_scalars(event_files, warnings), warnings)
        return exports.runs_in(sheet, {}, asked, warnings)
    head = _text(path, _HEAD_CHARACTERS)
    if console.has_steps(head):
        text = _text(path)
        sheet = _console_sheet(path, text, warnings)
        return exports.runs_in(sheet, console.read_config(text), asked, warnings)
    try:
        sheet = _table(path, asked, warnings)
        return exports.runs_in(sheet, _config_of_our_trainer(path), asked, warnings)
    except InputError as error:
        raise _as_console_error(path, head) or error from None


def _no_score(path: Path, names: list[str], asked: AuditSettings, knows_some: bool) -> list[Note]:
    """A warning of what the log holds in place of a score, if there is anything to choose from."""
    names = sorted(names, key=lambda name: not _SOUNDS_LIKE_A_SCORE.search(name))
    if path.is_file():
        names = _as_spelled(names, _text(path, 1 << 16))
    if knows_some and not asked.score_metric:
        names = [name for name in names if not exports.known_metric(name)]
    if not names:
        return []
    empty = [name for name in names if exports.known_metric(name)]
    if empty and not asked.score_metric:
        return [warning("log-metric-is-empty", path=path, metric=empty[0])]
    likeliest = names[0] if _SOUNDS_LIKE_A_SCORE.search(names[0]) else None
    figures = {"names": names, "asked": asked.score_metric, "likeliest": likeliest}
    return [warning("log-has-no-score", path=path, **figures)]


def _as_spelled(keys: list[str], head: str) -> list[str]:
    """A table's columns as the file spells them, without the runs and twins that W&B adds."""
    names = []
    for key in keys[:1000]:
        match = re.search(r"[ _-]+".join(map(re.escape, key.split("_"))), head, re.IGNORECASE)
        names.append(re.sub(r"^.* - |__M(?:IN|AX)$", "", match[0]) if match else key)
    return list(dict.fromkeys(names + keys[1000:]))


def _config_of_our_trainer(log: Path) -> dict[str, object] | None:
    """Its log does not show whether TIS is on. The result is None if the file is damaged."""
    path = log.with_name(TRAINING_FILE)
    if log.name != OUR_LOG or not path.is_file():
        return {}
    try:
        stored = json.loads(path.read_text("utf-8"))
        return dict(dotted(stored["plan"] | stored["settings"]))
    except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return None


def _text(path: Path, most_characters: int = -1) -> str:
    with open_text(path) as file:
        return _ANSI_CODE.sub("", file.read(most_characters))


def _console_sheet(path: Path, text: str, warnings: list[Note]) -> Sheet | None:
    text = console.without_a_cut_step(path, text, warnings)
    try:
        rows = ((step, name, str(value), None) for step, name, value in console.read_metrics(text))
        return _long_sheet(path, rows, warnings)
    except (ValueError, RecursionError, OverflowError, pl.exceptions.PolarsError) as error:
        raise InputError(
            f"{path}: a step's line is damaged ({describe(error)}); mend or delete it."
        ) from None


def _long_sheet(
    path: Path, rows: Iterable[tuple[int, str, object, float | None]], warnings: list[Note]
) -> Sheet | None:
    """Values in the order of their writing. A resume replaces all that it goes back over."""
    by_name: dict[str, list[tuple[int, object, float | None]]] = {}
    resumed_at = None
    for step, name, value, wall_time in rows:
        kept = by_name.setdefault(name, [])
        if kept and kept[-1][0] > step and exports.known_metric(name):
            resumed_at = step
        while kept and kept[-1][0] >= step:
            kept.pop()
        kept.append((step, value, wall_time))
    if resumed_at is not None:
        warnings.append(warning("log-restarts", path=path, step=resumed_at))
    if not by_name:
        return None
    frames = (
        pl.DataFrame(
            kept, {"step": None, "value": None, WALL_TIME: pl.Float64}, orient="row"
        ).with_columns(tag=pl.lit(name))
        for name, kept in by_name.items()
    )
    return Sheet(path, pl.concat(frames))


def _table(path: Path, asked: AuditSettings, warnings: list[Note]) -> Sheet:
    is_heading = functools.partial(exports.is_heading, asked)
    opened = open_file(path, is_heading, warnings, may_be_growing=True)
    if isinstance(opened, Sheet):
        return replace(opened, given_decimal=asked.decimal)
    if "log_history" in opened:
        return sheet_of_records(path, opened["log_history"])
    return sheet_of_records(path, [opened]) if "step" in opened else sheet_of_object(path, opened)


def _as_console_error(path: Path, head: str) -> InputError | None:
    """Advice about columns would not help someone who gave a console's output."""
    if console.TRL_LINE.search(head):
        return InputError(
            f"{path} is TRL's console output, whose metrics have no steps; give the run's "
            "trainer_state.json, or the checkpoint or output folder that holds it."
        )
    if path.suffix in (".log", ".out") and not head.lstrip().startswith('{"'):
        return InputError(
            f"{path} has no line such as 'step:1 - name:value' and no RLinf metric table; give "
            "the output of a run that has finished some steps, its TensorBoard folder, or its "
            "metrics as CSV."
        )
    return None
