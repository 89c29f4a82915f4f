"""Load run folders as a table of rows."""

import contextlib
import itertools
import json
import re
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import polars as pl

from grpo_probe.errors import InputError, suggest
from grpo_probe.factories import is_factory
from grpo_probe.notes import Note, warning
from grpo_probe.probe.checks import Check
from grpo_probe.probe.plan.collection import Collection
from grpo_probe.probe.plan.frozen import FrozenPlan, differences, file_changes
from grpo_probe.probe.plan.stored_starts import check_seeds
from grpo_probe.probe.store.endings import load_endings
from grpo_probe.probe.store.files import (
    PLAN_FILE,
    ROWS_FILE,
    Verification,
    load_how_it_ran,
    load_lost,
    load_plan,
    load_stored_config,
)
from grpo_probe.probe.store.left_out_starts import starts_to_leave_out, warnings_about_lost
from grpo_probe.probe.store.migrations import reads_that_only_hint
from grpo_probe.probe.store.vector_metadata import load_collection
from grpo_probe.probe.store.vectors import load_vectors
from grpo_probe.probe.table import (
    KEY,
    OWN_COLUMNS,
    SUCCESS_NAMES,
    CellInfo,
    Table,
    Vectors,
    VectorState,
    row_schema,
)
from grpo_probe.sim.config import GOAL_SCORE
from grpo_probe.sim.start import Start
from grpo_probe.tabular.json_lines import json_line_frames


def load_rows(
    folder: Path, schema: dict[str, pl.DataType], warnings: list[Note], has_tasks: bool
) -> pl.DataFrame:
    """Some columns of a run's rows, of which there may be none yet. Digests come hashed."""
    # Without a suite, a `task` in the rows is one of the env's own measures.
    stored = {name: each for name, each in schema.items() if has_tasks or name != "task"}
    path = folder / ROWS_FILE
    blocks = json_line_frames(path, stored, warnings) if path.exists() else []
    rows = pl.concat(map(_hash_digests, itertools.chain([pl.DataFrame(schema=stored)], blocks)))
    return (rows if has_tasks else rows.with_columns(task=pl.lit(None, pl.String))).select(*schema)


def _hash_digests(rows: pl.DataFrame) -> pl.DataFrame:
    """Digests are only ever compared with each other, and their hashes take far less memory."""
    digests = pl.col("^((start|start_state|action)_)?digest$")
    return rows.with_columns(pl.when(digests.is_not_null()).then(digests.hash()))


def hashed_digest(digest: str) -> int:
    """A new row's digest, in the form that `load_rows` gives."""
    return int(_hash_digests(pl.DataFrame({"digest": [digest]})).item())


def load_runs(*folders: Path, reward: str | None = None) -> Table:
    """Runs that differ only in their seeds, as one. `reward` names another column to read."""
    plans = [load_plan(folder) for folder in folders]
    frozen = _pooled_plan(folders, plans)
    named = load_how_it_ran(folders[0]).named + (["reward"] if reward else [])
    reward = _stored_name(reward or frozen.plan.reward, frozen, folders[0])
    warnings: list[Note] = []
    parts, collections = [], []
    for folder, own in zip(folders, plans, strict=True):
        rows = _load_with_reward(folder, frozen, reward, warnings)
        collections.append(load_collection(folder, own, rows))
        _check_against_plan(rows, own, collections[-1], folder / ROWS_FILE)
        if len(folders) > 1:  # the seeds that one run's stages added may be another run's own
            rows = rows.filter(pl.col("seed").is_in(own.plan.seeds))
        parts.append(rows)
    rows = _with_success(pl.concat(parts), as_reward=reward == "success" != frozen.plan.reward)
    collection = collections[0] if len(folders) == 1 else _pooled_collection(collections)

    lost = [episode for folder in folders for episode in load_lost(folder)]
    left_out = starts_to_leave_out(lost, rows)
    added_rows, unfinished_stages = _rows_of_stages(rows, frozen, collection, left_out)
    rows = rows.filter(pl.col("seed").is_in(frozen.plan.seeds))
    cells = _cells_of(frozen, rows, left_out)

    if frozen.plan.live_settings:
        warnings.append(warning("live-objects"))
    warnings += warnings_about_lost(lost, left_out, len(frozen.plan.tasks))
    vectors: dict[str, dict[str, Vectors]] = {cell: {} for cell in collection.methods}
    states = {}
    for cell, methods in collection.methods.items():
        for method in methods:
            vectors[cell][method], states[cell, method] = _pooled_vectors(folders, cell, method)
    how_it_ran = load_how_it_ran(folders[0])
    return Table(
        rows=rows.filter(pl.col("cell").is_in([cell.name for cell in cells if cell.is_complete])),
        cells=cells,
        reward=reward,
        frozen=frozen,
        warnings=warnings,
        oracles=_worst_oracles(folders),
        lost=lost,
        left_out=left_out,
        goal=frozen.plan.goal,
        named=frozenset(named),
        measures=cache(partial(_load_measures, folders, bool(frozen.plan.suite))),
        endings=partial(load_endings, folders),
        folders=folders,
        collection=collection,
        reads_that_only_hint=reads_that_only_hint(collection),
        vectors=vectors,
        vector_states=states,
        added_rows=added_rows,
        unfinished_stages=unfinished_stages,
        train_episodes=how_it_ran.train_episodes,
        train_batch=how_it_ran.train_batch,
        best_reward=how_it_ran.best_reward if reward == frozen.plan.reward else None,
        trainer_config=load_stored_config(folders[0]),
    )


