"""Look through the columns that were not read, for one whose effect would pass for spread.

It may count steps, hold a setting, or be the real start where `seed` seeds a whole evaluation.
"""

import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from grpo_probe.errors import InputError, first_few
from grpo_probe.notes import Note, warning
from grpo_probe.tabular import values
from grpo_probe.tabular.sheet import Sheet
from grpo_probe.text import shorten

_ID = ("_id", "_idx", "_ix", "_index", "_number", "_num", "")
# These number either the starts or the attempts at one, and only the rewards can tell which.
EPISODE_NUMBERS = tuple(stem + end for stem in ("episode", "trial", "ep", "rollout") for end in _ID)
_START_NAME = re.compile(
    rf"(init(ial)?_?state|start_state|scene|layout)({'|'.join(_ID)})"
    rf"|(start|init|reset)({'|'.join(_ID[:-1])}|_seed)"
)
_MOST_ROWS = 4_000
_SHUFFLES = 1_000
_LEAST_DISTINCT = 0.6
_MOST_TREND = 0.5
_STEP_NAME = re.compile(r"t|.*(step|tick|frame|time).*")
_MOST_DRAWS_IN_A_BATCH = 32
_GROUPS_LOOKED_AT = 200
_MOST_LEVELS = 64
_BEYOND_CHANCE = 1e-4
_DEVIATION = pl.col("reward") - pl.col("reward").mean().over("group")


def likeliest_start(sheet: Sheet) -> str | None:
    """The column, other than a seed, whose name most suggests that it tells starts apart."""
    names = list(filter(_START_NAME.fullmatch, sheet.frame.columns))
    names += filter(sheet.has, EPISODE_NUMBERS)
    return next((name for name in names if sheet.frame[name].n_unique() > 1), None)


def check_hidden_columns(
    sheet: Sheet, names: list[str], keys: pl.DataFrame, rewards: pl.Series, guessed_seed: str | None
) -> list[Note]:
    """Refuse a column that is shown to matter, and warn of one that may. `keys` make the groups."""
    if not names:
        return []

    def by_column(sample: pl.DataFrame) -> dict[str, pl.DataFrame]:
        sampled = replace(sheet, frame=sheet.frame.select(names)[sample["row"]])
        return {name: sample.with_columns(level=values.labels(sampled, name)) for name in names}

    group, task = keys.hash_rows(), keys.with_columns(seed=0).hash_rows()
    rows = pl.DataFrame({"group": group, "task": task, "reward": rewards}).with_row_index("row")
    is_early = group.is_in(group.unique(maintain_order=True).head(_GROUPS_LOOKED_AT).implode())
    notes = _check_steps_and_settings(sheet.path, by_column(rows.filter(is_early)))
    if guessed_seed and keys["seed"].n_unique() > 1 and keys.is_duplicated().any():
        notes += _check_other_starts(sheet.path, guessed_seed, by_column(_first_rows(rows)))
    return notes


