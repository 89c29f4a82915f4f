"""Find the logs that a path stands for."""

import json
from pathlib import Path

from grpo_probe.errors import InputError
from grpo_probe.notes import Note, warning
from grpo_probe.tabular.limits import MAX_JSON_BYTES, read_at_most
from grpo_probe.text import decode_text
from grpo_probe.training.audit.events import is_event_file

OUR_LOG = "log.jsonl"
_LOGS_IN_FOLDERS = (OUR_LOG, "trainer_state.json", "metrics.log")  # ours, TRL's and RLinf's
_SB3_LOG = "progress.csv"


def logs_at(path: Path, warnings: list[Note]) -> dict[Path, list[Path]]:
    """The log at a path, or those in a folder. TensorBoard's have their files, oldest first."""
    if not path.is_dir():
        return {path: [path] if is_event_file(path) else []}
    for name in _LOGS_IN_FOLDERS:
        if (path / name).is_file():
            return {path / name: []}
    if state := _last_checkpoint(path, warnings):
        return {state: []}
    # As in TensorBoard, each folder is a run. A file's name begins with the time of its making.
    by_folder: dict[Path, list[Path]] = {}
    for file in sorted(path.rglob("*tfevents*")):
        if not file.name.startswith("._") and is_event_file(file):  # macOS leaves those in copies
            by_folder.setdefault(file.parent, []).append(file)
    if by_folder:
        return by_folder
    if (path / _SB3_LOG).is_file():
        return {path / _SB3_LOG: []}
    raise InputError(
        f"{path} holds no TensorBoard event file, {', '.join(_LOGS_IN_FOLDERS)}, {_SB3_LOG} or "
        "checkpoint with a trainer_state.json; name the log itself."
    )


def _last_checkpoint(folder: Path, warnings: list[Note]) -> Path | None:
    """A later checkpoint holds the whole history, so the last whole one serves for its folder."""
    states = {}
    for path in folder.glob("checkpoint-*/trainer_state.json"):
        step = path.parent.name.removeprefix("checkpoint-")
        if step.isdecimal() and path.is_file():
            states[int(step)] = path
    paths = [states[step] for step in sorted(states)]
    if len(paths) > 1:
        try:
            json.loads(decode_text(read_at_most(paths[-1], MAX_JSON_BYTES, "one JSON document")))
        except (ValueError, RecursionError):
            warnings.append(warning("log-checkpoint-cut", path=paths.pop()))
    return paths[-1] if paths else None
