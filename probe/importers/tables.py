"""Put the episodes of other people's files together into cells and groups."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from grpo_probe.errors import InputError, first_few, suggest
from grpo_probe.notes import warning
from grpo_probe.probe.importers.columns import MAY_BE_CELLS, MEASURES, TASK_COLUMNS, Episodes
from grpo_probe.probe.importers.evaluations import (
    find_evaluations,
    has_one_episode_a_start,
    may_be_repeats,
)
from grpo_probe.probe.importers.settings import ColumnSettings
from grpo_probe.probe.importers.starts import check_seeds_vary
from grpo_probe.probe.importers.tools import EVALUATORS, read_file
from grpo_probe.probe.plan.cells import REGISTERED_FAMILIES
from grpo_probe.probe.table import KEY, SUCCESS_NAMES, CellInfo, Table, with_start
from grpo_probe.tabular.files import check_row_counts
from grpo_probe.tabular.limits import check_shape, check_sizes
from grpo_probe.text import shorten

MAX_CELLS = 1_000


def load_tables(
    paths: Sequence[Path], settings: ColumnSettings, folders: Sequence[Path] = ()
) -> Table:
    """`folders` are those that the user named in place of their files."""
    check_sizes(paths)
    # Each file's steps are added up before the next is read.
    for together in [[path] for path in paths] if settings.step_column else [paths]:
        check_row_counts(together)
    warnings: list[str] = []
    files: list[Episodes] = []
    count = 0
    for path in paths:
        files.append(read_file(path, settings, warnings))
        check_shape(path, count := count + files[-1].rows.height, 1)
        if (
            len(
                {
                    "success" if f.reward in SUCCESS_NAMES else f.reward
                    for f in (files[0], files[-1])
                }
            )
            > 1
        ):
            raise _unlike(files[0], files[-1])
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


def _as_groups(files: list[Episodes], settings: ColumnSettings, warnings: list[str]) -> Table:
    for file in files:
        if file.no_seed is not None:
            raise file.no_seed
        if file.tool != files[0].tool:
            raise _unlike(files[0], file)
    source = first_few([file.path for file in files], most=3)
    are_draws = _are_draws(files)
    parts = _as_draws(files, warnings) if are_draws else _as_cells(files)
    premise = _one_policy(files) if are_draws else None
    rows = _with_task(pl.concat(parts, how="diagonal_relaxed"), warnings)
    _refuse_hidden_cells(rows, source)
    rows = _with_draws(rows, source)
    cells = _cells(rows, settings, source, warnings)
    if (first := files[0]).tool is None and not are_draws and not settings.seed_column:
        check_seeds_vary(rows, source, str(first.seed_column), first.other_start_column, warnings)
    absent = [pl.lit(None, dtype).alias(n) for n, dtype in MEASURES.items() if n not in rows]
    rows = rows.with_columns(absent).select(*KEY, "reward", *MEASURES)
    return Table(
        rows,
        cells,
        files[0].reward,
        warnings=[warning("unworded", sentence=each) for each in dict.fromkeys(warnings)],
        assumptions=[warning("unworded", sentence=premise)] if premise else [],
        are_files_draws=are_draws,
    )


def _are_draws(files: list[Episodes]) -> bool:
    """Whether each file is one attempt at every start."""
    if files[0].tool is not None:
        return files[0].tool in EVALUATORS
    return len(files) > 1 and all(
        "cell" not in file.rows and has_one_episode_a_start(file.rows) for file in files
    )


def _one_policy(files: list[Episodes]) -> str | None:
    """Such files do not say which policy made them, so their owner is shown how they differ."""
    evaluations: dict[int, list[Episodes]] = defaultdict(list)
    seen = Counter[object]()
    for file in files:  # one evaluation may have a file for each task
        task = file.rows["tool_task"][0] if "tool_task" in file.rows else None
        seen[task] += 1
        evaluations[seen[task]].append(file)
    if len(evaluations) < 2:
        return None
    scores = []
    for each in evaluations.values():
        rows = pl.concat(
            [f.rows.select("^(reward|success)$") for f in each], how="diagonal_relaxed"
        )
        (means,) = rows.fill_nan(None).mean().iter_rows(named=True)
        score = f"mean reward {means['reward'] or 0:.3g}"
        score = score if means.get("success") is None else f"{means['success']:.0%} success"
        scores.append(f"{os.path.commonpath([file.path.absolute() for file in each])} ({score})")
    shared = os.path.commonpath([file.path.absolute() for file in files]) + os.sep
    return (
        "These files are read as repeated draws, so they must all come from one policy and "
        "sampler; a difference between checkpoints would pass for spread. The evaluations are "
        f"{first_few((each.removeprefix(shared) for each in scores), most=12)}."
    )


def _as_draws(files: list[Episodes], warnings: list[str]) -> list[pl.DataFrame]:
    parts = [file.rows for file in files]
    if unseeded := [file for file in files if file.start_settings is not None]:
        parts = [rows.with_columns(seed="position") for rows in parts]
        differ = any(file.start_settings != unseeded[0].start_settings for file in unseeded)
        warnings.append(
            f"{first_few([file.path for file in unseeded], most=3)} cannot prove that the starts "
            f"match, having no seed for each episode{', and their params differ' * differ}. "
            "Episodes were paired by task and number; if their starts differ, that "
            "difference counts as spread."
        )
    scores = [rows.select("^(tool_task|seed|reward)$").sort(pl.all()) for rows in parts]
    if len(files) > 1 and all(each.equals(scores[0]) for each in scores):
        warnings.append(
            "Every file holds the same rewards. If one seed fixed the policy's noise as well as "
            "the starts, they are copies of one draw, and cannot show spread."
        )
    cell = pl.lit(files[0].tool or "sampled")
    return [
        rows.with_columns(cell=cell, draw="draw" if "draw" in rows else number)
        for number, rows in enumerate(parts)
    ]


def _as_cells(files: list[Episodes]) -> list[pl.DataFrame]:
    """A file without a cell column is a cell, named by as much of its path as tells it apart."""
    paths = [file.path.absolute() for file in files]
    if (tool := files[0].tool) is not None:  # a trainer writes a folder of files for each run
        paths = [
            path.parent if len({p.parent for p in paths}) > 1 else Path(tool) for path in paths
        ]
    choices = [p.stem for p in paths], [p.parent.name for p in paths], [str(p) for p in paths]
    names = next(each for each in choices if len(set(each)) == len(set(paths)))
    return [
        file.rows if "cell" in file.rows else file.rows.with_columns(cell=pl.lit(name))
        for file, name in zip(files, names, strict=True)
    ]


def _with_task(rows: pl.DataFrame, warnings: list[str]) -> pl.DataFrame:
    """Join every column that tells tasks apart into `task`, which is null if there is none."""
    names = [name for name in TASK_COLUMNS if name in rows and rows[name].n_unique() > 1]
    if names:
        warnings.append(f"A group is one seed of one {' and '.join(names)}.")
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
    if (twice := numbered.filter(numbered.is_duplicated())).height:
        cell, seed, draw = map(shorten, twice.row(0))
        raise InputError(
            f"{source}: {cell}, seed {seed} has duplicate rows for draw {draw}; delete one, or "
            "name all the columns that tell starts apart with --seed-column."
        )
    return rows


def _cells(
    rows: pl.DataFrame, settings: ColumnSettings, source: str, warnings: list[str]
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
    shared = [flag for flag in settings.anchor if flag in repeats]
    for name in shared if len(repeats) > 1 else ():  # such an anchor is for the other cells
        if anchors.get(name) == name and f"{name}={name}" not in settings.anchor:
            del anchors[name]
    cells = []
    for name, has_groups in repeats.items():
        family, anchor = families.get(name), anchors.get(name) if has_groups else None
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
            warnings.append(f"{name} has one episode a start; --anchor makes it an anchor.")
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
        cell = max(named, key=len, default="")
        found |= {cell: flag[len(cell) + 1 :]} if named else dict.fromkeys(cells, flag)
    return found
