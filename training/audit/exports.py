"""Find the known metrics in a table, whether it has a column for each or a row for each value."""

import re
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import polars as pl

from grpo_probe.errors import InputError, first_few, suggest
from grpo_probe.notes import Note, warning
from grpo_probe.tabular import values
from grpo_probe.tabular.sheet import Sheet, column_key
from grpo_probe.training.audit import metrics
from grpo_probe.training.audit.clock import step_seconds
from grpo_probe.training.audit.runs import Run, Series
from grpo_probe.training.audit.settings import AuditSettings

_STEPS = (
    *("step", "global_step", "training/global_step", "train/global_step", "raw_step", "_step"),
    "time/total_timesteps",  # in SB3's progress.csv
)
_METRIC_NAMES = ("tag", "key", "metric", "metric_name", "variable", "name")
_RUN_NAMES = ("run", "run_name", "dir_name", "run_id", "run_uuid")
_WRAPPERS = r"(?:data\.|metrics\.)?(?:train/|actor/)?"
_SPELLINGS = {column_key(name): name for name in metrics.KNOWN}
_METRIC = re.compile(rf"{_WRAPPERS}({'|'.join(_SPELLINGS)}|{metrics.EVALUATION})")
_RUN_PREFIX = r"(?:(.*?)_)??"
_COLUMN = re.compile(_RUN_PREFIX + _METRIC.pattern)
_HEX_DIGEST = r"^[0-9a-f]*[a-f][0-9a-f]*$"
_TENSORBOARD_FILE = re.compile(r"(?:run_(.*)_tag_)?(?:train_)?(.*?)(?:_\(\d+\))?")
_Logged: TypeAlias = tuple[str | None, str, Series]  # a run's name if it has one, and a metric's


class _Column(NamedTuple):
    name: str
    prefix: str | None  # what stands before the metric's name, which may be a run's
    metric: str


def is_heading(asked: AuditSettings, name: str) -> bool:
    """Whether a name is that of a column that is looked for, which tells a header from a title."""
    named = [column_key(each) for each in (asked.score_metric, asked.step_metric) if each]
    is_usual = name in (*_STEPS, *_METRIC_NAMES, "value") or bool(_COLUMN.fullmatch(name))
    return is_usual or any(name == each or name.endswith(f"_{each}") for each in named)


def runs_in(
    sheet: Sheet | None,
    config: dict[str, object] | None,
    asked: AuditSettings,
    warnings: list[Note],
) -> tuple[list[Run], list[str]]:
    """A table's runs, and whatever in it might be a metric. A damaged config is None."""
    if sheet is None:
        return [], []
    score = asked.score_metric
    is_long = sheet.has("value") and not _metric_columns(sheet, score)
    runs: dict[str, Run] = {}
    with_steps = _with_steps(sheet, is_long, asked, warnings)
    for label, metric, series in _logged(with_steps, is_long, score):
        name = label or str(sheet.path)
        empty = Run(name, config=config or {}, named_score=score)
        runs.setdefault(name, empty).add(metric, series)
    for label, rows in _split_by_run(with_steps).items():
        seconds = step_seconds(rows, _tags(rows) if is_long else None, not asked.step_metric)
        if run := runs.get(label or "") or (next(iter(runs.values())) if len(runs) == 1 else None):
            run.step_seconds = seconds
    if config is None:
        warnings.append(warning("log-config-damaged", path=sheet.path))
    for run in runs.values():
        if stops := run.not_finite_from:
            step = max(stops.values())
            warnings.append(warning("log-diverged", run.name, names=list(stops), step=step))
    labels = *_STEPS, *_RUN_NAMES, column_key(asked.step_metric or "")
    columns = [name for name in sheet.frame.columns if name not in labels]
    names = _distinct(_tags(sheet)) if is_long else columns
    return [run for run in runs.values() if run.metrics], names


