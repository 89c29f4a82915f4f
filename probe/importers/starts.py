"""Whether a column called `seed` really is the start. Often it seeds a whole evaluation."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from grpo_probe.errors import InputError
from grpo_probe.notes import Note, warning
from grpo_probe.probe.importers.hidden_columns import DEVIATION, explains
from grpo_probe.tabular import values
from grpo_probe.tabular.sheet import Sheet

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
_LARGE_GROUP = 10


def _names_a_start(name: str) -> bool:
    return _START_NAME.fullmatch(name) is not None


def _may_name_a_start(name: str) -> bool:
    return _names_a_start(name) or name in EPISODE_NUMBERS


def likeliest_start(sheet: Sheet) -> str | None:
    """The column, other than a seed, whose name most suggests that it tells starts apart."""
    names = [*filter(_names_a_start, sheet.frame.columns), *filter(sheet.has, EPISODE_NUMBERS)]
    return next((name for name in names if sheet.frame[name].n_unique() > 1), None)


def check_other_starts(
    sheet: Sheet, seed: str, names: list[str], keys: pl.DataFrame, rewards: pl.Series
) -> list[Note]:
    """Look through unused columns for one that tells starts apart within a seed's rows.

    One that is named like a start is refused. Any other may be an outcome, and gets a warning.
    """
    if not names or keys["seed"].n_unique() == 1 or keys.is_unique().all():
        return []
    base = pl.DataFrame(
        {
            "group": keys.hash_rows(),
            "task": keys.with_columns(seed=0).hash_rows(),
            "reward": rewards,
        }
    ).with_row_index("row")
    base = _first_rows(base.filter(pl.col("reward").is_finite()))
    sampled = replace(sheet, frame=sheet.frame.select(names)[base["row"]])
    shares = {}
    for name in names:
        rows = base.with_columns(level=values.labels(sampled, name)).drop_nulls("level")
        if rows.n_unique(["group", "level"]) == rows["group"].n_unique():
            continue
        share = _share_fixed_by(name, rows)
        if share or _names_a_start(name):
            shares[name] = share
    if not shares:
        return []
    name = max(shares, key=lambda each: shares[each])
    problem = warning(
        "seed-is-not-the-start",
        path=sheet.path,
        seed=seed,
        other=name,
        explains_reward=shares[name] > 0,
    )
    if any(map(_may_name_a_start, shares)):
        raise InputError(problem.text)
    return [problem]


def _first_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """Enough rows for the test: the first few of each of the first groups, task by task."""
    rows = rows.filter(pl.int_range(pl.len()).over("group") < _MOST_ROWS // 10)
    order = pl.col("row").min().over("task"), pl.col("row").min().over("group")
    return rows.sort(*order, "row").head(_MOST_ROWS)


def _share_fixed_by(name: str, rows: pl.DataFrame) -> float:
    """The share of the variance within groups that a start's label explains, or else 0."""
    rows = rows.with_columns(deviation=DEVIATION)
    freedom = rows.n_unique(["task", "level"]) - rows["task"].n_unique()
    if not explains(rows, ["task", "level"], freedom):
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


def check_seeds_vary(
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
