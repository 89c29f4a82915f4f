"""Arrange rows into groups: the draws of one cell from one start."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from grpo_probe.arrays import Array
from grpo_probe.notes import Note, warning
from grpo_probe.probe.analysis.measure import statistics
from grpo_probe.probe.table import CellInfo, with_start
from grpo_probe.sim.start import Start

_BEYOND_CHANCE = 1e-4


@dataclass(frozen=True)
class Groups:
    """A cell's groups that have at least two finite rewards."""

    rows: pl.DataFrame  # sorted by `group`
    every_row: pl.DataFrame  # with those that were left out
    anchors: pl.DataFrame | None  # `group`, and the `anchor` reward and `success` there

    @classmethod
    def of(cls, rows: pl.DataFrame, anchors: pl.DataFrame | None = None) -> Self:
        reward = pl.col("reward")
        return cls(
            rows.filter(reward.is_not_null(), reward.count().over("group") >= 2), rows, anchors
        )

    @property
    def left_out(self) -> int:
        return self.every_row["group"].n_unique() - len(self)

    @cached_property
    def draws(self) -> int:
        """K: the usual number of draws at a start."""
        sizes = self.every_row.group_by("start").len()["len"]
        return int(min(np.quantile(sizes.to_numpy(), 0.5, method="higher"), self.sizes.max()))

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def index(self) -> Array:
        """(rows,): each row's group, numbered from 0."""
        return self.rows["group"].rle_id().to_numpy().astype(np.int64)

    @cached_property
    def keys(self) -> pl.Series:
        return self.rows["group"].unique(maintain_order=True)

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
        """(groups,): whether each holds a success and a failure, or both values of its reward."""
        if "is_two_valued" in self.rows:
            return np.asarray(self.stds > 0)
        if self.outcomes is None:
            return None
        successes, known = self.outcomes
        return np.asarray((successes > 0) & (successes < known))

    @cached_property
    def have_identical_actions(self) -> bool:
        digests = self.rows["action_digest"]
        return not digests.null_count() and self.rows.n_unique(["group", digests.name]) == len(self)

    @cached_property
    def have_yet_to_succeed(self) -> bool:
        """Whether the draws differ but all fail alike, so that a success may only be rare."""
        if self.stds.any() or self.have_identical_actions:
            return False
        if self.outcomes is not None:
            return not self.outcomes[0].any()
        return bool(np.ptp(self.rewards) == 0 and self.rewards[0] <= 0)  # as a sparse reward's

    @cached_property
    def anchor_rewards(self) -> Array:
        """(groups,), NaN where the start has no anchor."""
        if self.anchors is None:
            return np.full(len(self), np.nan)
        paired = self.keys.to_frame().join(self.anchors, "group", "left", maintain_order="left")
        return paired["anchor"].to_numpy()

    @cached_property
    def costs(self) -> Array:
        """Group mean minus anchor, for the groups that have one."""
        costs = self.means - self.anchor_rewards
        return np.asarray(costs[~np.isnan(costs)])

    @cached_property
    def starts(self) -> pl.DataFrame:
        """(groups,): the `task`, `seed` and `start_digest` of each one's first row."""
        first_rows = self.sizes.cumsum() - self.sizes
        return self.rows.select("task", "seed", "start_digest")[first_rows]

    def start_with_median_spread(self) -> Start:
        group = self.stds.argsort()[len(self) // 2]
        return Start(*self.starts.select("seed", "task").row(int(group)))

    def by_task(self) -> dict[str, "Groups"]:
        """Each task's own groups. There are none if the rows name no task."""
        parts = self.rows.drop_nulls("task").partition_by("task", as_dict=True)
        return {str(task): Groups(own, own, self.anchors) for (task,), own in parts.items()}

    def where(self, keep: pl.Expr) -> "Groups":
        """The groups that are left with only these draws."""
        return Groups.of(self.rows.filter(keep), self.anchors)


def with_groups(rows: pl.DataFrame, warnings: list[Note]) -> pl.DataFrame:
    """Sort the rows, and add their `start` and their `group`.

    Several seeds of a task may give the same state. Their group is then the lowest of those starts.
    """
    rows = with_start(rows).with_columns(group="start")
    if rows["start_digest"].null_count() == 0:
        looks = rows.with_columns(group=pl.col("start_digest").min().over("cell", "start"))
        merged = looks.with_columns(group=pl.col("start").min().over("task", "group"))
        if _starts_differ_within_groups(merged):
            warnings.append(warning("start-partly-hidden"))
        else:
            rows = merged
    return rows.sort("cell", "group", "start", "draw", "reward", "success")


def _starts_differ_within_groups(rows: pl.DataFrame) -> bool:
    """An F-test. If starts that only look alike were merged, their difference would be spread."""
    if (rows["group"] == rows["start"]).all():
        return False
    from scipy.special import fdtrc

    reward = pl.col("reward")
    start_mean, group_mean = (
        reward.mean().over("cell", "start"),
        reward.mean().over("cell", "group"),
    )
    between, within, count, starts, groups = (
        rows.filter(reward.is_finite(), pl.col("start").n_unique().over("cell", "group") > 1)
        .select(
            between=((start_mean - group_mean) ** 2).sum(),
            within=((reward - start_mean) ** 2).sum() + 1e-24 * (reward**2).sum(),
            count=pl.len(),
            starts=pl.struct("cell", "start").n_unique(),
            groups=pl.struct("cell", "group").n_unique(),
        )
        .row(0)
    )
    if not between or count == starts or starts == groups:
        return False
    ratio = between / (starts - groups) / (within / (count - starts))
    return bool(fdtrc(starts - groups, count - starts, ratio) < _BEYOND_CHANCE)


def groups_of(cell: CellInfo, rows_by_cell: dict[str, pl.DataFrame]) -> Groups:
    """A stochastic cell's groups, paired with its anchor."""
    rows, anchor_rows = rows_by_cell[cell.name], rows_by_cell.get(cell.anchor or "")
    if cell.anchor == cell.name:
        is_anchor = pl.col("draw") == pl.col("draw").min()
        rows, anchor_rows = rows.filter(~is_anchor), rows.filter(is_anchor)
    if anchor_rows is None:
        return Groups.of(rows)
    anchors = (
        anchor_rows.drop_nulls("reward")
        .group_by("group")
        .agg(pl.mean("success"), anchor=pl.mean("reward"))
    )
    return Groups.of(rows, anchors)
