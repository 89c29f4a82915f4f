"""The reads of one stochastic cell."""

import numpy as np
import polars as pl

from grpo_probe.probe.reading import statistics
from grpo_probe.probe.reading.decision import clears
from grpo_probe.probe.reading.groups import Groups
from grpo_probe.probe.reading.results import CellReads, Cost, Guards, Thresholds
from grpo_probe.probe.reading.table import CellFacts

KNOCKED_AWAY = pl.col("progress_final_cm") <= -1.0
_TIPPED = pl.col("final_upright") < 0.9


def read_cell(cell: CellFacts, groups: Groups, thresholds: Thresholds) -> CellReads:
    known = CellReads(
        family=cell.family,
        anchor=cell.anchor,
        has_log_prob=None if cell.decoder is None else cell.decoder.has_log_prob,
        groups=len(groups),
        groups_left_out=groups.left_out,
        episodes=groups.rows.height,
    )
    if not groups:
        return known
    spread = float(np.median(groups.stds))
    mixed = None if groups.mixed is None else float(groups.mixed.mean())
    live = thresholds.live_threshold
    return known.model_copy(
        update={
            "mean_reward": float(groups.means.mean()),
            "success_rate": groups.rows["success"].mean(),
            "median_std": spread,
            "median_std_ddof1": float(
                np.median(statistics.group_stds(groups.rewards, groups.index, ddof=1))
            ),
            "max_std": float(groups.stds.max()),
            "live_fraction": None if live is None else float((groups.stds >= live).mean()),
            "mixed_fraction": mixed,
            "cost": competence_cost(groups),
            "clears": clears(spread, mixed, thresholds),
            "guards": _guards(groups),
        }
    )


def competence_cost(groups: Groups) -> Cost | None:
    if not len(groups.costs):
        return None
    return Cost(mean=float(groups.costs.mean()), ci95=statistics.mean_interval(groups.costs))


def _guards(groups: Groups) -> Guards:
    def count(condition: pl.Expr) -> int | None:
        found = groups.rows.select(condition).to_series()
        return None if found.null_count() == len(found) else int(found.sum())

    best_points = groups.rows["progress_cm"]
    best_point_std = None
    if best_points.null_count() == 0:
        best_point_std = np.median(statistics.group_stds(best_points.to_numpy(), groups.index))
    return Guards(
        knock_aways=count(KNOCKED_AWAY),
        tipped=count(_TIPPED),
        successes=count(pl.col("success")),
        reset_strikes=count(pl.col("reset_strikes") > 0),
        median_best_point_std=best_point_std,
    )
