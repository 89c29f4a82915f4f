"""The figures of one cell, or of its anchor."""

from typing import Any

import numpy as np
import polars as pl

from grpo_probe.probe.analysis.measure import statistics
from grpo_probe.probe.analysis.measure.events import event_rates, holds
from grpo_probe.probe.analysis.measure.groups import Groups
from grpo_probe.probe.analysis.measure.kept_groups import kept_groups
from grpo_probe.probe.analysis.measure.strata import Strata, success_interval
from grpo_probe.probe.analysis.measure.variance import unearned_share, variance_sources
from grpo_probe.probe.analysis.registered import Candidate, clears
from grpo_probe.probe.analysis.results import AnchorReads, CellReads, Cost, Guards, Thresholds
from grpo_probe.probe.table import CellInfo
from grpo_probe.sim.diagnostics import Diagnostics

_MOST_K = 1024


def read_cell(
    cell: CellInfo,
    groups: Groups,
    repeats: Groups | None,
    thresholds: Thresholds,
    diagnostics: Diagnostics,
    gap: float | None,
) -> CellReads:
    """`repeats` give the cell's noise floor, and `gap` lies between a reward's only two values."""
    known = CellReads(
        family=cell.family,
        anchor=cell.anchor,
        has_log_prob=None if cell.decoder is None else cell.decoder.has_log_prob,
        owns_noise=cell.owns_noise,
        groups=len(groups),
        groups_left_out=groups.left_out,
        episodes=groups.rows.height,
        guards=_guards(groups, diagnostics),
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
            "success_ci95": success_interval(groups.rows),
            "median_std": float(np.median(groups.stds)),
            "median_std_ddof1": float(
                np.median(statistics.group_stds(groups.rewards, groups.index, ddof=1))
            ),
            "max_std": float(groups.stds.max()),
            "live_fraction": None if live is None else float((groups.stds >= live).mean()),
            "mixed_fraction": _mixed_fraction(groups),
            "cost": _cost(groups, cell.anchor == cell.name, gap),
            "wide_groups": _wide_groups(groups, repeats, thresholds),
            "identical_actions": groups.have_identical_actions,
            "solved_at_reset": groups.rows.filter("solved_at_reset")["group"].n_unique(),
            "anchor_success_rate": groups.anchors["success"].mean()
            if groups.anchors is not None and cell.anchor != cell.name
            else None,
            "noise_floor": statistics.noise_floor(repeats.stds) if repeats else None,
            "noise_floor_mixed": _mixed_fraction(repeats) if repeats else None,
            "event_rates": {
                name: count / groups.rows.height
                for name, condition in event_rates(diagnostics).items()
                if (count := _count(groups, condition)) is not None
            },
            "median_std_ci95": Strata.of(groups.starts).median_interval(groups.stds),
            "pass_at_k": _pass_at_k(groups),
            "token_entropy": groups.rows["token_entropy"].mean(),
            "variance": variance_sources(groups, diagnostics),
            "unearned_share": unearned_share(groups, diagnostics.unearned),
            "trainers": kept_groups(groups),
        }
    )
    return reads.model_copy(update={"clears": clears(Candidate.of(cell.name, reads), thresholds)})


def over_every_seed(cell: CellReads, groups: Groups) -> CellReads:
    """The cell with the mean reward and success rates of all these groups."""
    if not cell.groups or not groups:
        return cell
    usual = cell.anchor_success_rate
    if usual is not None and groups.anchors is not None:
        usual = groups.anchors.select(pl.mean("success")).item()
    rates = {
        "all_groups": len(groups),
        "mean_reward": float(groups.means.mean()),
        "success_rate": groups.rows["success"].mean(),
        "success_ci95": success_interval(groups.rows),
        "anchor_success_rate": usual,
    }
    return cell.model_copy(update=rates)


def read_anchor(rows: pl.DataFrame) -> AnchorReads:
    reward, success = rows.select(pl.col("reward", "success").mean()).row(0)
    interval = success_interval(rows)
    return AnchorReads(
        episodes=rows.height, mean_reward=reward, success_rate=success, success_ci95=interval
    )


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


def _wide_groups(groups: Groups, repeats: Groups | None, thresholds: Thresholds) -> int | None:
    if repeats or thresholds.bar is None:  # under a noise floor, one group proves nothing
        return None
    return int(
        (groups.stds > 0 if thresholds.two_valued else groups.stds >= 2 * thresholds.bar).sum()
    )


def _cost(groups: Groups, is_control: bool, gap: float | None) -> Cost | None:
    if len(groups.costs) < 2:  # one seed has no interval
        return None
    with_anchor = groups.starts.filter(~np.isnan(groups.anchor_rewards))
    return Cost(
        mean=float(groups.costs.mean()),
        ci95=Strata.of(with_anchor).mean_interval(groups.costs, gap),
        registered_ci95=statistics.registered_interval(groups.costs),
        is_control=is_control,
    )


def _count(groups: Groups, condition: pl.Expr) -> int | None:
    """The episodes for which a condition holds, or None if no row has its measure."""
    found = groups.rows.select(condition).to_series()
    return int(found.sum()) if found.count() else None


def _guards(groups: Groups, diagnostics: Diagnostics) -> Guards:
    declared = diagnostics.events | diagnostics.guards
    figures: dict[str, Any] = {name: _count(groups, holds(each)) for name, each in declared.items()}
    for name, column in diagnostics.spreads.items():
        values, figures[name] = groups.rows[column].cast(pl.Float64), None
        if groups and values.null_count() == 0:
            figures[name] = float(np.median(statistics.group_stds(values.to_numpy(), groups.index)))
    return Guards(successes=_count(groups, pl.col("success")), **figures)
