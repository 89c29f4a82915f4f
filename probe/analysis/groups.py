"""Arrange rows into groups: the draws of one cell from one start."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from grpo_probe.arrays import Array
from grpo_probe.probe.analysis import statistics
from grpo_probe.probe.table import CellFacts

_BEYOND_CHANCE = 1e-4


@dataclass(frozen=True)
class Groups:
    """A cell's groups that have at least two finite rewards."""

    rows: pl.DataFrame  # sorted by `start`
    every_row: pl.DataFrame  # with those that were left out
    anchors: pl.DataFrame | None  # `start`, and the `anchor` reward there

    @classmethod
    def of(cls, rows: pl.DataFrame, anchors: pl.DataFrame | None = None) -> Self:
        reward = pl.col("reward")
        return cls(
            rows.filter(reward.is_not_null(), reward.count().over("start") >= 2), rows, anchors
        )

    @property
    def left_out(self) -> int:
        return self.every_row["start"].n_unique() - len(self)

    @cached_property
    def draws(self) -> int:
        """K: the usual number of draws at a seed."""
        sizes = self.every_row.group_by("seed").len()["len"]
        return int(min(np.quantile(sizes.to_numpy(), 0.5, method="higher"), self.sizes.max()))

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def index(self) -> Array:
        """(rows,): each row's group, numbered from 0."""
        return self.rows["start"].rle_id().to_numpy().astype(np.int64)

    @cached_property
    def starts(self) -> pl.Series:
        return self.rows["start"].unique(maintain_order=True)

    @cached_property
    def rewards(self) -> Array:
        return self.rows["reward"].to_numpy()

    @cached_property
    def sizes(self) -> Array:
        return np.bincount(self.index)

    @cached_property
    def means(self) -> Array:
        return statistics.group_means(self.rewards, self.index)

    @cached_property
    def stds(self) -> Array:
        return statistics.group_stds(self.rewards, self.index)

    @cached_property
    def outcomes(self) -> tuple[Array, Array] | None:
        """Each group's successes and its draws of known outcome, if any outcome is known."""
        success = self.rows["success"]
        if success.null_count() == len(success):
            return None
        return (
            np.bincount(self.index, success.fill_null(False).to_numpy()),
            np.bincount(self.index, success.is_not_null().to_numpy()),
        )

    @cached_property
    def mixed(self) -> Array | None:
        """(groups,): whether each holds both a success and a failure."""
        if self.outcomes is None:
            return None
        successes, known = self.outcomes
        return np.asarray((successes > 0) & (successes < known))

    @cached_property
    def anchor_rewards(self) -> Array:
        """(groups,), NaN where the start has no anchor."""
        if self.anchors is None:
            return np.full(len(self), np.nan)
        paired = self.starts.to_frame().join(self.anchors, "start", "left", maintain_order="left")
        return paired["anchor"].to_numpy()

    @cached_property
    def costs(self) -> Array:
        """Group mean minus anchor, for the groups that have one."""
        costs = self.means - self.anchor_rewards
        return np.asarray(costs[~np.isnan(costs)])

    def where(self, keep: pl.Expr) -> "Groups":
        """The groups that are left with only these draws."""
        return Groups.of(self.rows.filter(keep), self.anchors)


def with_starts(rows: pl.DataFrame, warnings: list[str]) -> pl.DataFrame:
    """Sort the rows, and add `start`: the lowest seed known to begin where the row's seed does."""
    rows = rows.with_columns(start="seed")
    if rows["start_digest"].null_count() == 0:
        looks = rows.with_columns(start=pl.col("start_digest").min().over("cell", "seed"))
        merged = looks.with_columns(start=pl.col("seed").min().over("start"))
        if _seeds_differ_within_starts(merged):
            warnings.append(
                "Some seeds look the same at reset but earn clearly different rewards, so the env "
                "hides part of its start. They were kept as separate groups."
            )
        else:
            rows = merged
    return rows.sort("cell", "start", "seed", "draw", "reward", "success")


def _seeds_differ_within_starts(rows: pl.DataFrame) -> bool:
    """An F-test: merging seeds that differ unseen would pass their difference off as spread."""
    if (rows["start"] == rows["seed"]).all():
        return False
    from scipy.special import fdtrc

    reward = pl.col("reward")
    seed_mean, start_mean = reward.mean().over("cell", "seed"), reward.mean().over("cell", "start")
    between, within, count, seeds, starts = (
        rows.filter(reward.is_finite(), pl.col("seed").n_unique().over("cell", "start") > 1)
        .select(
            between=((seed_mean - start_mean) ** 2).sum(),
            within=((reward - seed_mean) ** 2).sum() + 1e-24 * (reward**2).sum(),  # rounding
            count=pl.len(),
            seeds=pl.struct("cell", "seed").n_unique(),
            starts=pl.struct("cell", "start").n_unique(),
        )
        .row(0)
    )
    if not between or count == seeds or seeds == starts:
        return False
    ratio = between / (seeds - starts) / (within / (count - seeds))
    return bool(fdtrc(seeds - starts, count - seeds, ratio) < _BEYOND_CHANCE)


def groups_of(cell: CellFacts, rows_by_cell: dict[str, pl.DataFrame]) -> Groups:
    """A stochastic cell's groups, paired with its anchor."""
    rows, anchor_rows = rows_by_cell[cell.name], rows_by_cell.get(cell.anchor or "")
    if cell.anchor == cell.name:
        is_anchor = pl.col("draw") == pl.col("draw").min()
        rows, anchor_rows = rows.filter(~is_anchor), rows.filter(is_anchor)
    if anchor_rows is None:
        return Groups.of(rows)
    anchors = anchor_rows.drop_nulls("reward").group_by("start").agg(anchor=pl.col("reward").mean())
    return Groups.of(rows, anchors)
