"""Recognise evaluations: results that hold one episode for each start, and can be compared."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import polars as pl

from grpo_probe.errors import InputError, suggest
from grpo_probe.notes import Note, warning
from grpo_probe.probe.importers.columns import MAY_BE_CELLS, TASK_COLUMNS, Episodes
from grpo_probe.probe.importers.settings import ColumnSettings
from grpo_probe.probe.importers.tools import EVALUATORS
from grpo_probe.probe.table import Evaluations
from grpo_probe.tabular.names import without_shared_ends
from grpo_probe.text import shorten

MAX_EVALUATIONS = 100
_NEARLY_ALL = 0.75
_TASKS = (*TASK_COLUMNS, "tool_task")
_COLUMNS = {"other_start": pl.String(), "success": pl.Boolean()}
_StartSource = Literal["seed", "number", "fixed-seed", "none"]


def has_one_episode_a_start(rows: pl.DataFrame, start: str = "seed") -> bool:
    keys = [name for name in ("cell", *_TASKS, start) if name in rows]
    return rows.n_unique(keys) == rows.height


def find_evaluations(
    files: list[Episodes], settings: ColumnSettings, folders: Sequence[Path], warnings: list[Note]
) -> Evaluations | None:
    """None if the files hold groups, or a single evaluation."""
    has_cells = ["cell" in file.rows for file in files]
    if files[0].tool not in (None, *EVALUATORS) or any(has_cells) != all(has_cells):
        return None
    if (len(files) == 1 and not has_cells[0]) or _are_numbered_draws(files):
        return None
    if any(map(_mixes_policies, files)):
        return None
    source = _start_source(files)
    if source is None:
        _refuse_near_misses(files)
        return None
    rows = _comparable_rows(files, source)
    paths = [file.path for file in files]
    if not all(has_cells):
        labels = _evaluation_of_each(paths, rows, folders, warnings)
        if labels is None:
            return None
        rows = _labelled(rows, labels)
    names = rows["cell"].unique(maintain_order=True).to_list()
    if len(names) > MAX_EVALUATIONS:
        warnings.append(warning("too-many-evaluations", limit=MAX_EVALUATIONS))
        if _may_be_draws(files, source, rows.drop("cell")):
            return None
        raise InputError(
            f"{paths[0]}: {len(names):,} evaluations pass the limit of {MAX_EVALUATIONS} "
            "for a comparison; give fewer."
        )
    if len(names) < 2 or not has_one_episode_a_start(rows):
        return None
    baseline = next((name for name in settings.anchor if name in names), None)
    names.sort(key=lambda name: name != baseline)
    own = {name: rows.filter(cell=name) for name in names}
    others = {file.other_start_column for file in files}
    starts = others if source == "fixed-seed" else {file.seed_column for file in files}
    return Evaluations(
        rows={name: each.drop("cell", "file") for name, each in own.items()},
        files={name: [paths[n] for n in own[name]["file"].unique().sort()] for name in names},
        start_source=source,
        start_column=min(map(str, starts)) if source != "none" and not files[0].tool else None,
        other_start_column=others.pop() if len(others) == 1 and source == "seed" else None,
        differing_settings=_differing_settings(files),
        warnings=list(warnings),
    )


def may_be_repeats(files: list[Episodes], found: Evaluations, settings: ColumnSettings) -> bool:
    """Whether nothing in the files denies that they are one policy's draws at the same starts."""
    if any(name in found.rows for name in settings.anchor):
        return False
    if _may_be_draws(files, found.start_source, pl.concat(found.rows.values())):
        return True
    if settings.anchor:
        name = settings.anchor[0]
        raise InputError(f"--anchor: there is no evaluation {name!r}; {suggest(name, found.rows)}")
    return False


def _may_be_draws(files: list[Episodes], source: _StartSource, rows: pl.DataFrame) -> bool:
    """Whether the files are alike, and some start is in several of them."""
    if source not in ("seed", "number") or has_one_episode_a_start(rows):
        return False
    for file in files:
        if file.no_seed or file.tool != files[0].tool or {"cell", "draw"} & {*file.rows.columns}:
            return False
    if not all(has_one_episode_a_start(file.rows) for file in files):
        return False
    if len({tuple(bool(_values_of([file], name)) for name in _TASKS) for file in files}) > 1:
        return False
    return all(len(_values_of(files, name)) < 2 for name in MAY_BE_CELLS)


def _are_numbered_draws(files: list[Episodes]) -> bool:
    """A draw column that tells the files apart says that they are attempts of one policy."""
    if any("draw" not in file.rows or "cell" in file.rows for file in files):
        return False
    draws = [set(file.rows["draw"].unique()) for file in files]
    return all(len(each) == 1 for each in draws) and len(set.union(*draws)) == len(files)


def _mixes_policies(file: Episodes) -> bool:
    cells = file.rows["cell"].n_unique() if "cell" in file.rows else 1
    return any(
        file.rows.select(f"^(cell|{name})$").drop_nulls().n_unique() > cells
        for name in MAY_BE_CELLS
        if name in file.rows
    )


def _start_source(files: list[Episodes]) -> _StartSource | None:
    """What tells the episodes of every file apart. None if some start has several."""
    repeating = [file for file in files if not has_one_episode_a_start(file.rows)]
    for file in repeating:
        is_fixed = file.rows["seed"].n_unique() == 1 and "other_start" in file.rows
        if not is_fixed or not has_one_episode_a_start(file.rows, "other_start"):
            return None
    if any(file.seed_column is None for file in files):
        return "none"
    unseeded = [file for file in files if file.no_seed or file.start_settings is not None]
    if not repeating and not unseeded:
        return "seed"
    # A seed in one file and an episode's number in another would match only by chance.
    if not all(file.no_seed or file.tool or file.other_start_column for file in files):
        return "none"
    return "fixed-seed" if len(repeating) == len(files) else "number"