def _check_steps_and_settings(path: Path, columns: dict[str, pl.DataFrame]) -> list[Note]:
    way_out = "If it means nothing of the kind, give --ignore-column"
    for name, rows in columns.items():
        if _counts_steps(name, rows):
            raise InputError(
                f"{path}: {name} counts up like the steps of an episode, so a row seems to "
                f"be a step; give --step-column {name} to add up each episode's rewards. "
                f"{way_out} {name}."
            )
    for name, rows in columns.items():
        if _is_a_setting_that_matters(rows.filter(pl.col("reward").is_finite())):
            levels = first_few(map(shorten, rows["level"].drop_nulls().unique(maintain_order=True)))
            raise InputError(
                f"{path}: each start was run under several values of {name} ({levels}), and "
                f"their rewards differ, which would pass for spread; give --cell-column {name}, or "
                f"--seed-column for it too if it is part of the start. {way_out} {name}."
            )
    return [
        warning("column-may-hold-tasks", path=path, column=name)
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
    rows = rows.with_columns(deviation=_DEVIATION)
    # The better value may be the same at every start, or differ from one start to the next.
    return _explains(rows, ["level"], levels - 1) or _explains(
        rows, ["group", "level"], int((table > 0).sum()) - groups
    )


def _explains(rows: pl.DataFrame, keys: list[str], freedom: int) -> bool:
    """An F-test of the rewards' deviations from their groups' means."""
    from scipy.special import fdtrc

    mean = pl.col("deviation").mean().over(keys)
    sums = rows.select(between=(mean**2).sum(), within=((pl.col("deviation") - mean) ** 2).sum())
    between, within = sums.row(0)
    left = rows.height - rows["group"].n_unique() - freedom
    if not between or min(freedom, left) < 1:
        return False
    return bool(fdtrc(freedom, left, between / freedom / (within / left + 1e-300)) < _BEYOND_CHANCE)


def _check_other_starts(path: Path, seed: str, columns: dict[str, pl.DataFrame]) -> list[Note]:
    """A column that tells starts apart is refused if it is named so. Another may be an outcome."""
    shares = {}
    for name, rows in columns.items():
        rows = rows.drop_nulls("level")
        if rows.n_unique(["group", "level"]) == rows["group"].n_unique():
            continue
        share = _share_fixed_by(name, rows)
        if share or _START_NAME.fullmatch(name):
            shares[name] = share
    if not shares:
        return []
    other = max(shares, key=lambda name: shares[name])
    figures = {"seed": seed, "other": other, "explains_reward": shares[other] > 0}
    problem = warning("seed-is-not-the-start", path=path, **figures)
    if any(map(_may_name_a_start, shares)):
        raise InputError(problem.text)
    return [problem]


def _may_name_a_start(name: str) -> bool:
    return _START_NAME.fullmatch(name) is not None or name in EPISODE_NUMBERS


def _first_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """Enough rows for the test: the first few of each of the first groups, task by task."""
    rows = rows.filter(pl.col("reward").is_finite())
    rows = rows.filter(pl.int_range(pl.len()).over("group") < _MOST_ROWS // 10)
    order = pl.col("row").min().over("task"), pl.col("row").min().over("group")
    return rows.sort(*order, "row").head(_MOST_ROWS)


def _share_fixed_by(name: str, rows: pl.DataFrame) -> float:
    """The share of the variance within groups that a start's label explains, or else 0."""
    rows = rows.with_columns(deviation=_DEVIATION)
    freedom = rows.n_unique(["task", "level"]) - rows["task"].n_unique()
    if not _explains(rows, ["task", "level"], freedom):
        return 0
    if not (_may_name_a_start(name) or _is_like_a_label(rows)):
        return 0
    numbered = rows.select("group", level=pl.struct("task", "level")).select(pl.all().rank("dense"))
    group, level = numbered.to_numpy().T.astype(np.int64) - 1
    deviations = rows["deviation"].to_numpy()
    sizes = np.bincount(level)
    between = (np.bincount(level, deviations) ** 2 / sizes).sum()
    # The F-test is too eager where failures are rare, so the rewards are shuffled as well.
    rng = np.random.default_rng(0)
    levels_by_group = level[group.argsort()]
    for _ in range(_SHUFFLES):
        shuffled = deviations[(group + rng.random(len(group))).argsort()]
        if (np.bincount(levels_by_group, shuffled) ** 2 / sizes).sum() >= between * (1 - 1e-9):
            return 0
    return float(between / (deviations**2).sum())


def _is_like_a_label(rows: pl.DataFrame) -> bool:
    """An outcome explains the reward too, but it repeats within a group or rises with it."""
    distinct = rows.n_unique(["group", "level"]) / rows.height
    numbers = rows["level"].str.replace(",", ".").cast(pl.Float64, strict=False)
    if numbers.null_count():
        return distinct > 0.95
    if distinct < _LEAST_DISTINCT or (numbers != numbers.round()).any():
        return False
    ranks = [each.rank() - (pl.len() + 1) / 2 for each in (pl.col("level"), pl.col("reward"))]
    level, reward = (each.over("group") for each in ranks)
    trend = rows.with_columns(level=numbers).select((level * reward).sum() / (reward**2).sum())
    return bool(abs(trend.item()) < _MOST_TREND)
