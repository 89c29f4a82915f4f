"""From the paths that a user gives to one table."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from grpo_probe.errors import InputError
from grpo_probe.probe.importers.settings import ColumnSettings
from grpo_probe.probe.store.files import (
    ORACLES_FILE,
    PLAN_FILE,
    READS_FILE,
    refuse_a_training_folder,
    run_folder_of,
)
from grpo_probe.probe.store.reading import load_runs
from grpo_probe.probe.table import SUCCESS_NAMES, Table

_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet")


def load_paths(paths: Sequence[Path], settings: ColumnSettings) -> Table:
    """Run folders, or tables and folders of them."""
    if not paths:
        raise InputError("read: name a run folder or a table.")
    runs = list(filter(None, map(run_folder_of, paths)))
    files = [file for path in paths if not run_folder_of(path) for file in _files(path)]
    seen: set[Path] = set()
    for path in runs + files:
        if path.resolve() in seen:
            raise InputError(f"{path} is given twice, which would duplicate its draws.")
        seen.add(path.resolve())
    if not runs:
        from grpo_probe.probe.importers.tables import load_tables

        return load_tables(files, settings, [path for path in paths if path.is_dir()])
    if files:
        raise InputError(f"{runs[0]} is a run and {files[0]} is a table; read them apart.")
    if settings.model_dump(
        include=set(ColumnSettings.model_fields) - {"reward"}, exclude_defaults=True
    ):
        raise InputError(f"{runs[0]} is a run, whose plan names its columns and anchors already.")
    return load_runs(*runs, reward=settings.reward)


def with_goal(table: Table, goal: str, paths: Sequence[Path], settings: ColumnSettings) -> Table:
    """The table under another goal. In a file, that may be any column."""
    table = replace(table, goal=goal)
    if table.frozen is not None or goal in (table.reward, *SUCCESS_NAMES):
        return table
    try:
        scores = load_paths(paths, settings.model_copy(update={"reward": goal})).rows["reward"]
    except InputError as error:
        raise InputError(f"goal: it is read as a reward would be, and {error}") from None
    return replace(table, rows=table.rows.with_columns(scores.alias(goal)))


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    refuse_a_training_folder(path)
    files = [
        file
        for file in sorted(path.glob("[!.]*"))
        if file.suffix.lower() in _SUFFIXES and file.name not in (READS_FILE, ORACLES_FILE)
    ]
    if not files:
        raise InputError(f"{path} holds no {PLAN_FILE} and no table; name a run folder or a file.")
    return files
