"""Find the known metrics in a table, whether it has a column for each or a row for each value."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import TypeAlias

import polars as pl

from grpo_probe.errors import InputError, first_few
from grpo_probe.tabular import values
from grpo_probe.tabular.sheet import Sheet, column_key
from grpo_probe.training.audit import metrics
from grpo_probe.training.audit.runs import Series

Found: TypeAlias = tuple[str | None, str, Series]  # with its run, if named, and its metric
_STEPS = ("step", "global_step", "training/global_step", "train/global_step", "raw_step", "_step")
_METRIC_NAMES = ("tag", "key", "metric", "metric_name", "variable", "name")
_RUN_NAMES = ("run", "run_name", "dir_name", "run_id", "run_uuid")
_WRAPPERS = r"(?:data\.|metrics\.)?(?:train/|actor/)?"
_METRIC = re.compile(rf"{_WRAPPERS}({'|'.join(metrics.KNOWN)}|{metrics.EVALUATION})")
_COLUMN = re.compile(rf"(?:(.*?)_)??{_METRIC.pattern}")
_TENSORBOARD_FILE = re.compile(r"(?:run_(.*)_tag_)?(?:train_)?(.*?)(?:_\(\d+\))?")


def is_heading(name: str) -> bool:
    return name in (*_STEPS, *_METRIC_NAMES, "value") or bool(_COLUMN.fullmatch(name))


def _known_metric(name: str) -> str | None:
    return match[1] if (match := _METRIC.fullmatch(column_key(name))) else None


def read_series(sheet: Sheet, warnings: list[str]) -> Iterator[Found]:
    is_long = sheet.has("value") and not _metric_columns(sheet)
    sheet = _with_steps(sheet, is_long, warnings)
    runs = _split_by_run(sheet)
    for run, rows in runs.items():
        if is_long:
            yield from _long(rows, run)
        else:
            for column, match in _metric_columns(rows).items():
                name = match[1] or (run if len(runs) > 1 else None)
                yield name, match[2], _series(rows, column, match[2])


def _long(sheet: Sheet, run: str | None) -> Iterator[Found]:
    column = next((each for each in _METRIC_NAMES if sheet.has(each)), None)
    if column is None:
        yield _named_by_file(sheet, run)
        return
    names = values.labels(sheet, column)
    for name in names.drop_nulls().unique(maintain_order=True):
        if metric := _known_metric(name):
            yield run, metric, _series(_rows(sheet, names == name), "value", metric)


def _named_by_file(sheet: Sheet, run: str | None) -> Found:
    """TensorBoard's download holds one metric, and names it only in the file's name."""
    match = _TENSORBOARD_FILE.fullmatch(column_key(sheet.path.stem))
    spellings = {each.replace("/", "_"): each for each in (*metrics.KNOWN, "eval/success_once")}
    if match is None or match[2] not in spellings:
        raise InputError(
            f"{sheet.path} does not say which known metric its value column holds; add a tag "
            "column, or name the file as in run-NAME-tag-env_success_once.csv."
        )
    metric = spellings[match[2]]
    return run or match[1] or str(sheet.path.parent), metric, _series(sheet, "value", metric)


def _metric_columns(sheet: Sheet) -> dict[str, re.Match[str]]:
    """A prefix on a metric's name is a run's name in a W&B export. Elsewhere it is not ours."""
    matches = {name: match for name in sheet.frame.columns if (match := _COLUMN.fullmatch(name))}
    runs = {each[1] for each in matches.values() if "/" in each[2] or "/" not in (each[1] or "")}
    runs = {run for run in runs if run and sheet.lines is not None and not run.endswith("eval")}
    found = {name: match for name, match in matches.items() if match[1] in (None, *runs)}
    # A seed beside a value column labels the rows of a long table.
    is_label = sheet.has("value") and all(each[2] in metrics.SEED for each in found.values())
    return {} if is_label else found


def _split_by_run(sheet: Sheet) -> dict[str | None, Sheet]:
    """Stacked runs repeat their steps, and would otherwise pass for one run that was resumed."""
    parts = [values.labels(sheet, name) for name in _RUN_NAMES if sheet.has(name)]
    seeds = [values.labels(sheet, name) for name in metrics.SEED if sheet.has(name)][:1]
    for each in seeds:
        if (
            each.n_unique() > 1
            and not each.has_nulls()
            and sheet.frame["step"].is_duplicated().any()
        ):
            parts.append("seed" + each)
    if not parts:
        return {None: sheet}
    names = pl.select(pl.concat_str(parts, separator=" ", ignore_nulls=True)).to_series()
    names = names.set(names == "", None).forward_fill().backward_fill().fill_null("")
    return {name or None: _rows(sheet, names == name) for name in names.unique(maintain_order=True)}


def _rows(sheet: Sheet, kept: pl.Series) -> Sheet:
    lines = None if sheet.lines is None else sheet.lines.filter(kept)
    return replace(sheet, frame=sheet.frame.filter(kept), lines=lines)


def _with_steps(sheet: Sheet, is_long: bool, warnings: list[str]) -> Sheet:
    """The sheet, with its steps as whole numbers in a column named step."""
    if name := next((each for each in _STEPS if sheet.has(each)), None):
        steps = values.numbers(sheet, name).cast(pl.Int64, strict=False)
    elif is_long:
        raise InputError(
            f"{sheet.path} has no step among its columns ({first_few(sheet.frame.columns)}); "
            "name the column of steps 'step'."
        )
    elif any(map(_COLUMN.fullmatch, sheet.frame.columns)):
        warnings.append(f"{sheet.path} has no step column, so its rows were numbered from 1.")
        steps = pl.int_range(1, sheet.frame.height + 1, eager=True)
    else:
        raise InputError(
            f"{sheet.path} has no step and no known metric among its columns "
            f"({first_few(sheet.frame.columns)}); give a trainer's log."
        )
    return replace(sheet, frame=sheet.frame.with_columns(step=steps))


def _series(sheet: Sheet, column: str, metric: str) -> Series:
    numbers = _fingerprints(sheet, column) if metric == metrics.FINGERPRINT else None
    numbers = values.numbers(sheet, column) if numbers is None else numbers
    pairs = pl.DataFrame({"step": sheet.frame["step"], "value": numbers}).drop_nulls()
    latest = dict(pairs.iter_rows())  # a resume repeats steps
    return dict(sorted(latest.items()))


def _fingerprints(sheet: Sheet, column: str) -> pl.Series | None:
    """Hex digests as numbers, or None if the column holds something else."""
    text = values.labels(sheet, column)
    if not text.str.contains(r"^[0-9a-f]*[a-f][0-9a-f]*$").any():
        return None
    return (text.hash() % 2**48).cast(pl.Float64).set(text.is_null(), None)
