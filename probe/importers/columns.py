"""Read a sheet as episodes, from the columns that the user names, or else from the usual ones."""

import re
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from grpo_probe.errors import InputError, first_few
from grpo_probe.notes import Note, warning
from grpo_probe.probe.importers import hidden_columns
from grpo_probe.probe.importers.settings import ColumnSettings
from grpo_probe.probe.table import SUCCESS_NAMES, measure_types
from grpo_probe.sim.bundled import BUNDLED_TASK
from grpo_probe.sim.diagnostics import BUNDLED_DIAGNOSTICS
from grpo_probe.tabular import values
from grpo_probe.tabular.sheet import Sheet, column_key

MEASURES = measure_types(BUNDLED_DIAGNOSTICS)
_BUNDLED_REWARD = BUNDLED_TASK.plan["reward"]
NAMES = {
    "seed": ("seed", "env_seed", "group", "group_id"),
    "reward": ("reward", _BUNDLED_REWARD, "return", "sum_reward", "total_reward", "score"),
    "cell": ("cell",),
    "draw": ("draw",),
    "success": SUCCESS_NAMES,
}
TASK_COLUMNS = ("suite", "task_group", "task", "task_id", "task_name", "env_name")
MAY_BE_CELLS = ("policy", "model", "checkpoint", "head", "decoder", "sampler", "temperature")
_MAY_MEAN_SUCCESS = ("success_once", "success_at_end", "succeeded", "successful", "solved")
_COUNTERS = ("step", "t", "tick", "frame", "timestep", "global_step", "epoch", "iteration")
DISTANCES = ("initial_cm", "final_cm")  # other probes of the pick-place task record these
SUMMARY_LABEL = re.compile(
    r"(grand )?(totals?|sum(me)?|mean|average|avg|median|overall|std|count|gesamt|success rate)\W*",
    re.IGNORECASE,
)
_MOST_SUMMARY_ROWS = 8


def is_known(settings: ColumnSettings, heading: str) -> bool:
    """Whether a heading names a column that is looked for, which tells a header from a title."""
    given = settings.reward, settings.cell_column, settings.draw_column, settings.success_column
    known = [name for names in NAMES.values() for name in names]
    known += [column_key(name) for name in (*given, *settings.seed_column) if name]
    known += [*TASK_COLUMNS, *hidden_columns.EPISODE_NUMBERS]
    return heading in (*known, "family", "anchor", "step", "prompt", "input", DISTANCES[0])


@dataclass(frozen=True)
class Episodes:
    """One file's rows: seed, reward, and whichever other columns of a `Table` it has."""

    path: Path
    rows: pl.DataFrame
    reward: str
    tool: str | None = None  # the tool that wrote it, if that is known
    # For a file that is one draw and names no seeds: the settings that might tell its starts.
    start_settings: dict[str, object] | None = None
    seed_column: str | None = None  # the one that gave `seed`, unless that is the row's number
    other_start_column: str | None = None  # the one that gave `other_start`
    # Only an evaluation can do without a seed. Any other file is refused with this.
    no_seed: InputError | None = None