def _refuse_near_misses(files: list[Episodes]) -> None:
    """An evaluation with a row twice, or without its task column, would pass for groups."""
    if any(file.tool or {"cell", "draw"} & {*file.rows.columns} for file in files):
        return
    repeating = [file for file in files if not has_one_episode_a_start(file.rows)]
    with_tasks = [file for file in files if any(len(_values_of([file], n)) > 1 for n in _TASKS)]
    for file in repeating:
        keys = file.rows.select(name for name in (*_TASKS, "seed") if name in file.rows)
        if keys.n_unique() >= _NEARLY_ALL * keys.height:
            start = "/".join(map(shorten, keys.filter(keys.is_duplicated()).row(0)))
            raise InputError(
                f"{file.path}: most starts have one episode, but {file.seed_column} {start} has "
                "more; delete the extra rows, or name every column of the start with --seed-column."
            )
        if with_tasks and not any(_values_of([file], name) for name in _TASKS):
            raise InputError(
                f"{file.path} names no tasks, though {with_tasks[0].path} does, so its tasks would "
                "pass for repeats of one start; add its task column."
            )


def _values_of(files: list[Episodes], name: str) -> set[object]:
    return {value for f in files if name in f.rows for value in f.rows[name].unique()} - {None}


def _task_columns(files: list[Episodes]) -> list[str]:
    """Those that tell tasks apart. One that only some files have would keep tasks from matching."""
    varying = [name for name in _TASKS if len(_values_of(files, name)) > 1]
    in_all = [name for name in _TASKS if all(_values_of([file], name) for file in files)]
    return [name for name in varying if name in in_all] or varying or in_all


def _comparable_rows(files: list[Episodes], source: _StartSource) -> pl.DataFrame:
    """All the rows, with tasks and starts as text that matches from one file to another."""
    parts, task_columns = [], _task_columns(files)
    for number, file in enumerate(files):
        rows = file.rows
        names = [name for name in task_columns if name in rows]
        task = pl.concat_str(*names, pl.lit(None, pl.String), separator="/", ignore_nulls=True)
        start = pl.col("seed").cast(pl.String)
        unmatched = pl.format("{}:{}", pl.lit(number), pl.int_range(pl.len()))
        if source == "none":
            start = unmatched
        elif source != "seed" and "position" in rows:
            start = pl.col("position").str.strip_prefix("#")
        elif source != "seed" and "other_start" in rows:
            start = pl.col("other_start").fill_null(unmatched)
        absent = {name: pl.lit(None, dtype) for name, dtype in _COLUMNS.items() if name not in rows}
        rows = rows.with_columns(task=task, seed=start, file=number, **absent)
        parts.append(rows.select("^cell$", "file", "task", "seed", "reward", *_COLUMNS))
    return pl.concat(parts)


def _differing_settings(files: list[Episodes]) -> list[str]:
    """The recorded settings that differ between files of one task."""
    first: dict[object, dict[str, object]] = {}
    names = set[str]()
    for file in files:
        if own := file.start_settings:
            theirs = first.setdefault(file.rows["tool_task"].min(), own)
            names |= {name for name in {*own, *theirs} if own.get(name) != theirs.get(name)}
    return sorted(names)


def _evaluation_of_each(
    paths: list[Path], rows: pl.DataFrame, folders: Sequence[Path], warnings: list[Note]
) -> Sequence[str] | None:
    """The name of each file's evaluation, which may have a file for each task."""
    if len(folders) > 1 and all(path.parent in folders for path in paths):
        names = _names(folders, are_files=False)
        by_folder = [names[folders.index(path.parent)] for path in paths]
        if has_one_episode_a_start(_labelled(rows, by_folder)):
            return by_folder
    tasks = rows.select("file", "task").unique()
    count = tasks["task"].unique_counts().max()
    if count == 1:
        return None
    if count != len(paths):
        for labels in _labels_in(paths):
            is_once_each = _labelled(tasks, labels).n_unique(["cell", "task"]) == tasks.height
            if is_once_each and len(set(labels)) == count:
                return labels
    if tasks.join(tasks.filter(file=0), "task")["file"].n_unique() == len(paths):
        return _names(paths, are_files=True)  # Each shares a task with the first.
    warnings.append(warning("files-not-grouped", paths=paths))
    return None


def _labelled(rows: pl.DataFrame, labels: Sequence[str]) -> pl.DataFrame:
    """The rows, with the label of each one's file as its cell."""
    return rows.with_columns(cell=pl.Series(labels).gather(rows["file"]))


def _labels_in(paths: list[Path]) -> Iterator[Sequence[str]]:
    """Ways to label the files: by one of their folders or names, then by one word of those."""
    whole = [Path(os.path.abspath(path)).with_suffix("").parts for path in paths]  # noqa: PTH100
    words = [re.split(r"[/_\- ]", "/".join(each)) for each in whole]
    for pieces in whole, words:
        yield from zip(*pieces, strict=False)
        yield from zip(*(each[::-1] for each in pieces), strict=False)


def _names(paths: Sequence[Path], are_files: bool) -> list[str]:
    """As little of each path as tells it from the others."""
    whole = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100
    last = [path.stem if are_files else path.name for path in whole]
    if len(set(last)) == len(paths):
        return last
    return ["/".join(parts) for parts in without_shared_ends([path.parts for path in whole])]
