"""Put the episodes of other people's files together into cells and groups."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from grpo_probe.errors import InputError, first_few, suggest
from grpo_probe.notes import Note, merged, warning
from grpo_probe.probe.importers.columns import MAY_BE_CELLS, MEASURES, TASK_COLUMNS, Episodes
from grpo_probe.probe.importers.evaluations import (
    find_evaluations,
    has_one_episode_a_start,
    may_be_repeats,
)
from grpo_probe.probe.importers.settings import ColumnSettings
from grpo_probe.probe.importers.tools import EVALUATORS, read_file
from grpo_probe.probe.plan.cells import REGISTERED_FAMILIES
from grpo_probe.probe.table import KEY, SUCCESS_NAMES, CellInfo, Table, with_start
from grpo_probe.tabular.limits import check_shape, check_sizes
from grpo_probe.text import shorten

MAX_CELLS = 1_000
_LARGE_GROUP = 10


def load_tables(
    paths: Sequence[Path], settings: ColumnSettings, folders: Sequence[Path] = ()
) -> Table:
    """`folders` are those that the user named in place of their files."""
    check_sizes(paths)
    warnings: list[Note] = []
    files: list[Episodes] = []
    rows = 0
    for path in paths:
        file = read_file(path, settings, warnings)
        files.append(file)
        rows += file.rows.height
        check_shape(path, rows, 1)
        rewards = {files[0].reward, file.reward}
        if len(rewards) > 1 and not rewards <= set(SUCCESS_NAMES):
            raise _unlike(files[0], file)
    evaluations = find_evaluations(files, settings, folders, warnings)
    if evaluations is not None and not may_be_repeats(files, evaluations, settings):
        return Table(pl.DataFrame(), [], files[0].reward, evaluations=evaluations)
    return replace(_as_groups(files, settings, warnings), evaluations=evaluations)


def _unlike(first: Episodes, other: Episodes) -> InputError:
    return InputError(
        f"{first.path} holds {first.reward} from {first.tool or 'a table'}, but {other.path} holds "
        f"{other.reward} from {other.tool or 'a table'}; read them apart, or give a --reward that "
        "both have."
    )


def _as_groups(files: list[Episodes], settings: ColumnSettings, warnings: list[Note]) -> Table:
    for file in files:
        if file.no_seed is not None:
            raise file.no_seed
        if file.tool != files[0].tool:
            raise _unlike(files[0], file)
    paths = [file.path for file in files]
    source = first_few(paths, most=3)
    are_draws = _are_draws(files)
    parts = _as_draws(files, warnings) if are_draws else _as_cells(files)
    rows = _with_task(pl.concat(parts, how="diagonal_relaxed"), warnings)
    _refuse_hidden_cells(rows, source)
    rows = _with_draws(rows, source)
    cells = _cells(rows, settings, source, warnings)
    first = files[0]
    if first.tool is None and not are_draws and not settings.seed_column:
        warnings += _check_seeds_vary(rows, paths, str(first.seed_column), first.other_start_column)
    absent = [pl.lit(None, dtype).alias(n) for n, dtype in MEASURES.items() if n not in rows]
    rows = rows.with_columns(absent).select(*KEY, "reward", *MEASURES)
    return Table(
        rows,
        cells,
        files[0].reward,
        warnings=merged(warnings),
        assumptions=_one_policy(files) if are_draws else [],
        are_files_draws=are_draws,
    )


def _are_draws(files: list[Episodes]) -> bool:
    """Whether each file is one attempt at every start."""
    if files[0].tool is not None:
        return files[0].tool in EVALUATORS
    return len(files) > 1 and all(
        "cell" not in file.rows and has_one_episode_a_start(file.rows) for file in files
    )


def _one_policy(files: list[Episodes]) -> list[Note]:
    """Such files do not say which policy made them, so their owner is shown how they differ."""
    evaluations: dict[int, list[Episodes]] = defaultdict(list)
    seen = Counter[object]()
    for file in files:  # one evaluation may have a file for each task
        task = file.rows["tool_task"][0] if "tool_task" in file.rows else None
        seen[task] += 1
        evaluations[seen[task]].append(file)
    if len(evaluations) < 2:
        return []
    shared = os.path.commonpath([file.path.absolute() for file in files]) + os.sep
    scores = []
    for own in evaluations.values():
        parts = [file.rows.select("^(reward|success)$") for file in own]
        means = pl.concat(parts, how="diagonal_relaxed").fill_nan(None).mean().row(0, named=True)
        name = os.path.commonpath([file.path.absolute() for file in own]).removeprefix(shared)
        scores.append({"name": name, "success": None} | means)
    return [warning("files-are-one-policy", evaluations=scores)]


def _as_draws(files: list[Episodes], warnings: list[Note]) -> list[pl.DataFrame]:
    parts = [file.rows for file in files]
    if unseeded := [file for file in files if file.start_settings is not None]:
        parts = [rows.with_columns(seed="position") for rows in parts]
        differ = any(file.start_settings != unseeded[0].start_settings for file in unseeded)
        paths = [file.path for file in unseeded]
        warnings.append(warning("draws-paired-by-number", paths=paths, params_differ=differ))
    scores = [rows.select("^(tool_task|seed|reward)$").sort(pl.all()) for rows in parts]
    if len(files) > 1 and all(each.equals(scores[0]) for each in scores):
        warnings.append(warning("files-are-copies"))
    cell = pl.lit(files[0].tool or "sampled")
    return [
        rows.with_columns(cell=cell, draw="draw" if "draw" in rows else number)
        for number, rows in enumerate(parts)
    ]


def _as_cells(files: list[Episodes]) -> list[pl.DataFrame]:
    """A file without a cell column is a cell, named by as much of its path as tells it apart."""
    paths = [file.path.absolute() for file in files]
    tool = files[0].tool
    if tool is not None:  # a trainer writes a folder of files for each run
        paths = [
            path.parent if len({p.parent for p in paths}) > 1 else Path(tool) for path in paths
        ]
    choices = [p.stem for p in paths], [p.parent.name for p in paths], [str(p) for p in paths]
    names = next(each for each in choices if len(set(each)) == len(set(paths)))
    return [
        file.rows if "cell" in file.rows else file.rows.with_columns(cell=pl.lit(name))
        for file, name in zip(files, names, strict=True)
    ]


def _with_task(rows: pl.DataFrame, warnings: list[Note]) -> pl.DataFrame:
    """Join every column that tells tasks apart into `task`, which is null if there is none."""
    names = [name for name in TASK_COLUMNS if name in rows and rows[name].n_unique() > 1]
    if names:
        warnings.append(warning("groups-within-tasks", columns=names))
    parts = [*names, "tool_task" if "tool_task" in rows else pl.lit(None, pl.String)]
    task = pl.concat_str(parts, separator="/", ignore_nulls=True).replace("", None)
    return with_start(rows.with_columns(task=task))


def _refuse_hidden_cells(rows: pl.DataFrame, source: str) -> None:
    for name in (name for name in MAY_BE_CELLS if name in rows):
        mixed = rows.select("cell", name).drop_nulls().unique().filter(pl.len().over("cell") > 1)
        if mixed.height:
            raise InputError(
                f"{source}: the rows of {shorten(mixed['cell'].min())} differ in {name}, which "
                f"would pass for spread; give --cell-column {name}, or add a cell column that "
                "tells every setting apart."
            )


def _with_draws(rows: pl.DataFrame, source: str) -> pl.DataFrame:
    if "draw" not in rows:
        rows = rows.with_columns(draw=pl.lit(None, pl.Int64))
    numbered = rows.select("cell", "start", "draw").drop_nulls("draw")
    twice = numbered.filter(numbered.is_duplicated())
    if twice.height:
        cell, seed, draw = map(shorten, twice.row(0))
        raise InputError(
            f"{source}: {cell}, seed {seed} has duplicate rows for draw {draw}; delete one, or "
            "name all the columns that tell starts apart with --seed-column."
        )
    return rows


def _cells(
    rows: pl.DataFrame, settings: ColumnSettings, source: str, warnings: list[Note]
) -> list[CellInfo]:
    counts = rows.group_by("cell").agg(
        repeats=pl.len() > pl.col("start").n_unique(), numbered=pl.col("draw").null_count() == 0
    )
    if counts.height > MAX_CELLS:
        raise InputError(
            f"{source}: {counts.height:,} cells pass the limit of {MAX_CELLS:,}; "
            "check --cell-column."
        )
    repeats = dict(counts.sort("cell").select("cell", "repeats").iter_rows())
    if not any(repeats.values()):
        raise InputError(
            f"{source}: no groups, since every start has one episode. A task's episodes are "
            "different starts, so repeats of the same starts are needed: run them again with "
            "other policy noise, and give all the files. To compare evaluations, give two or more "
            "that share a task."
        )
    families = _per_cell(rows, "family", settings.family, list(repeats), source)
    anchors = _per_cell(rows, "anchor", settings.anchor, list(repeats), source)
    for name in settings.anchor:
        # An anchor that is given for all cells is for the others, and not for itself.
        is_for_others = len(repeats) > 1 and f"{name}={name}" not in settings.anchor
        if is_for_others and anchors.get(name) == name:
            del anchors[name]
    cells = []
    for name, has_groups in repeats.items():
        family = families.get(name)
        anchor = anchors.get(name) if has_groups else None
        if family not in (None, *REGISTERED_FAMILIES):
            raise InputError(
                f"{source}: {name} has the family {family!r}; write ar, flow or gaussian."
            )
        if anchor is not None and anchor not in repeats:
            raise InputError(
                f"{source}: {name} has the anchor {anchor!r}, which is no cell; "
                + suggest(anchor, repeats)
            )
        if anchor == name and not counts.filter(cell=name)["numbered"].item():
            raise InputError(f"{source}: {name} is its own anchor, so it needs a draw column.")
        if not has_groups and name not in anchors.values():
            warnings.append(warning("cell-without-groups", name))
        cells.append(CellInfo(name, has_groups, family, anchor))
    return cells


def _per_cell(
    rows: pl.DataFrame, column: str, flags: Sequence[str], cells: list[str], source: str
) -> dict[str, str]:
    """Each cell's one value of a column, overridden by flags of VALUE or CELL=VALUE."""
    found: dict[str, str] = {}
    if column in rows:
        value = pl.col(column).str.to_lowercase() if column == "family" else pl.col(column)
        pairs = rows.select("cell", value).drop_nulls().unique().sort("cell", column)
        for cell, each in pairs.iter_rows():
            if each.lower() in ("-", "na", "n/a", "nan", "none", "null") and each not in cells:
                continue
            if found.setdefault(cell, each) != each:
                raise InputError(
                    f"{source}: {cell} has both {found[cell]!r} and {each!r} as {column}; keep one."
                )
    for flag in sorted(flags, key=lambda flag: "=" in flag):
        named = [cell for cell in cells if flag.startswith(f"{cell}=")]
        if "=" in flag and not named and flag not in cells:
            cell = flag.partition("=")[0]
            raise InputError(f"--{column}: there is no cell {cell!r}; {suggest(cell, cells)}")
        if named:
            cell = max(named, key=len)
            found[cell] = flag.removeprefix(f"{cell}=")
        else:
            found = dict.fromkeys(cells, flag)
    return found


def _check_seeds_vary(
    rows: pl.DataFrame, paths: list[Path], seed: str, other: str | None
) -> list[Note]:
    """One seed, or a few with many rows each, is how evaluation scripts record their own seed."""
    has_draws = "draw" in rows and rows["draw"].null_count() == 0
    if rows.n_unique(["cell", "seed"]) == rows["cell"].n_unique():
        value = rows["seed"][0] if rows["seed"].n_unique() == 1 else None
        problem = warning("seed-never-varies", paths=paths, seed=seed, other=other, value=value)
        if other and not has_draws:
            raise InputError(problem.text)
        return [problem]
    sizes = rows.group_by("cell", "task").agg(seeds=pl.col("seed").n_unique(), rows=pl.len())
    seeds, episodes = sizes.select("seeds", pl.col("rows") / pl.col("seeds")).median().row(0)
    if has_draws or episodes < _LARGE_GROUP or episodes <= seeds:
        return []
    return [
        warning("seed-has-many-episodes", paths=paths, seed=seed, other=other, episodes=episodes)
    ]