def _with_success(rows: pl.DataFrame, as_reward: bool) -> pl.DataFrame:
    if rows["success"].any():  # an env may signal success only when it happens
        unsignalled = pl.when(pl.col("failure").is_null()).then(False)
        rows = rows.with_columns(pl.col("success").fill_null(unsignalled))
    return rows.with_columns(reward=pl.col("success").cast(pl.Float64)) if as_reward else rows


def _cells_of(frozen: FrozenPlan, rows: pl.DataFrame, left_out: frozenset[Start]) -> list[CellInfo]:
    counts = dict(rows.group_by("cell").len().iter_rows())
    starts = len(set(frozen.plan.starts) - left_out)
    # A cell cannot be judged without its noise floor, so the two finish together.
    unfinished = {
        cell.repeats_of or cell.name
        for cell in frozen.cells
        if counts.get(cell.name) != starts * cell.draws
    }
    return [CellInfo.of(c, (c.repeats_of or c.name) not in unfinished) for c in frozen.cells]


def _worst_oracles(folders: Sequence[Path]) -> list[Check]:
    verifications = filter(None, map(Verification.load, folders))
    worst = min(verifications, key=lambda each: each.passed, default=None)
    return worst.oracles if worst else []


def _stored_name(reward: str, frozen: FrozenPlan, folder: Path) -> str:
    """Rows keep the env's flag as `success`, whichever of its names the env used."""
    if reward not in SUCCESS_NAMES:
        return reward
    if reward != "success" and frozen.plan.success not in (None, reward):
        raise InputError(
            f"reward: {folder} took success from {frozen.plan.success}, and did not keep {reward}; "
            f"give --reward success, or run again with --success {reward}."
        )
    return "success"


def _pooled_collection(collections: Sequence[Collection]) -> Collection:
    pooled = Collection(is_recovered=any(each.is_recovered for each in collections))
    for each in collections:
        for cell in each.methods:
            pooled.set_reads(cell, pooled.reads_of(cell) | each.reads_of(cell))
        pooled.errors |= each.errors
        pooled.set_aside |= each.set_aside
    return pooled


def _pooled_vectors(folders: Sequence[Path], cell: str, name: str) -> tuple[Vectors, VectorState]:
    """Vectors that were made in different ways are never read together."""
    stored = [load_vectors(folder, cell, name) for folder in folders]
    state = VectorState(
        is_damaged=any(each.is_damaged for each in stored),
        blind_spot=next((each.blind_spot for each in stored if each.blind_spot), None),
        is_mixed=len({each.header for each in stored} - {None}) > 1,
    )
    vectors = {key: vector for each in stored for key, vector in each.vectors.items()}
    return {} if state.is_mixed else vectors, state


def _rows_of_stages(
    rows: pl.DataFrame, frozen: FrozenPlan, collection: Collection, left_out: frozenset[Start]
) -> tuple[pl.DataFrame | None, list[str]]:
    """The rows that finished stages added, and the cells whose last stage is not finished.

    Short episodes end first, so part of a stage would be a biased sample.
    """
    parts, unfinished = [], []
    for cell in frozen.cells:
        for stage in collection.stages.get(cell.name, []):
            seeds = sorted(set(stage) - set(frozen.plan.seeds))  # the plan may have grown since
            part = rows.filter(pl.col("seed").is_in(seeds), cell=cell.name)
            starts = len(set(frozen.plan.starts_at(seeds)) - left_out)
            if part.height < starts * cell.draws:
                unfinished.append(cell.name)
                break
            parts.append(part)
            usual = rows.filter(pl.col("seed").is_in(seeds), cell=cell.anchor or "")
            if cell.anchor != cell.name and usual.height == starts:
                parts.append(usual)
    if not parts:
        return None, unfinished
    every_part = pl.concat(parts).unique(list(KEY), maintain_order=True)  # cells share anchors
    return every_part, unfinished


