"""The files of a training folder. Users keep files of their own there too, and those are safe."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from grpo_probe.errors import InputError, first_few
from grpo_probe.policies.trained import HEAD_FILE, TRAINING_FILE, read_training_file
from grpo_probe.probe.store.migrations import (
    migrated_evaluations,
    migrated_result,
    migrated_training,
)
from grpo_probe.text import Content, write_atomically, write_together

STATE_FILE = "state.safetensors"
LOG_FILE = "log.jsonl"
BEST_FILE = "best.safetensors"
EVALUATIONS_FILE = "evaluations.json"
RESULT_FILE = "result.json"
PROBE_FILE = "probe.toml"
CURVE_FILE = "curve.png"
REPORT_FILE = "report.html"
CONTROL_FOLDER = "control"
EXPORT_FOLDER = "export"

RESULT_FORMAT = 2
_EVALUATIONS_FORMAT = 2


def is_training_folder(path: Path) -> bool:
    return (path / TRAINING_FILE).is_file()


def has_results(folder: Path) -> bool:
    """Whether the training in a folder has got as far as its first step."""
    return any((folder / name).exists() for name in (STATE_FILE, HEAD_FILE, RESULT_FILE))


def read_training(folder: Path) -> dict[str, Any]:
    """training.json, in today's format."""
    stored, result = read_training_file(folder), read_result(folder)
    with _reading(folder / RESULT_FILE):
        return migrated_training(stored, result)


def read_result(folder: Path) -> dict[str, Any] | None:
    """result.json in today's format, or None if the training has not ended yet."""
    path = folder / RESULT_FILE
    if not path.exists():
        return None
    with _reading(path):
        return migrated_result(_read_json(path, RESULT_FORMAT))


def read_evaluations(folder: Path) -> dict[str, dict[str, Any]]:
    """The row of each evaluation episode that has been run, by its key."""
    path = folder / EVALUATIONS_FILE
    if not path.exists():
        return {}
    with _reading(path):
        return dict(migrated_evaluations(_read_json(path, _EVALUATIONS_FORMAT))["rows"])


def save_evaluations(folder: Path, rows: Mapping[str, Mapping[str, Any]]) -> None:
    stored = {"format": _EVALUATIONS_FORMAT, "rows": rows}
    write_atomically(folder / EVALUATIONS_FILE, json.dumps(stored))


def save_log(folder: Path, metrics: Sequence[Mapping[str, Any]]) -> None:
    write_atomically(folder / LOG_FILE, "\n".join(map(json.dumps, metrics)))


def steps_logged(folder: Path) -> int:
    path = folder / LOG_FILE
    return len(path.read_bytes().splitlines()) if path.exists() else 0


def discard_leftovers(folder: Path) -> None:
    """Delete what a training left before its first step, since it may have had other settings."""
    (folder / EVALUATIONS_FILE).unlink(missing_ok=True)
    (folder / CONTROL_FOLDER / STATE_FILE).unlink(missing_ok=True)


@contextmanager
def staging_folder(folder: Path) -> Iterator[Path]:
    """An empty folder to write the exports in, so that the old ones stay until these are whole."""
    staging = folder / ".export.partial"
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    try:
        yield staging
    finally:
        shutil.rmtree(staging)


def save_results(folder: Path, contents: Mapping[str, Content], staging: Path) -> None:
    """Write the result and the weights by their names, and move the staged exports in."""
    exports = [path.relative_to(staging) for path in staging.rglob("*") if path.is_file()]
    ours = _places_written_before(folder)
    in_the_way = [
        path
        for path in [*exports, *map(Path, contents.keys() & {BEST_FILE})]
        if os.path.lexists(folder / path) and not any(map(path.is_relative_to, ours))
    ]
    if in_the_way:
        raise InputError(
            f"out: {folder} holds {first_few(in_the_way)}, which this training did not write. Move "
            "that away and repeat the command; no step is lost."
        )
    best = Path(EXPORT_FOLDER, "best")
    if best in ours and not (staging / best).exists():
        _delete_export(folder / best, like=staging / EXPORT_FOLDER / "last")
    write_together({folder / name: content for name, content in contents.items()})
    for path in exports:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(staging / path, folder / path)


def _places_written_before(folder: Path) -> list[Path]:
    """Of the exports and the best weights, those that an earlier result of this training had."""
    result = read_result(folder)
    if result is None:  # there has been none, unless the weights have outlived it
        places = [BEST_FILE, EXPORT_FOLDER] if (folder / HEAD_FILE).exists() else []
    else:
        places = [f"{EXPORT_FOLDER}/{which}" for which in result.get("exports", {})]
        if result.get("best"):
            places.append(BEST_FILE)
    return list(map(Path, places))


def _delete_export(outdated: Path, like: Path) -> None:
    """Every export of a policy has the same files, so any other file in it is the user's."""
    for path in [*sorted(like.rglob("*"), reverse=True), like]:
        target = outdated / path.relative_to(like)
        if path.is_file():
            target.unlink(missing_ok=True)
        else:
            with suppress(OSError):  # it is not empty
                target.rmdir()


def _read_json(path: Path, newest_format: int) -> dict[str, Any]:
    stored = dict(json.loads(path.read_bytes()))
    if stored["format"] > newest_format:
        raise InputError(f"{path}: format {stored['format']} is not known; upgrade grpo-probe.")
    return stored


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise InputError(f"{path} is damaged; delete it, and it is made again.") from None
