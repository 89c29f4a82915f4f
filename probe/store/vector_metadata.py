"""The files beside a run's vectors: what is collected, and which coordinates of a gradient."""

import itertools
import json
import zlib
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import ValidationError

from grpo_probe.probe.plan.collection import Collection, stage_sizes
from grpo_probe.probe.plan.frozen import FrozenPlan
from grpo_probe.probe.store import files
from grpo_probe.probe.store.migrations import predates_checksums
from grpo_probe.probe.store.vectors import stored_headers
from grpo_probe.text import write_atomically

_COLLECTION_FORMAT, _COORDINATES_FORMAT = 2, 1
StoredCoordinates = dict[str, dict[str, list[int]]]  # by the policy's place in the plan, and tensor


def load_collection(folder: Path, frozen: FrozenPlan, rows: pl.DataFrame) -> Collection:
    """A run's collection. If its file is gone or damaged, the rows and vectors still tell much."""
    path = folder / files.COLLECTION_FILE
    if not (path.exists() or frozen.collects_vectors):
        return Collection()
    try:
        return Collection.model_validate(_load_checked(path, _COLLECTION_FORMAT))
    except ValidationError:
        return _recovered(folder, frozen, rows)


def save_collection(folder: Path, collection: Collection) -> None:
    content = collection.model_dump(mode="json")
    _save_checked(folder / files.COLLECTION_FILE, _COLLECTION_FORMAT, content, indent=2)


def load_coordinates(folder: Path) -> StoredCoordinates:
    """A run's coordinates. If their file is gone or damaged, there are none."""
    stored = _load_checked(folder / files.COORDINATES_FILE, _COORDINATES_FORMAT) or {}
    return dict(stored.get("policies", {}))


def save_coordinates(folder: Path, coordinates: StoredCoordinates) -> None:
    _save_checked(folder / files.COORDINATES_FILE, _COORDINATES_FORMAT, {"policies": coordinates})


def _recovered(folder: Path, frozen: FrozenPlan, rows: pl.DataFrame) -> Collection:
    collection = Collection(is_recovered=True)
    for header in stored_headers(folder):
        reads = collection.reads_of(header.cell) | {header.method: header.coverage}
        collection.set_reads(header.cell, reads)
    planned = frozen.plan.seeds
    for cell in frozen.cells:
        added = sorted(set(rows.filter(cell=cell.name)["seed"].drop_nulls()) - set(planned))
        if added and cell.is_stochastic:
            sizes = stage_sizes(len(planned), len(planned) + len(added))
            ends = [0, *(size - len(planned) for size in sizes)]
            collection.stages[cell.name] = [tuple(added[a:b]) for a, b in itertools.pairwise(ends)]
    return collection


def _load_checked(path: Path, newest_format: int) -> dict[str, Any] | None:
    """The content of a file that has a checksum, or None if it is gone or damaged."""
    try:
        raw = path.read_bytes()
        files.refuse_newer_format(path, raw, newest_format)
        content = json.loads(raw)
    except (FileNotFoundError, ValueError, RecursionError):
        return None
    if not isinstance(content, dict):
        return None
    if predates_checksums(path, content):
        return content
    return content if content.pop("checksum", None) == _checksum(content) else None


def _save_checked(
    path: Path, format_number: int, content: dict[str, Any], indent: int | None = None
) -> None:
    content = {"format": format_number} | content
    write_atomically(path, json.dumps(content | {"checksum": _checksum(content)}, indent=indent))


def _checksum(content: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())
