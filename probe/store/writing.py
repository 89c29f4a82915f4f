"""Start or resume a run folder, as its only writer."""

import itertools
import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

import polars as pl
from pydantic import BaseModel

from grpo_probe.errors import InputError, first_few
from grpo_probe.factories import is_factory
from grpo_probe.probe.plan.collection import Collection
from grpo_probe.probe.plan.execution import Execution
from grpo_probe.probe.plan.frozen import FrozenPlan
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.plan.stored_starts import check_seeds
from grpo_probe.probe.store import files
from grpo_probe.probe.store.endings import ending_line
from grpo_probe.probe.store.files import (
    LostEpisodes,
    TimeSpent,
    Verification,
    load_lost,
    load_plan,
)
from grpo_probe.probe.store.folders import FolderKind, Identity, open_folder
from grpo_probe.probe.store.reading import hashed_digest, load_rows
from grpo_probe.probe.store.vector_metadata import load_collection, save_collection
from grpo_probe.probe.store.vectors import delete_vectors, stored_headers
from grpo_probe.probe.table import KEY, LostEpisode
from grpo_probe.sim.start import Start
from grpo_probe.text import write_atomically, write_together

_SYNC_EVERY_SECONDS = 10
_CHECKED = {"digest": pl.String(), "reward": pl.Float64(), "success": pl.Boolean()}
_OF_ONE_PLAN = (
    files.ENDINGS_FILE,
    files.ORACLES_FILE,
    files.COLLECTION_FILE,
    files.COORDINATES_FILE,
    files.TRAINER_CONFIG_FILE,
)
BesidePlan: TypeAlias = Mapping[str, BaseModel | None]  # small files by name; None writes nothing
RowKey = tuple[str, Start, int]  # a cell's name, a start and a draw


class RunWriter:
    """Appends rows as episodes end, and knows which episodes have a row already."""

    def __init__(self, folder: Path, frozen: FrozenPlan, beside_plan: BesidePlan) -> None:
        self.folder = folder
        _drop_cut_off_line(folder / files.ROWS_FILE)
        _drop_cut_off_line(folder / files.ENDINGS_FILE)
        columns = KEY | _CHECKED | {"ticks": pl.Float64()}
        rows = load_rows(folder, columns, [], has_tasks=bool(frozen.plan.suite))
        if rows.height:
            stored = load_plan(folder)
            self.collection = load_collection(folder, stored, rows)
            self.frozen = self._amended(stored, frozen, rows["cell"])
            self._time = files.load_time_spent(folder)
        else:
            _clear_earlier_attempt(folder)
            self.collection = Collection()
            self.frozen = frozen
            self._time = TimeSpent(seconds=0)
        # Together, so that no kill leaves a plan that has forgotten how it was asked to run.
        contents = {files.PLAN_FILE: self.frozen, **beside_plan}
        write_together({folder / n: c.model_dump_json(indent=2) for n, c in contents.items() if c})

        # For each episode that has a row, what must come out the same if it is run again.
        self.done: dict[RowKey, tuple[Any, ...]] = {
            _key(*row[: len(KEY)]): row[len(KEY) :]
            for row in rows.select(*KEY, *_CHECKED).iter_rows()
        }
        quickest = rows.sort("ticks").unique("cell", keep="first").select(*KEY)
        self.quickest = [_key(*key) for key in quickest.iter_rows()]  # one episode of each cell
        self.lost: list[LostEpisode] = []
        self._opened_at = time.monotonic()
        self._sync_at = 0.0
        self._has_new_rows = False
        self._file = (folder / files.ROWS_FILE).open("ab", buffering=0)
        self._endings = (folder / files.ENDINGS_FILE).open("ab")

    def close(self) -> None:
        self._file.close()
        self._endings.close()

    def gives_stored_row(self, key: RowKey, row: dict[str, Any]) -> bool:
        digest, *outcome = self.done[key]
        # Hashing a digest is slow, so that of a new row is kept as it is.
        is_same = digest in (row["digest"], hashed_digest(row["digest"]))
        return is_same and outcome == [row["reward"], row["success"]]

    def _amended(
        self, stored: FrozenPlan, frozen: FrozenPlan, cells_of_rows: pl.Series
    ) -> FrozenPlan:
        """The present plan with a record of what it adds, if it drops nothing that is stored."""
        stored = stored.renamed(stored.plan.moves_to(frozen.plan))
        if dropped := stored.dropped_by(frozen, set(cells_of_rows.unique())):
            raise InputError(
                f"out: {self.folder} has the cells {first_few(dropped)}, and this plan does "
                "not. A run can only gain cells; name them too, or choose another folder."
            )
        # A stage's seeds stay in the run, so new ones must not repeat their stored starts.
        stages = itertools.chain(*self.collection.stages.values())
        check_seeds(sorted({*frozen.plan.seeds}.union(*stages)), frozen.stored_starts)
        frozen = stored.amended_to(frozen, len(cells_of_rows))
        if (frozen.plan, frozen.cells) != (stored.plan, stored.cells):
            (self.folder / files.ORACLES_FILE).unlink(missing_ok=True)  # they checked another plan
        return frozen

    def next_stage(self, cell: str, execution: Execution) -> tuple[int, ...]:
        """The seeds that --until-sure would add to a cell next, if any."""
        if not execution.until_sure:
            return ()
        counts = set(self.frozen.stored_starts.values())
        return self.collection.next_stage(cell, self.frozen.plan.seeds, execution.max_seeds, counts)

    def append(self, key: RowKey, row: dict[str, Any], ending: Mapping[str, Any]) -> None:
        """Store an episode's ending and then its row, so that no kill leaves a row without one."""
        cell, (seed, task), draw = key
        self._endings.write(
            ending_line(dict(zip(KEY, (cell, task, seed, draw), strict=True)), ending)
        )
        self._endings.flush()
        line = json.dumps(row, allow_nan=False).encode() + b"\n"
        while line:
            line = line[self._file.write(line) :]
        self._has_new_rows = True
        if time.monotonic() > self._sync_at:  # a machine that is pre-empted loses its disk cache
            os.fsync(self._file.fileno())
            self._save_time()
            self._sync_at = time.monotonic() + _SYNC_EVERY_SECONDS
        self.done[key] = row["digest"], row["reward"], row["success"]

    def save_collection(self) -> None:
        save_collection(self.folder, self.collection)
        if not self.frozen.collects_vectors:
            self.frozen = self.frozen.model_copy(update={"collects_vectors": True})
            self._save(files.PLAN_FILE, self.frozen)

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
                    self._save(
                        files.LOST_FILE, LostEpisodes(episodes=files.in_order_of_keys(self.lost))
                    )
                journal.unlink()

    def append_lost(self, episode: LostEpisode) -> None:
        self.lost.append(episode)
        with (self.folder / files.LOST_JOURNAL).open("ab") as journal:
            journal.write(f"{episode.model_dump_json()}\n".encode())

    def record_pace(self, episodes: int, seconds: float) -> None:
        if self._time is not None:
            self._time.rollouts += episodes
            self._time.rollout_seconds += seconds
            self._save_time()

    def save_verification(self, verification: Verification) -> None:
        self._save(files.ORACLES_FILE, verification)

    def save_reads(self, reads: BaseModel) -> None:
        self._save(files.READS_FILE, reads)
        self._save_time()

    def _save_time(self) -> None:
        if self._has_new_rows and self._time is not None:
            seconds = round(self._time.seconds + time.monotonic() - self._opened_at, 1)
            self._save(files.TIME_FILE, self._time.model_copy(update={"seconds": seconds}))

    def _save(self, name: str, content: BaseModel) -> None:
        write_atomically(self.folder / name, content.model_dump_json(indent=2))