def known_metric(name: str) -> str | None:
    """The usual spelling of a metric that the checks know, or None for any other."""
    match = _METRIC.fullmatch(column_key(name))
    return match and _SPELLINGS.get(match[1], match[1])


def _tags(sheet: Sheet) -> pl.Series | None:
    return next((values.labels(sheet, each) for each in _METRIC_NAMES if sheet.has(each)), None)


def _distinct(tags: pl.Series | None) -> list[str]:
    return [] if tags is None else tags.drop_nulls().unique(maintain_order=True).to_list()


def _meant_by(wanted: str, names: list[str]) -> str | None:
    """The name that the user means, who may leave out what a tracker puts before it."""
    pattern = re.compile(_WRAPPERS + re.escape(column_key(wanted)))
    fits = (name for name in names if pattern.fullmatch(column_key(name)))
    return min(fits, key=len, default=None)


def _logged(sheet: Sheet, is_long: bool, score: str | None) -> Iterator[_Logged]:
    """The values of each known metric, and of the named score, in each run of a table."""
    runs = _split_by_run(sheet)
    for run, rows in runs.items():
        if is_long:
            yield from _long(rows, run, score)
        else:
            for column, prefix, metric in _metric_columns(rows, score):
                name = prefix or (run if len(runs) > 1 else None)
                yield name, metric, _series(rows, column, metric)


def _long(sheet: Sheet, run: str | None, score: str | None) -> Iterator[_Logged]:
    tags = _tags(sheet)
    if tags is None:
        yield _named_by_file(sheet, run, score)
        return
    names = _distinct(tags)
    wanted = [(name, known_metric(name)) for name in names]
    tag = _meant_by(score, names) if score else None
    if tag is not None:
        wanted.append((tag, score))
    for name, metric in wanted:
        if metric is not None:
            yield run, metric, _series(sheet.filter(tags == name), "value", metric)


def _named_by_file(sheet: Sheet, run: str | None, score: str | None) -> _Logged:
    """TensorBoard's download holds one metric, and names it only in the file's name."""
    match = _TENSORBOARD_FILE.fullmatch(column_key(sheet.path.stem))
    names = *metrics.KNOWN, *metrics.EVALUATED_SUCCESS, *metrics.EVALUATED_RETURN, score or ""
    spellings = {column_key(n).replace("/", "_").removeprefix("train_"): n for n in names if n}
    if match is None or match[2] not in spellings:
        raise InputError(
            f"{sheet.path} does not say which known metric its value column holds; add a tag "
            "column, or name the file as in run-NAME-tag-env_success_once.csv. If the values are "
            "a score, give --score-metric value."
        )
    metric = spellings[match[2]]
    return run or match[1] or str(sheet.path.parent), metric, _series(sheet, "value", metric)


def _metric_columns(sheet: Sheet, score: str | None) -> list[_Column]:
    """Each column that is wanted, with its prefix and its metric.

    A prefix on a metric's name is a run's name in a W&B export. Elsewhere it is not ours.
    """
    columns = sheet.frame.columns
    matches = filter(None, map(_COLUMN.fullmatch, columns))
    found = [_Column(each[0], each[1], _SPELLINGS.get(each[2], each[2])) for each in matches]
    # A bare name may be the end of another metric's, as in critic_grad_norm or episode_reward.
    sure = [
        each
        for each in found
        if "/" in each.metric or not (score or each.metric in metrics.OF_THE_GRADIENT)
    ]
    named = _score_columns(columns, score) if score else []
    runs = {
        prefix
        for _, prefix, metric in sure + named
        if prefix and ("/" in metric or "/" not in prefix) and not prefix.endswith("eval")
    }
    prefixes = {None} if sheet.lines is None else {None, *runs}
    found = [each for each in found + named if each.prefix in prefixes]
    # A seed or a success flag beside a value column labels the rows of a long table.
    labels = *metrics.SEED, metrics.BATCH_SUCCESS[-1]
    return [] if sheet.has("value") and all(each.metric in labels for each in found) else found


