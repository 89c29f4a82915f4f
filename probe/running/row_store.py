"""The run folder, as its one writer sees it."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from grpo_probe.errors import InputError, StoppedError, first_few
from grpo_probe.probe.checks import ORACLES_FILE
from grpo_probe.probe.frozen_plan import (
    PLAN_FILE,
    READS_FILE,
    ROWS_FILE,
    FrozenPlan,
    differences,
)
from grpo_probe.probe.plan import Plan
from grpo_probe.probe.reading.sources.run_folder import load_rows
from grpo_probe.text import write_atomically

_OUR_NAMES = (ROWS_FILE, READS_FILE, ORACLES_FILE, "report.html", "probe.png", "figures")


class RowStore:
    """Appends rows as episodes end, and knows which have ended before."""

    def __init__(self, folder: Path, file: BinaryIO) -> None:
        self._file = file
        rows = load_rows(folder / ROWS_FILE, []).select("cell", "seed", "draw", "digest", "ticks")
        self.done: set[tuple[str, int, int]] = set(rows.select("cell", "seed", "draw").iter_rows())
        # The quickest episode of each cell, as (cell, seed, draw, digest), to check a resume by.
        self.witnesses = rows.sort("ticks").unique("cell", keep="first").drop("ticks").rows()

    def append(self, row: dict[str, Any]) -> None:
        line = json.dumps(row, allow_nan=False).encode() + b"\n"
        try:
            while line:
                line = line[self._file.write(line) :]
        except OSError as error:
            raise StoppedError(
                f"{self._file.name}: {error.strerror}. The rows so far are safe; "
                "make room, then run the same command again."
            ) from None
        self.done.add((row["cell"], row["seed"], row["draw"]))


def check_folder(folder: Path, plan: Plan) -> None:
    """Refuse a folder that this plan must not write to. It changes nothing."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"out: {nearest} is not a folder that you can write to; choose another.")
    if (folder / PLAN_FILE).exists():
        stored = FrozenPlan.load(folder).plan
        changed = differences(stored.model_dump(mode="json"), plan.model_dump(mode="json"))
        if changed and _has_rows(folder):
            raise InputError(
                f"out: {folder} holds another plan's run ({'; '.join(changed)}); "
                "choose another folder."
            )
    elif taken := [name for name in _OUR_NAMES if (folder / name).exists()]:
        raise InputError(
            f"out: {folder} holds {first_few(taken)} but no {PLAN_FILE}; choose another folder."
        )


@contextmanager
def open_run(folder: Path, frozen: FrozenPlan) -> Iterator[RowStore]:
    """Lock the folder, and freeze the plan into it or take up its earlier run."""
    lock = FileLock(folder / ".lock", timeout=0)
    try:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
            check_folder(folder, frozen.plan)
            _freeze(folder, frozen)
            _drop_cut_off_line(folder / ROWS_FILE)
            file = (folder / ROWS_FILE).open("ab", buffering=0)
        except Timeout:
            raise InputError(
                f"out: another run is writing to {folder}; wait for it, or choose another folder."
            ) from None
        except OSError as error:
            raise InputError(
                f"out: cannot write to {folder} ({error.strerror}); choose another folder."
            ) from None
        with file:
            yield RowStore(folder, file)
    finally:
        lock.release()


def _has_rows(folder: Path) -> bool:
    return (folder / ROWS_FILE).exists() and (folder / ROWS_FILE).stat().st_size > 0


def _freeze(folder: Path, frozen: FrozenPlan) -> None:
    if not _has_rows(folder):  # a start that failed leaves nothing worth keeping
        (folder / ORACLES_FILE).unlink(missing_ok=True)
        write_atomically(folder / PLAN_FILE, frozen.model_dump_json(indent=2))
    elif changed := differences(FrozenPlan.load(folder).provenance, frozen.provenance):
        raise InputError(
            f"out: the rows in {folder} came from another set-up ({'; '.join(changed)}) "
            "and cannot be pooled with new ones; choose another folder."
        )


def _drop_cut_off_line(path: Path) -> None:
    """A run that was killed while writing leaves half a line, whose episode simply runs again."""
    if not path.exists():
        return
    with path.open("r+b") as file:
        whole_bytes = sum(len(line) for line in file if line.endswith(b"\n"))
        file.truncate(whole_bytes)
