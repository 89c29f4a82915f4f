"""The notes beside a run's vectors: what is collected, and which coordinates of a gradient."""

import json
import zlib
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import ValidationError

from grpo_probe.probe.methods import METHODS
from grpo_probe.probe.plan.collection import Collection, Coverage, stage_sizes
from grpo_probe.probe.plan.frozen import FrozenPlan
from grpo_probe.probe.store import files
from grpo_probe.probe.store.vectors import stored_headers
from grpo_probe.text import write_atomically

_COLLECTION_FORMAT, _COORDINATES_FORMAT = 2, 1
StoredCoordinates = dict[str, dict[str, list[int]]]  # by the policy's place in the plan, and tensor


def load_collection(folder: Path, frozen: FrozenPlan, rows: pl.DataFrame) -> Collection:
    """If its file is gone or damaged, what the rows and the vectors' own headers still tell."""
    path = folder / files.COLLECTION_FILE
    if not (path.exists() or frozen.collects_vectors or (folder / files.VECTORS_FOLDER).exists()):
        return Collection()
    try:
        return Collection.model_validate(_load_checked(path, _COLLECTION_FORMAT))
    except ValidationError:
        return _recovered(folder, frozen, rows)


def save_collection(folder: Path, collection: Collection) -> None:
    content = collection.model_dump(mode="json")
    _save_checked(folder / files.COLLECTION_FILE, _COLLECTION_FORMAT, content, indent=2)


def load_coordinates(folder: Path) -> StoredCoordinates:
    """If their file is gone or damaged there are none, and they are chosen again."""
    stored = _load_checked(folder / files.COORDINATES_FILE, _COORDINATES_FORMAT) or {}
    return dict(stored.get("policies", {}))


def save_coordinates(folder: Path, coordinates: StoredCoordinates) -> None:
    _save_checked(folder / files.COORDINATES_FILE, _COORDINATES_FORMAT, {"policies": coordinates})


def _recovered(folder: Path, frozen: FrozenPlan, rows: pl.DataFrame) -> Collection:
    reads: dict[str, dict[str, Coverage]] = {}
    headers = [each for each in stored_headers(folder) if each.method in METHODS]
    for header in sorted(headers, key=lambda each: list(METHODS).index(each.method)):
        reads.setdefault(header.cell, {})[header.method] = header.coverage
    stages, planned = {}, frozen.plan.seeds
    for cell in (cell for cell in frozen.cells if cell.is_stochastic):
        seeds = rows.filter(cell=cell.name)["seed"].drop_nulls()
        if added := sorted(set(seeds) - set(planned)):
            sizes = stage_sizes(len(planned), len(planned) + len(added))
            ends = [size - len(planned) for size in sizes]
            stages[cell.name] = [tuple(added[a:b]) for a, b in zip([0, *ends], ends, strict=False)]
    return Collection(stages=stages, is_recovered=True).with_reads(reads)


def _load_checked(path: Path, newest_format: int) -> dict[str, Any] | None:
    """None if the file is gone or damaged. Only a format older than the newest has no checksum."""
    try:
        raw = path.read_bytes()
        files.refuse_newer_format(path, raw, newest_format)
        content = json.loads(raw)
    except (FileNotFoundError, ValueError, RecursionError):
        return None
    if not isinstance(content, dict):
        return None
    if "checksum" not in content and content.get("format") in range(1, newest_format):
        return content
    return content if content.pop("checksum", None) == _checksum(content) else None


def _save_checked(
    path: Path, format_number: int, content: dict[str, Any], indent: int | None = None
) -> None:
    content = {"format": format_number} | content
    write_atomically(path, json.dumps(content | {"checksum": _checksum(content)}, indent=indent))


def _checksum(content: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())
