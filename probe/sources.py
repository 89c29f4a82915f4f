"""From the paths that a user gives to one table."""

from collections.abc import Sequence
from pathlib import Path

from grpo_probe.errors import InputError
from grpo_probe.probe.frozen_plan import PLAN_FILE, READS_FILE, ROWS_FILE
from grpo_probe.probe.importers.columns import Layout
from grpo_probe.probe.run_folder.reading import load_runs
from grpo_probe.probe.table import Table

_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet")


def load_paths(paths: Sequence[Path], layout: Layout) -> Table:
    """Run folders, or tables and folders of them."""
    if not paths:
        raise InputError("read: name a run folder or a table.")
    runs = [folder for path in paths if (folder := _run_folder(path))]
    files = [file for path in paths if not _run_folder(path) for file in _files(path)]
    seen: set[Path] = set()
    for path in runs + files:
        if path.resolve() in seen:
            raise InputError(f"{path} is given twice, which would duplicate its draws.")
        seen.add(path.resolve())
    if not runs:
        from grpo_probe.probe.importers.tables import load_tables

        return load_tables(files, layout)
    if files:
        raise InputError(f"{runs[0]} is a run and {files[0]} is a table; read them apart.")
    if layout != Layout(reward=layout.reward):
        raise InputError(f"{runs[0]} is a run, whose plan names its columns and anchors already.")
    return load_runs(runs, layout.reward)


def _run_folder(path: Path) -> Path | None:
    folder = path.parent if path.name in (ROWS_FILE, PLAN_FILE, READS_FILE) else path
    return folder if (folder / PLAN_FILE).is_file() else None


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = [
        file
        for file in sorted(path.glob("[!.]*"))
        if file.suffix.lower() in _SUFFIXES and file.name not in (READS_FILE, "oracles.json")
    ]
    if not files:
        raise InputError(f"{path} holds no {PLAN_FILE} and no table; name a run folder or a file.")
    return files