def read_episodes(
    sheet: Sheet, settings: ColumnSettings, warnings: list[Note], is_by_hand: bool
) -> Episodes:
    """`is_by_hand` is true unless a known tool wrote the sheet, in a layout that can be trusted."""
    named_seeds = [sheet.named(name, "--seed-column") for name in settings.seed_column]
    is_guess = is_by_hand and not named_seeds
    other_start = hidden_columns.likeliest_start(sheet) if is_guess else None
    seed = named_seeds[0] if named_seeds else _find(sheet, "seed", None, "--seed-column")
    no_seed = None
    if seed is None:
        no_seed = _absent(sheet, "seed", "--seed-column")
        seed, other_start = other_start, None
        is_a_log = seed is None and any(map(sheet.has, _COUNTERS))
        has_score = settings.reward or any(map(sheet.has, NAMES["reward"] + SUCCESS_NAMES))
        if is_a_log or not (has_score or settings.success_column):
            raise no_seed
    if is_by_hand:
        sheet = _without_summary_rows(sheet, seed or sheet.frame.columns[0], warnings)
    seed_columns = named_seeds
    if seed is not None and not named_seeds:
        seed_columns = [seed]
        _refuse_rival_seeds(sheet, seed)

    columns = {"seed": _starts(sheet, seed_columns)}
    if other_start is not None:
        columns["other_start"] = values.identifiers(sheet, other_start)
    success = _find(sheet, "success", settings.success_column, "--success-column")
    success = success or _flag_that_means_success(sheet)
    reward = _reward_column(sheet, settings.reward, success)
    columns["reward"] = values.numbers(sheet, reward, settings.decimal)
    if success:
        columns["success"] = _successes(sheet, success, columns["reward"], warnings)
    if cell := _find(sheet, "cell", settings.cell_column, "--cell-column"):
        columns["cell"] = values.keys(sheet, cell, whole_numbers=False)
    if draw := _find(sheet, "draw", settings.draw_column, "--draw-column"):
        columns["draw"] = values.keys(sheet, draw)
    # Whether these vary can be told only once all the files are together.
    for name in MAY_BE_CELLS + (TASK_COLUMNS if is_by_hand else ()):
        if sheet.has(name) and name not in seed_columns:
            read_as = values.identifiers if name in TASK_COLUMNS else values.labels
            columns[name] = read_as(sheet, name)
    rows = pl.DataFrame(columns | _measures(sheet, settings))
    if "failure" in rows:  # beside a reward, it can only mean that the task was not solved
        rows = rows.with_columns(failure=pl.when(pl.col("reward").is_null()).then("failure"))

    keys = [name for name in ("cell", *MAY_BE_CELLS, *TASK_COLUMNS, "seed") if name in rows]
    if settings.step_column is not None:
        step = sheet.named(settings.step_column, "--step-column")
        rows = _summed_steps(sheet, rows, keys, step)
    elif is_by_hand:
        used = {*seed_columns, reward, success, cell, draw, *rows.columns, *MEASURES, *DISTANCES}
        unused = [name for name in sheet.frame.columns if name not in used]
        guessed_seed = seed if is_guess and no_seed is None else None
        warnings += hidden_columns.check_hidden_columns(
            sheet, unused, rows.select(keys), rows["reward"], guessed_seed
        )
    return Episodes(
        sheet.path, rows, reward, seed_column=seed, other_start_column=other_start, no_seed=no_seed
    )


def _find(sheet: Sheet, role: str, given: str | None, flag: str) -> str | None:
    """The column that the user gave with `flag`, or else the one with a usual name for its role."""
    if given is not None:
        return sheet.named(given, flag)
    found = [name for name in NAMES[role] if sheet.has(name)]
    if len(found) > 1 and found[0] not in (role, _BUNDLED_REWARD):
        raise InputError(f"{sheet.path}: the {role} may be {first_few(found)}; give {flag}.")
    return found[0] if found else None


def _flag_that_means_success(sheet: Sheet) -> str | None:
    for name in filter(sheet.has, _MAY_MEAN_SUCCESS):
        if values.labels(sheet, name).str.contains(r"(?i)^([01]([.,]0*)?|true|false)$").all():
            return name
    return None


def _absent(sheet: Sheet, role: str, flag: str) -> InputError:
    return InputError(
        f"{sheet.path} has no {role} among its columns "
        f"({first_few(sheet.frame.columns, most=12)}); name one with {flag}."
    )


def _reward_column(sheet: Sheet, given: str | None, success: str | None) -> str:
    """Success is the reward if there is no other, or if it is asked for under either name."""
    asked = column_key(given or "")
    if success and asked in SUCCESS_NAMES and not sheet.has(asked):
        return success
    reward = _find(sheet, "reward", given, "--reward") or success
    if reward is None:
        raise _absent(sheet, "reward", "--reward")
    return reward


