"""What a cell's spread is made of."""

import numpy as np
import polars as pl

from grpo_probe.probe.analysis import statistics
from grpo_probe.probe.analysis.groups import Groups
from grpo_probe.probe.analysis.presets import Preset, advantages
from grpo_probe.probe.analysis.results import Variance

_MOVED_ABOVE_CM = 0.05


def variance_sources(groups: Groups) -> Variance | None:
    """None if no group varies. The rows need `knocked_away`, which may be all null."""
    within = float(np.mean(groups.stds**2))
    if within == 0:
        return None
    between = float(groups.means.var())
    knock_aways = outcome = None
    calm = groups
    if groups.rows["knocked_away"].count():
        calm = groups.where(~pl.col("knocked_away").fill_null(False))
        left = float(np.sum(calm.stds**2)) / len(groups) if calm else 0
        knock_aways = max(0.0, 1 - left / within)
    rest = 1 - (knock_aways or 0)
    if groups.outcomes is not None:
        outcome = rest * _explained_by_success(calm)
    return Variance(
        between_starts=between / (between + within),
        knock_aways=knock_aways,
        success=outcome,
        other=max(0.0, rest - (outcome or 0)),
    )


def _explained_by_success(groups: Groups) -> float:
    """The share of within-group variance that lies between a group's successes and failures."""
    if not groups or not groups.stds.any():
        return 0.0
    deviations = statistics.deviations(groups.rewards, groups.index)
    kind = 2 * groups.index + groups.rows["success"].fill_null(False).to_numpy()
    means = np.bincount(kind, deviations) / np.maximum(np.bincount(kind), 1)
    weights = 1 / groups.sizes[groups.index]
    return min(1.0, float(weights @ means[kind] ** 2 / (weights @ deviations**2)))


def unearned_share(groups: Groups) -> float | None:
    """The share of the positive advantage that goes to progress made without a grasp."""
    if not all(groups.rows[name].count() for name in ("progress_final_cm", "grasped_progress_cm")):
        return None
    progress, grasped = pl.col("progress_final_cm"), pl.col("grasped_progress_cm")
    share = pl.when(progress > _MOVED_ABOVE_CM).then((1 - grasped / progress).clip(0, 1))
    ungrasped = groups.rows.select(share.fill_null(0)).to_series().to_numpy()
    credit = advantages(groups.rewards, groups.index, Preset(epsilon=1e-6)).clip(min=0)
    return float(credit @ ungrasped / credit.sum()) if credit.any() else None


def penalises_success(groups: Groups) -> bool:
    """Whether successes earn less than failures in three quarters of four or more mixed groups."""
    if groups.mixed is None or groups.mixed.sum() < 4:
        return False
    deviations = statistics.deviations(groups.rewards, groups.index)
    edge = np.bincount(
        groups.index, deviations * groups.rows["success"].fill_null(False).to_numpy()
    )
    return bool(np.mean(edge[groups.mixed] < 0) >= 0.75)