def _score_columns(columns: list[str], score: str) -> list[_Column]:
    if column := _meant_by(score, columns):
        return [_Column(column, None, score)]
    pattern = re.compile(_RUN_PREFIX + _WRAPPERS + re.escape(column_key(score)))
    return [_Column(each[0], each[1], score) for each in map(pattern.fullmatch, columns) if each]


def _split_by_run(sheet: Sheet) -> dict[str | None, Sheet]:
    """Stacked runs repeat their steps, and would otherwise pass for one run that was resumed."""
    parts = [values.labels(sheet, name) for name in _RUN_NAMES if sheet.has(name)]
    seed_column = sheet.first_of(metrics.SEED)
    if seed_column is not None and sheet.frame["step"].is_duplicated().any():
        seeds = values.labels(sheet, seed_column)
        if seeds.n_unique() > 1 and not seeds.has_nulls():
            parts.append("seed" + seeds)
    if not parts:
        return {None: sheet}
    names = pl.select(pl.concat_str(parts, separator=" ", ignore_nulls=True)).to_series()
    names = names.set(names == "", None).forward_fill().backward_fill().fill_null("")
    return {name or None: sheet.filter(names == name) for name in names.unique(maintain_order=True)}


def _with_steps(sheet: Sheet, is_long: bool, asked: AuditSettings, warnings: list[Note]) -> Sheet:
    """The sheet, with its steps as whole numbers in a column named step."""
    columns = sheet.frame.columns
    if asked.step_metric:
        steps = _named_steps(sheet, is_long, asked.step_metric)
    elif name := sheet.first_of(_STEPS):
        steps = values.whole_numbers(sheet, name)
    elif is_long:
        raise InputError(
            f"{sheet.path} has no step among its columns ({first_few(columns)}); name the column "
            "of steps with --step-metric."
        )
    elif asked.score_metric or any(map(_COLUMN.fullmatch, columns)):
        warnings.append(warning("log-has-no-steps", path=sheet.path))
        steps = pl.int_range(1, sheet.frame.height + 1, eager=True)
    else:
        raise InputError(
            f"{sheet.path} has no step and no known metric among its columns "
            f"({first_few(columns, 30)}); name them with --step-metric and --score-metric."
        )
    return sheet.with_columns(step=steps)


def _named_steps(sheet: Sheet, is_long: bool, wanted: str) -> pl.Series:
    """They are a column, or in a long table a metric that was logged at the same steps."""
    tags = _tags(sheet) if is_long else None
    names = _distinct(tags)
    own_steps = sheet.first_of(_STEPS)
    tag = _meant_by(wanted, names)
    if column := _meant_by(wanted, sheet.frame.columns):
        return values.whole_numbers(sheet, column)
    if tags is not None and own_steps and tag:
        counted = sheet.with_columns(value=sheet.frame["value"].set(tags != tag, None))
        counts = counted.frame.with_columns(value=values.whole_numbers(counted, "value"))
        keys = [own_steps, *filter(sheet.has, (*_RUN_NAMES, *metrics.SEED))]
        return counts.select(pl.col("value").max().over(keys)).to_series()
    fix = suggest(wanted, names or sheet.frame.columns)
    raise InputError(f"{sheet.path}: --step-metric: there is no {wanted!r}; {fix}")


def _series(sheet: Sheet, column: str, metric: str) -> Series:
    text = values.labels(sheet, column) if metric == metrics.FINGERPRINT else None
    if text is not None and text.str.contains(_HEX_DIGEST).any():
        numbers = (text.hash() % 2**48).cast(pl.Float64).set(text.is_null(), None)
    else:
        numbers = values.numbers(sheet, column)
    pairs = pl.DataFrame({"step": sheet.frame["step"], "value": numbers}).drop_nulls()
    latest = dict(pairs.iter_rows())  # a resume repeats steps
    return dict(sorted(latest.items()))
