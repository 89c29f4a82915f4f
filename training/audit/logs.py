"""Open trainers' logs, and gather what they hold into runs."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from grpo_probe.errors import InputError, describe, first_few
from grpo_probe.policies.trained import TRAINING_FILE
from grpo_probe.tabular.files import open_file, sheet_of_object, sheet_of_records
from grpo_probe.tabular.limits import check_sizes
from grpo_probe.tabular.sheet import Sheet
from grpo_probe.text import decode_text
from grpo_probe.training.audit import console, exports
from grpo_probe.training.audit.runs import Run, dotted

_LOGS_IN_FOLDERS = ("log.jsonl", "trainer_state.json", "metrics.log")  # ours, TRL's and RLinf's
_HEAD_BYTES = 1 << 22


def read_runs(paths: Sequence[Path], warnings: list[str]) -> list[Run]:
    """Each file is one run, except that exports name their runs and are joined by those names."""
    paths = list(dict.fromkeys(_log_in(path) if path.is_dir() else path for path in paths))
    check_sizes(paths)
    runs: dict[str, Run] = {}
    for path in paths:
        in_file = _read_file(path, warnings)
        if not in_file:
            warnings.append(f"{path} holds no metric that the checks know.")
        for run in in_file:
            known = runs.get(run.name, run).metrics
            if any(known.get(name, series) != series for name, series in run.metrics.items()):
                run.name = f"{path}: {run.name}"  # another run that has the same name
            runs.setdefault(run.name, run).metrics.update(run.metrics)
            runs[run.name].not_finite_from.update(run.not_finite_from)
    return list(runs.values()) or [Run(first_few(paths))]


def _log_in(folder: Path) -> Path:
    """A later checkpoint holds the whole history, so the last one serves for an output folder."""
    states = {
        int(number[1]): path
        for path in folder.glob("checkpoint-*/trainer_state.json")
        if (number := re.fullmatch(r"checkpoint-(\d+)", path.parent.name))
    }
    newest_first = (states[step] for step in sorted(states, reverse=True))
    for path in *(folder / name for name in _LOGS_IN_FOLDERS), *newest_first:
        if path.is_file():
            return path
    raise InputError(
        f"{folder} holds no {', '.join(_LOGS_IN_FOLDERS)} or checkpoint with a "
        "trainer_state.json; name the log itself."
    )


def _read_file(path: Path, warnings: list[str]) -> list[Run]:
    if "tfevents" in path.name:
        raise InputError(f"{path} is a TensorBoard event file; export its scalars as CSV.")
    head = _text(path, _HEAD_BYTES)
    if console.has_steps(head):
        text = _text(path)
        sheet, config = _console_sheet(path, text), console.read_config(text)
        found = [] if sheet is None else list(exports.read_series(sheet, warnings))
    else:
        config = _config_of_our_trainer(path)
        try:
            found = list(exports.read_series(_table(path, warnings), warnings))
        except InputError as error:
            raise _as_console_error(path, head) or error from None
    if config is None:
        warnings.append(f"{path}: the run's config is damaged, and was left out.")
    runs: dict[str, Run] = {}
    for run, metric, series in found:
        name = run or str(path)
        runs.setdefault(name, Run(name, config=config or {})).add(metric, series)
    for each in runs.values():
        if stops := each.not_finite_from:
            warnings.append(
                f"{each.name} has no finite {first_few(list(stops))} from step "
                f"{max(stops.values())} on. The run may have diverged, and the checks leave those "
                "steps out."
            )
    return [each for each in runs.values() if each.metrics]


def _config_of_our_trainer(log: Path) -> dict[str, object] | None:
    """Its log does not show whether TIS is on. The result is None if the file is damaged."""
    path = log.with_name(TRAINING_FILE)
    if log.name != _LOGS_IN_FOLDERS[0] or not path.is_file():
        return {}
    try:
        stored = json.loads(_text(path, _HEAD_BYTES))
        return dict(dotted(stored["plan"] | stored["settings"]))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return None


def _text(path: Path, most_bytes: int = -1) -> str:
    try:
        with path.open("rb") as file:
            return console.without_colours(decode_text(file.read(most_bytes)))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or describe(error)}; check the file.") from None


def _console_sheet(path: Path, text: str) -> Sheet | None:
    try:
        rows = [(step, name, str(value)) for step, name, value in console.read_metrics(text)]
        schema = {"step": pl.Int64, "tag": pl.String, "value": pl.String}
        return Sheet(path, pl.DataFrame(rows, schema, orient="row")) if rows else None
    except (ValueError, RecursionError, OverflowError, pl.exceptions.PolarsError) as error:
        raise InputError(
            f"{path}: a step's line is damaged ({describe(error)}); mend or delete it."
        ) from None


def _table(path: Path, warnings: list[str]) -> Sheet:
    opened = open_file(path, exports.is_heading, warnings)
    if isinstance(opened, Sheet):
        return opened
    if "log_history" in opened:
        return sheet_of_records(path, opened["log_history"])
    return sheet_of_records(path, [opened]) if "step" in opened else sheet_of_object(path, opened)


def _as_console_error(path: Path, head: str) -> InputError | None:
    """Advice about columns would not help someone who gave a console's output."""
    if console.is_from_trl(head):
        return InputError(
            f"{path} is TRL's console output, whose metrics have no steps; give the run's "
            "trainer_state.json, or the checkpoint or output folder that holds it."
        )
    if path.suffix in (".log", ".out") and not head.lstrip().startswith('{"'):
        return InputError(
            f"{path} has no line such as 'step:1 - name:value' and no RLinf metric table; give "
            "the output of a run that has finished some steps, or export its metrics as CSV."
        )
    return None
