"""Start or resume a run folder, as its only writer."""

import itertools
import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import BaseModel

from grpo_probe.arrays import Array
from grpo_probe.errors import InputError, first_few
from grpo_probe.locking import locked
from grpo_probe.policies import live
from grpo_probe.probe.frozen_plan import (
    FrozenPlan,
    differences,
    file_changes,
    forbidden_changes,
    plan_hash,
)
from grpo_probe.probe.methods import Method
from grpo_probe.probe.plan import Plan
from grpo_probe.probe.run_folder import files, vectors
from grpo_probe.probe.run_folder.files import (
    LostEpisodes,
    TimeSpent,
    Verification,
    load_collection,
    load_lost,
    load_plan,
)
from grpo_probe.probe.run_folder.reading import hashed_digest, load_rows
from grpo_probe.probe.stored_starts import check_seeds
from grpo_probe.probe.table import KEY, LostEpisode, VectorKey, vector_key
from grpo_probe.sim.start import Start
from grpo_probe.text import write_atomically

_SYNC_EVERY_SECONDS = 10
_CHECKED = {"digest": pl.String(), "reward": pl.Float64(), "success": pl.Boolean()}
RowKey = tuple[str, Start, int]  # a cell's name, a start and a draw


class RunWriter:
    """Appends rows as episodes end, and knows which episodes have a row already."""

    def __init__(self, folder: Path, frozen: FrozenPlan) -> None:
        self.folder, self._sync_at = folder, 0.0
        _drop_cut_off_line(folder / files.ROWS_FILE)
        columns = KEY | _CHECKED | {"ticks": pl.Float64()}
        rows = load_rows(folder, columns, [], has_tasks=bool(frozen.plan.suite))
        self.frozen = self._freeze(frozen, rows["cell"])
        # For each episode that has a row, what must come out the same if it is run again.
        self.done: dict[RowKey, tuple[Any, ...] | None] = {
            _key(*row[: len(KEY)]): row[len(KEY) :]
            for row in rows.select(*KEY, *_CHECKED).iter_rows()
        }
        quickest = rows.sort("ticks").unique("cell", keep="first").select(*KEY)
        self.quickest = [_key(*key) for key in quickest.iter_rows()]  # one episode of each cell
        self.collection = load_collection(folder)
        self._seconds_before = files.load_seconds_spent(folder) if self.done else 0.0
        self._opened, self._has_new_rows = time.monotonic(), False
        self.lost: list[LostEpisode] = []
        self._file = (folder / files.ROWS_FILE).open("ab", buffering=0)

    def close(self) -> None:
        self._file.close()

    def gives_stored_row(self, key: RowKey, row: dict[str, Any]) -> bool:
        return self.done[key] == (hashed_digest(row["digest"]), row["reward"], row["success"])

    def _freeze(self, frozen: FrozenPlan, cells_of_rows: pl.Series) -> FrozenPlan:
        """Store the plan, or check it against the stored one and record what it adds."""
        stored = load_plan(self.folder) if len(cells_of_rows) else None
        if stored is not None:
            stored = stored.renamed(stored.plan.moves_to(frozen.plan))
            changed = differences(stored.provenance, frozen.provenance)
            if changed := changed or file_changes(stored.files, frozen.files):
                raise InputError(
                    f"out: the rows in {self.folder} came from another set-up "
                    f"({'; '.join(changed)}) and cannot be pooled with new ones; choose another "
                    "folder."
                )
            if dropped := stored.dropped_by(frozen, set(cells_of_rows.unique())):
                raise InputError(
                    f"out: {self.folder} has the cells {first_few(dropped)}, and this plan does "
                    "not. A run can only gain cells; name them too, or choose another folder."
                )
            # A stage's seeds stay in the run, so new ones must not repeat their stored starts.
            stages = itertools.chain(*load_collection(self.folder).stages.values())
            check_seeds(sorted({*frozen.plan.seeds}.union(*stages)), frozen.stored_starts)
            frozen = stored.amended_to(frozen, len(cells_of_rows))
        else:  # an earlier plan that never got a row may have left these
            (self.folder / files.COLLECTION_FILE).unlink(missing_ok=True)
            shutil.rmtree(self.folder / files.VECTORS_FOLDER, ignore_errors=True)
        if stored is None or (frozen.plan, frozen.cells) != (stored.plan, stored.cells):
            (self.folder / files.ORACLES_FILE).unlink(missing_ok=True)  # they checked another plan
        self._save(files.PLAN_FILE, frozen)
        return frozen

    def append(self, key: RowKey, row: dict[str, Any]) -> None:
        line = json.dumps(row, allow_nan=False).encode() + b"\n"
        while line:
            line = line[self._file.write(line) :]
        self._has_new_rows = True
        if time.monotonic() > self._sync_at:  # a machine that is pre-empted loses its disk cache
            os.fsync(self._file.fileno())
            self._save_time()
            self._sync_at = time.monotonic() + _SYNC_EVERY_SECONDS
        self.done[key] = None  # only the rows of earlier invocations are ever recomputed

    def append_vector(self, key: RowKey, method: Method, vector: Array) -> None:
        """Call this before `append`, so that no kill can leave a row without its vectors."""
        cell, start, draw = key
        vectors.append_vector(self.folder, cell, method, vector_key(start, draw), vector)

    def keys_with_vectors(self, cell: str, method: Method) -> set[VectorKey]:
        return set(vectors.load_vectors(self.folder, cell, method))

    def update_collection(self, **changes: Any) -> None:
        self.collection = self.collection.model_copy(update=changes)
        self._save(files.COLLECTION_FILE, self.collection)

    @contextmanager
    def retrying_lost(self) -> Iterator[list[LostEpisode]]:
        """Start a new list of lost episodes, and yield the old one."""
        before, journal = load_lost(self.folder), self.folder / files.LOST_JOURNAL
        journal.write_bytes(b"")
        (self.folder / files.LOST_FILE).unlink(missing_ok=True)
        try:
            yield before
        finally:
            with suppress(OSError):  # on a full disk, the journal still holds them
                if self.lost:
                    self._save(files.LOST_FILE, LostEpisodes(episodes=self.lost))
                journal.unlink()

    def append_lost(self, episode: LostEpisode) -> None:
        self.lost.append(episode)
        with (self.folder / files.LOST_JOURNAL).open("ab") as journal:
            journal.write(f"{episode.model_dump_json()}\n".encode())

    def save_verification(self, verification: Verification) -> None:
        self._save(files.ORACLES_FILE, verification)

    def save_reads(self, reads: BaseModel) -> None:
        self._save(files.READS_FILE, reads)
        self._save_time()

    def _save_time(self) -> None:
        if self._has_new_rows and self._seconds_before is not None:
            seconds = self._seconds_before + time.monotonic() - self._opened
            self._save(files.TIME_FILE, TimeSpent(seconds=round(seconds, 1)))

    def _save(self, name: str, content: BaseModel) -> None:
        write_atomically(self.folder / name, content.model_dump_json(indent=2))