def _measures(sheet: Sheet, settings: ColumnSettings) -> dict[str, pl.Series]:
    """The sheet's other columns that the analysis can use."""
    columns = {}
    for name in filter(sheet.has, (*MEASURES, "family", "anchor")):
        dtype = MEASURES.get(name, pl.String)
        if dtype == pl.String:
            columns[name] = values.labels(sheet, name)
        elif dtype != pl.Boolean:
            numbers = values.numbers(sheet, name, settings.decimal)
            columns[name] = numbers.set(~numbers.is_finite(), None)
    return columns


def _refuse_rival_seeds(sheet: Sheet, seed: str) -> None:
    for other in (name for name in NAMES["seed"] if name != seed and sheet.has(name)):
        pairs = sheet.frame.select(seed, other)
        if any(column.n_unique() != pairs.n_unique() for column in pairs):
            raise InputError(
                f"{sheet.path}: {seed} and {other} group the rows differently; give "
                "--seed-column for the one that fixes the start."
            )


def _starts(sheet: Sheet, names: list[str]) -> pl.Series:
    if not names:
        return pl.int_range(sheet.frame.height, eager=True)
    parts = pl.DataFrame([values.keys(sheet, name) for name in dict.fromkeys(names)])
    joined = pl.concat_str(pl.all(), separator="/") if parts.width > 1 else pl.first()
    return parts.select(joined).to_series()


def _successes(sheet: Sheet, name: str, rewards: pl.Series, warnings: list[Note]) -> pl.Series:
    flags = values.flags(sheet, name)
    blank = flags.is_null() & rewards.fill_nan(None).is_not_null()
    if not blank.any() or not flags.count():
        return flags
    only_marks = flags.all()  # people often mark the successes alone
    code = "blanks-are-failures" if only_marks else "blanks-left-out"
    warnings.append(warning(code, path=sheet.path, column=name, count=blank.sum()))
    return flags.set(blank, False) if only_marks else flags


def _without_summary_rows(sheet: Sheet, seed_column: str, warnings: list[Note]) -> Sheet:
    """Drop last rows such as `Total`, which a spreadsheet's user adds under the episodes."""
    seeds, labels = (values.labels(sheet, name) for name in (seed_column, sheet.frame.columns[0]))
    is_number = seeds.str.contains(r"^[+-]?[\d.,eE+]+$")
    has_number_seeds = len(seeds) > _MOST_SUMMARY_ROWS and is_number.head(-_MOST_SUMMARY_ROWS).all()
    last = len(seeds)
    while last > max(1, len(seeds) - _MOST_SUMMARY_ROWS):
        is_words = has_number_seeds and is_number[last - 1] is False
        column = seeds if is_words else labels
        label = column[last - 1] or ""
        # A label that other rows have too names a group or a cell.
        if not (is_words or SUMMARY_LABEL.fullmatch(label)) or (column == label).sum() > 1:
            break
        last -= 1
        line = None if sheet.lines is None else sheet.lines[last]
        warnings.append(
            warning("row-is-a-summary", path=sheet.path, line=line, row=last + 1, label=label)
        )
    return sheet.filter(pl.int_range(len(seeds), eager=True) < last)


def _summed_steps(sheet: Sheet, rows: pl.DataFrame, keys: list[str], step: str) -> pl.DataFrame:
    """Add up each episode's rewards. It succeeds if any step does, and keeps its last measures."""
    rows = rows.with_columns(step=values.numbers(sheet, step))
    if "draw" not in rows:
        begins = (pl.col("step").diff() <= 0).fill_null(True)
        rows = rows.with_columns(draw=begins.cum_sum().over(keys))
        if rows.group_by(*keys, "draw").agg(pl.col("step").first())["step"].n_unique() > 1:
            raise InputError(
                f"{sheet.path}: the steps of different episodes are mixed; name the column that "
                "tells episodes apart with --draw-column."
            )
    totals: list[pl.Expr] = [pl.when(pl.col("reward").null_count() == 0).then(pl.sum("reward"))]
    if "success" in rows:
        totals.append(pl.col("success").max())
    others = pl.exclude("reward", "success", "step").last()
    return rows.sort("step").group_by(*keys, "draw").agg(*totals, others).sort(*keys, "draw")
