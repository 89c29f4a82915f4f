"""Rows that are not one episode each, and columns whose effect would pass for spread."""

import math
import re
from dataclasses import replace

import numpy as np
import polars as pl

from grpo_probe.errors import InputError, first_few
from grpo_probe.notes import Note, warning
from grpo_probe.tabular import values
from grpo_probe.tabular.sheet import Sheet
from grpo_probe.text import shorten

_SUMMARY = re.compile(
    r"(grand )?(totals?|sum(me)?|mean|average|avg|median|overall|std|count|gesamt|success rate)\W*",
    re.IGNORECASE,
)
_MOST_SUMMARY_ROWS = 8
_STEP_NAME = re.compile(r"t|.*(step|tick|frame|time).*")
_MOST_DRAWS_IN_A_BATCH = 32
_GROUPS_LOOKED_AT = 200
_MOST_LEVELS = 64
_BEYOND_CHANCE = 1e-4
DEVIATION = pl.col("reward") - pl.col("reward").mean().over("group")


def without_summary_rows(sheet: Sheet, seed_column: str, warnings: list[Note]) -> Sheet:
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
        if not (is_words or _SUMMARY.fullmatch(label)) or (column == label).sum() > 1:
            break
        last -= 1
        line = None if sheet.lines is None else sheet.lines[last]
        warnings.append(
            warning("row-is-a-summary", path=sheet.path, line=line, row=last + 1, label=label)
        )
    return sheet.filter(pl.int_range(len(seeds), eager=True) < last)


def refuse_hidden_columns(
    sheet: Sheet, names: list[str], group_keys: pl.DataFrame, rewards: pl.Series
) -> list[Note]:
    """Look through unused columns for a step counter, and for a setting that changes the reward.

    A column that may be a setting, though the rewards do not show it, gets a warning.
    """
    if not names:
        return []
    group = group_keys.hash_rows()
    sample = group.is_in(group.unique(maintain_order=True).head(_GROUPS_LOOKED_AT).implode())
    sampled = replace(sheet, frame=sheet.frame.select(names).filter(sample))
    base = pl.DataFrame({"group": group, "reward": rewards}).filter(sample)
    columns = {name: base.with_columns(level=values.labels(sampled, name)) for name in names}
    way_out = "If it means nothing of the kind, give --ignore-column"
    for name, rows in columns.items():
        if _counts_steps(name, rows):
            raise InputError(
                f"{sheet.path}: {name} counts up like the steps of an episode, so a row seems to "
                f"be a step; give --step-column {name} to add up each episode's rewards. "
                f"{way_out} {name}."
            )
    for name, rows in columns.items():
        if _is_a_setting_that_matters(rows.filter(pl.col("reward").is_finite())):
            levels = first_few(map(shorten, rows["level"].drop_nulls().unique(maintain_order=True)))
            raise InputError(
                f"{sheet.path}: each start was run under several values of {name} ({levels}), and "
                f"their rewards differ, which would pass for spread; give --cell-column {name}, or "
                f"--seed-column for it too if it is part of the start. {way_out} {name}."
            )
    return [
        warning("column-may-hold-tasks", path=sheet.path, column=name)
        for name, rows in columns.items()
        if _names_each_episode(rows)
    ]


def _names_each_episode(rows: pl.DataFrame) -> bool:
    """Whether every group has one row for each of a few words, digits aside."""
    words = rows["level"].str.replace_all(r"[\d.,]", "").n_unique()
    groups = rows["group"].n_unique()
    is_once_each = rows.n_unique(["group", "level"]) == rows.height == words * groups
    return is_once_each and 2 <= words <= _MOST_LEVELS and groups >= 3


def _counts_steps(name: str, rows: pl.DataFrame) -> bool:
    """Whether it rises evenly from row to row, and starts again for each episode."""
    step = pl.col("level").cast(pl.Float64, strict=False)
    moves = rows.select(rise=step.diff().over("group").round_sig_figs(3), first=step == step.min())
    usual = moves["rise"].filter(moves["rise"] > 0).mode().min()
    rises = int((moves["rise"] == (usual or math.inf)).sum())
    episodes = int(moves["first"].sum())
    if rises < 2 * episodes or rises + episodes < 0.95 * rows.height:
        return False
    episodes_a_group = episodes / rows["group"].n_unique()
    if _STEP_NAME.fullmatch(name):
        return episodes_a_group >= 0.9
    # Under another name, a short count that seldom starts again may number batches of draws.
    is_long = rises > _MOST_DRAWS_IN_A_BATCH * episodes
    return episodes_a_group >= (1.5 if is_long else 3)


def _is_a_setting_that_matters(rows: pl.DataFrame) -> bool:
    """A setting gives each value about as many rows in every group, which an outcome does not."""
    levels, groups = rows["level"].n_unique(), rows["group"].n_unique()
    if not 2 <= levels <= _MOST_LEVELS or groups < 3:
        return False
    counts = (
        rows.group_by("group", pl.col("level").fill_null("")).len().pivot("level", index="group")
    )
    table = counts.drop("group").fill_null(0).to_numpy().astype(int)
    usual = np.median(table, axis=0)
    # A rank or a mark for the best has a single row, and follows from the reward.
    is_named_once = usual.max() == 1 and not rows["level"].cast(pl.Float64, strict=False).count()
    if np.abs(table - usual).sum() > 0.05 * rows.height or not (usual.min() >= 2 or is_named_once):
        return False
    rows = rows.with_columns(deviation=DEVIATION)
    # The better value may be the same at every start, or differ from one start to the next.
    return explains(rows, ["level"], levels - 1) or explains(
        rows, ["group", "level"], int((table > 0).sum()) - groups
    )


def explains(rows: pl.DataFrame, keys: list[str], freedom: int) -> bool:
    """An F-test of the rewards' deviations from their groups' means."""
    from scipy.special import fdtrc

    mean = pl.col("deviation").mean().over(keys)
    sums = rows.select(between=(mean**2).sum(), within=((pl.col("deviation") - mean) ** 2).sum())
    between, within = sums.row(0)
    left = rows.height - rows["group"].n_unique() - freedom
    if not between or min(freedom, left) < 1:
        return False
    return bool(fdtrc(freedom, left, between / freedom / (within / left + 1e-300)) < _BEYOND_CHANCE)


def steps_as_episodes(sheet: Sheet, rows: pl.DataFrame, keys: list[str], step: str) -> pl.DataFrame:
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
