"""The run folder, as its one writer sees it."""

import errno
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from grpo_probe.errors import InputError, StoppedError, first_few
from grpo_probe.probe.amendments import amended, dropped_cells, forbidden_changes
from grpo_probe.probe.checks import ORACLES_FILE
from grpo_probe.probe.frozen_plan import (
    PLAN_FILE,
    READS_FILE,
    ROWS_FILE,
    FrozenPlan,
    differences,
)
from grpo_probe.probe.losses import LOSSES_FILE
from grpo_probe.probe.plan import Plan
from grpo_probe.probe.run_folder.reading import load_rows
from grpo_probe.text import write_atomically

_OUR_NAMES = (
    ROWS_FILE,
    READS_FILE,
    ORACLES_FILE,
    LOSSES_FILE,
    "report.html",
    "probe.png",
    "figures",
)
_SYNC_EVERY_SECONDS = 10
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class RowStore:
    """Appends rows as episodes end, and knows which have ended before."""

    def __init__(self, folder: Path, file: BinaryIO) -> None:
        self._file, self._sync_at = file, 0.0
        rows = load_rows(folder / ROWS_FILE, []).select("cell", "seed", "draw", "digest", "ticks")
        self.done: set[tuple[str, int, int]] = set(rows.select("cell", "seed", "draw").iter_rows())
        # The quickest episode of each cell, as (cell, seed, draw, digest), to check a resume by.
        self.witnesses = rows.sort("ticks").unique("cell", keep="first").drop("ticks").rows()

    def append(self, row: dict[str, Any]) -> None:
        line = json.dumps(row, allow_nan=False).encode() + b"\n"
        while line:
            line = line[self._file.write(line) :]
        if time.monotonic() > self._sync_at:  # a machine that is pre-empted loses its cache
            os.fsync(self._file.fileno())
            self._sync_at = time.monotonic() + _SYNC_EVERY_SECONDS
        self.done.add((row["cell"], row["seed"], row["draw"]))


def check_folder(folder: Path, plan: Plan) -> None:
    """Refuse a folder that this plan must not write to. It changes nothing."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"out: {nearest} is not a folder that you can write to; choose another.")
    if (folder / PLAN_FILE).exists():
        changed = forbidden_changes(FrozenPlan.load(folder).plan, plan)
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
def locked(folder: Path) -> Iterator[None]:
    """Make a folder and be its one writer. A full disk stops the work in a way that resumes."""
    lock = FileLock(folder / ".lock", timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
        yield
    except Timeout:
        raise InputError(
            f"out: another run is writing to {folder}; wait for it, or choose another folder."
        ) from None
    except OSError as error:
        if error.errno in _NO_ROOM:
            raise StoppedError(
                f"{folder}: {error.strerror}. The rows so far are safe; make room, then run the "
                "same command again."
            ) from None
        if lock.is_locked and not error.filename:
            raise
        raise InputError(
            f"out: cannot write to {error.filename or folder} ({error.strerror}); choose another "
            "folder."
        ) from None
    finally:
        lock.release()


@contextmanager
def open_run(folder: Path, frozen: FrozenPlan) -> Iterator[RowStore]:
    """Lock the folder, and freeze the plan into it or take up its earlier run."""
    with locked(folder):
        check_folder(folder, frozen.plan)
        _freeze(folder, frozen)
        _drop_cut_off_line(folder / ROWS_FILE)
        with (folder / ROWS_FILE).open("ab", buffering=0) as file:
            yield RowStore(folder, file)


def _has_rows(folder: Path) -> bool:
    return (folder / ROWS_FILE).exists() and (folder / ROWS_FILE).stat().st_size > 0


def _freeze(folder: Path, frozen: FrozenPlan) -> None:
    if _has_rows(folder):
        stored, cells = FrozenPlan.load(folder), load_rows(folder / ROWS_FILE, [])["cell"]
        if changed := differences(stored.provenance, frozen.provenance):
            raise InputError(
                f"out: the rows in {folder} came from another set-up ({'; '.join(changed)}) "
                "and cannot be pooled with new ones; choose another folder."
            )
        if dropped := dropped_cells(stored, frozen, set(cells.unique())):
            raise InputError(
                f"out: {folder} has the cells {first_few(dropped)}, and this plan does not. A run "
                "can only gain cells; name them too, or choose another folder."
            )
        if (frozen := amended(stored, frozen, len(cells))) == stored:
            return
    # A start that failed leaves nothing worth keeping, and new cells are yet to be checked.
    (folder / ORACLES_FILE).unlink(missing_ok=True)
    write_atomically(folder / PLAN_FILE, frozen.model_dump_json(indent=2))


def _drop_cut_off_line(path: Path) -> None:
    """A run that was killed while writing leaves half a line, whose episode simply runs again."""
    if not path.exists():
        return
    with path.open("r+b") as file:
        whole_bytes = sum(len(line) for line in file if line.endswith(b"\n"))
        file.truncate(whole_bytes)