def _key(cell: str, task: str | None, seed: int, draw: int) -> RowKey:
    return cell, Start(seed, task), draw


def _drop_cut_off_line(path: Path) -> None:
    """A run that was killed while writing leaves half a line, whose episode simply runs again."""
    if path.exists():
        with path.open("r+b") as file:
            file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))


def default_folder(plan: Plan) -> Path:
    """It is named from the plan. If the project has moved, the folder of its old name is found."""
    named = Path("runs", plan_hash(plan))
    for path in (
        ()
        if named.exists()
        else sorted(named.parent.glob(f"{'?' * len(named.name)}/{files.PLAN_FILE}"))
    ):
        with suppress(InputError):
            if load_plan(path.parent).plan == plan:
                return path.parent
    return named


def check_folder(folder: Path, plan: Plan) -> None:
    """Refuse a folder that this plan must not write to. It changes nothing."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"out: {nearest} is not a folder that you can write to; choose another.")
    if (folder / files.PLAN_FILE).exists():
        stored, rows = load_plan(folder).plan, folder / files.ROWS_FILE
        if (changed := forbidden_changes(stored, plan)) and rows.exists() and rows.stat().st_size:
            if any(map(live.is_live, stored.policy)):
                raise InputError(
                    f"out: {folder} holds a run already; choose another. {live.LIMITS}"
                )
            raise InputError(
                f"out: {folder} holds another plan's run ({'; '.join(changed)}); "
                "choose another folder."
            )
    elif taken := [name for name in files.RESULT_FILES if (folder / name).exists()]:
        raise InputError(
            f"out: {folder} holds {first_few(taken)} but no {files.PLAN_FILE}; choose another "
            "folder."
        )


@contextmanager
def open_run(folder: Path, frozen: FrozenPlan) -> Iterator[RunWriter]:
    """Lock the folder, and freeze the plan into it or take up its earlier run."""
    with locked(folder):
        check_folder(folder, frozen.plan)
        with closing(RunWriter(folder, frozen)) as writer:
            yield writer