def _pooled_plan(folders: Sequence[Path], plans: list[FrozenPlan]) -> FrozenPlan:
    first, seeds = plans[0], set[int]()
    for folder, frozen in zip(folders, plans, strict=True):
        settings = [
            each.plan.model_dump(mode="json", exclude={"seeds", "goal"}) for each in (first, frozen)
        ]
        for what, changed in (
            ("plans", differences(*settings)),
            ("hardware, libraries or weights", differences(first.provenance, frozen.provenance)),
            ("files", file_changes(first.files, frozen.files)),
        ):
            if changed:
                raise InputError(
                    f"{folder} and {folders[0]} have different {what} ({'; '.join(changed)}), "
                    "so they cannot be pooled; read them apart."
                )
        if shared := seeds & set(frozen.plan.seeds):
            raise InputError(
                f"{folder}: seed {min(shared)} is in two of the runs, so its draws would be "
                "duplicates; pool only runs of different seeds."
            )
        seeds.update(frozen.plan.seeds)
    check_seeds(sorted(seeds), first.stored_starts)
    plan = first.plan.model_copy(update={"seeds": tuple(sorted(seeds))})
    return first.model_copy(
        update={"plan": plan, "amendments": [each for run in plans for each in run.amendments]}
    )


def _load_with_reward(
    folder: Path, frozen: FrozenPlan, reward: str, warnings: list[Note]
) -> pl.DataFrame:
    schema, path, has_tasks = row_schema(frozen), folder / ROWS_FILE, bool(frozen.plan.suite)
    if reward in ("success", "reward"):
        return load_rows(folder, schema, warnings, has_tasks)
    column = GOAL_SCORE if is_factory(reward) and reward == frozen.plan.goal else reward
    rows = load_rows(folder, {column: pl.String()} | schema, warnings, has_tasks)
    value = pl.col(column)
    if rows.schema[column] == pl.String:  # a measure of the user's may be true or false
        value = value.str.to_lowercase().replace({"true": "1", "false": "0"})
    rows = rows.with_columns(last_reward=value.cast(pl.Float64, strict=False)).select(*schema)
    if reward == frozen.plan.reward:
        return rows
    if rows.height and not rows["last_reward"].count():
        first = next(json_line_frames(path, None, []))
        names = [c.name for c in first if c.dtype.is_numeric() or c.dtype == pl.Boolean]
        fix = suggest(reward, ["success", *names])
        raise InputError(f"reward: the rows of {path} hold no number {reward!r}; {fix}")
    return rows.with_columns(reward=pl.when(pl.col("failure").is_null()).then("last_reward"))


def _check_against_plan(
    rows: pl.DataFrame, frozen: FrozenPlan, collection: Collection, path: Path
) -> None:
    draws = {cell.name: cell.draws for cell in frozen.cells}
    anchors = {cell.name: cell.anchor for cell in frozen.cells}
    has_seed = pl.col("seed").is_in(frozen.plan.seeds)
    for cell in collection.stages:
        added, with_anchor = list(collection.added_seeds(cell)), [cell, anchors.get(cell) or cell]
        has_seed |= pl.col("cell").is_in(with_anchor) & pl.col("seed").is_in(added)
    planned = has_seed & pl.col("draw").is_between(
        0, pl.col("cell").replace_strict(draws, default=0, return_dtype=pl.Int64) - 1
    )
    if frozen.plan.suite:
        planned &= pl.col("task").is_in(frozen.plan.tasks)
    keys = rows.select(*KEY)
    suspects = keys.filter(keys.hash_rows().is_duplicated())  # hashes take less memory than keys
    faults = {
        f"is not in {PLAN_FILE}": keys.filter(~planned.fill_null(False)),
        "has two rows": suspects.filter(suspects.is_duplicated()),
    }
    for fault, found in faults.items():
        if found.height:
            cell, task, seed, draw = found.row(0)
            raise InputError(
                f"{path}: {cell}, {Start(seed, task)}, draw {draw} {fault}; delete the stray line."
            )


def _load_measures(folders: Sequence[Path], has_tasks: bool) -> pl.DataFrame:
    """The key of every row, its return, and the numbers that the env reported at its end."""
    first = next(json_line_frames(folders[0] / ROWS_FILE, None, []), pl.DataFrame())
    numbers = [c.name for c in first if c.dtype.is_numeric() or c.dtype in (pl.Boolean, pl.Null)]
    schema = KEY | {name: pl.Float64() for name in numbers if name not in OWN_COLUMNS}
    rows = pl.concat(load_rows(folder, schema, [], has_tasks) for folder in folders)
    return rows.unique(list(KEY), maintain_order=True)


def group_rows(folder: Path, cell: str, start: Start) -> list[dict[str, Any]]:
    """The whole rows of one cell at one start, by draw."""
    if not (folder / ROWS_FILE).exists():
        return []
    rows, mark = [], re.compile(rb'"seed":\s*%d\b' % start.seed)
    with (folder / ROWS_FILE).open("rb") as file:
        for line in filter(mark.search, file):
            with contextlib.suppress(ValueError):  # a cut-off line
                rows.append(json.loads(line))
    chosen = [row for row in rows if (row.get("cell"), row.get("seed")) == (cell, start.seed)]
    chosen = [row for row in chosen if start.task in (None, row.get("task"))]
    return sorted(chosen, key=lambda row: row["draw"])
