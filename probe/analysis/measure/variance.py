"""What a cell's spread is made of."""

from typing import Any

import numpy as np
import polars as pl

from grpo_probe.probe.analysis.measure import statistics
from grpo_probe.probe.analysis.measure.events import holds
from grpo_probe.probe.analysis.measure.groups import Groups
from grpo_probe.probe.analysis.measure.presets import advantages
from grpo_probe.probe.analysis.results import Variance
from grpo_probe.probe.trainers.trainer import Preset
from grpo_probe.sim.diagnostics import Diagnostics, Unearned


def variance_sources(groups: Groups, diagnostics: Diagnostics) -> Variance | None:
    """None if no group varies. An event's share is what goes when its episodes are left out."""
    within = float(np.mean(groups.stds**2))
    if within == 0:
        return None
    events = {name: event for name, event in diagnostics.events.items() if event.caution}
    shares: dict[str, Any] = dict.fromkeys(events)
    others, rest = groups, 1.0
    for name, event in events.items():
        if groups.rows[event.column].count():
            others = others.where(~holds(event).fill_null(False))
            left = float(np.sum(others.stds**2)) / len(groups) if others else 0
            shares[name] = max(0.0, rest - left / within)
            rest -= shares[name]
    success = None if groups.outcomes is None else rest * _explained_by_success(others)
    between = float(groups.means.var())
    return Variance(
        between_starts=between / (between + within),
        success=success,
        other=max(0.0, rest - (success or 0)),
        **shares,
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


def unearned_share(groups: Groups, measure: Unearned | None) -> float | None:
    """The share of the positive advantage that goes to what the env declares as unearned."""
    if measure is None or not all(groups.rows[n].count() for n in (measure.total, measure.earned)):
        return None
    total, earned = pl.col(measure.total), pl.col(measure.earned)
    share = pl.when(total > measure.negligible).then((1 - earned / total).clip(0, 1))
    unearned = groups.rows.select(share.fill_null(0)).to_series().to_numpy()
    credit = advantages(groups.rewards, groups.index, Preset(epsilon=1e-6)).clip(min=0)
    return float(credit @ unearned / credit.sum()) if credit.any() else None