def _key(cell: str, task: str | None, seed: int, draw: int) -> RowKey:
    return cell, Start(seed, task), draw


def _drop_cut_off_line(path: Path) -> None:
    """A run that was killed while writing leaves half a line, whose episode simply runs again."""
    if path.exists():
        with path.open("r+b") as file:
            file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))


def _clear_earlier_attempt(folder: Path) -> None:
    """Delete what a command that never got a row has left, since it may be of another plan."""
    for name in _OF_ONE_PLAN:
        (folder / name).unlink(missing_ok=True)
    for header in stored_headers(folder):
        delete_vectors(folder, header.cell, header.method)


class _RunFolder(FolderKind):
    noun, identity_file = "plan's run", files.PLAN_FILE

    def identity(self, folder: Path) -> Identity:
        return _identity_of(load_plan(folder))

    def has_results(self, folder: Path) -> bool:
        rows = folder / files.ROWS_FILE
        if not rows.exists():
            return False
        with rows.open("rb") as file:
            return file.readline().endswith(b"\n")

    def files_in_the_way(self, folder: Path) -> list[str]:
        return [name for name in files.RESULT_FILES if os.path.lexists(folder / name)]

    def keys_that_may_change(self, stored: Plan, present: Plan) -> set[str]:
        """A run may gain seeds and cells, since no row depends on which others exist."""
        loses_seeds = not set(stored.seeds) <= set(present.seeds)
        keys = Plan.keys_that("may change") - ({"seeds"} if loses_seeds else set())
        # Only a goal that is a function leaves a mark on the rows.
        return keys if is_factory(present.goal or "") else keys | {"goal"}


RUN_FOLDER = _RunFolder()


def _identity_of(frozen: FrozenPlan) -> Identity:
    return Identity(frozen.plan, provenance=frozen.provenance, files=frozen.files)


@contextmanager
def open_run(
    folder: Path, frozen: FrozenPlan, beside_plan: BesidePlan | None = None
) -> Iterator[RunWriter]:
    """Lock the folder, and freeze the plan into it or take up its earlier run."""
    with (
        open_folder(RUN_FOLDER, folder, _identity_of(frozen)),
        closing(RunWriter(folder, frozen, beside_plan or {})) as writer,
    ):
        yield writer
