"""The reads of one stochastic cell."""

import numpy as np
import polars as pl

from grpo_probe.probe.analysis import statistics
from grpo_probe.probe.analysis.decision import Standing, clears
from grpo_probe.probe.analysis.groups import Groups
from grpo_probe.probe.analysis.results import CellReads, Cost, Guards, Thresholds
from grpo_probe.probe.analysis.survival import survival
from grpo_probe.probe.analysis.terms import TIPPED
from grpo_probe.probe.analysis.variance import unearned_share, variance_sources
from grpo_probe.probe.table import CellFacts

_MOST_K = 1024


def read_cell(
    cell: CellFacts, groups: Groups, thresholds: Thresholds, repeats: Groups | None
) -> CellReads:
    """`repeats` are the groups of identical keys that give the cell's noise floor."""
    known = CellReads(
        family=cell.family,
        anchor=cell.anchor,
        has_log_prob=None if cell.decoder is None else cell.decoder.has_log_prob,
        groups=len(groups),
        groups_left_out=groups.left_out,
        episodes=groups.rows.height,
        broken=groups.every_row["failure"].count(),
        undecoded=int((groups.every_row["decode_failures"] > 0).sum()),
    )
    if not groups:
        return known
    live = thresholds.live_threshold
    reads = known.model_copy(
        update={
            "mean_reward": float(groups.means.mean()),
            "success_rate": groups.rows["success"].mean(),
            "median_std": float(np.median(groups.stds)),
            "median_std_ddof1": float(
                np.median(statistics.group_stds(groups.rewards, groups.index, ddof=1))
            ),
            "max_std": float(groups.stds.max()),
            "live_fraction": None if live is None else float((groups.stds >= live).mean()),
            "mixed_fraction": _mixed_fraction(groups),
            "cost": competence_cost(groups),
            "noise_floor": statistics.noise_floor(repeats.stds) if repeats else None,
            "noise_floor_mixed": _mixed_fraction(repeats) if repeats else None,
            "guards": _guards(groups),
            "median_std_ci95": statistics.median_interval(groups.stds),
            "pass_at_k": _pass_at_k(groups),
            "token_entropy": groups.rows["token_entropy"].mean(),
            "variance": variance_sources(groups),
            "unearned_share": unearned_share(groups),
            "trainers": survival(groups),
        }
    )
    return reads.model_copy(update={"clears": clears(Standing.of(cell.name, reads), thresholds)})


def _mixed_fraction(groups: Groups) -> float | None:
    return None if groups.mixed is None else float(groups.mixed.mean())


def _pass_at_k(groups: Groups) -> dict[int, float] | None:
    if groups.outcomes is None:
        return None
    successes, known = groups.outcomes
    return {
        k: statistics.pass_at_k(successes[known > 0], known[known > 0], k)
        for k in sorted({1, 2, 4, 8, min(groups.draws, _MOST_K)})
        if k <= min(groups.draws, known.max())
    }


def competence_cost(groups: Groups) -> Cost | None:
    if len(groups.costs) < 2:  # one seed has no interval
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
        knock_aways=count(pl.col("knocked_away")),
        tipped=count(TIPPED),
        successes=count(pl.col("success")),
        reset_strikes=count(pl.col("reset_strikes") > 0),
        median_best_point_std=best_point_std,
    )
