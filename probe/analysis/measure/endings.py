"""Two small tables that say why a rate is low: how episodes end, and what range actions use."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

from grpo_probe.probe.analysis.results import ActionRange, Ending
from grpo_probe.probe.table import KEY


def with_endings(rows: pl.DataFrame, endings: pl.DataFrame) -> pl.DataFrame:
    """The rows whose ending was recorded, with it and with its kind in the column `ending`."""
    kind = (
        pl.when(pl.col("failure").is_not_null())
        .then(pl.lit("broke"))
        .when("is_solved")
        .then(pl.lit("success"))
        .when("terminated")
        .then(pl.lit("terminated"))
        .otherwise(pl.lit("time-limit"))
    )
    joined = rows.join(endings, list(KEY), nulls_equal=True, maintain_order="left")
    return joined.with_columns(ending=kind)


def ending_table(rows: pl.DataFrame) -> dict[str, Ending]:
    """By the kind of ending, for one cell's rows with their endings."""
    by_kind = rows.group_by("ending").agg(
        episodes=pl.len(),
        fewest_ticks=pl.min("ticks"),
        median_ticks=pl.median("ticks"),
        most_ticks=pl.max("ticks"),
        mean_reward=pl.mean("reward"),
    )
    return {each.pop("ending"): Ending(**each) for each in by_kind.sort("ending").to_dicts()}


def action_table(rows: pl.DataFrame, limits: Sequence[Sequence[float | None]]) -> list[ActionRange]:
    """For each action value, the range that these episodes used, beside the env's."""
    sound = rows.filter(pl.col("failure").is_null())
    if sound.is_empty() or not limits:
        return []
    lows = np.min(sound["action_min"].to_list(), axis=0)
    highs = np.max(sound["action_max"].to_list(), axis=0)
    return [
        ActionRange(used=(_rounded(low), _rounded(high)), allowed=(least, most))
        for low, high, least, most in zip(lows, highs, *limits, strict=True)
    ]


def _rounded(value: float) -> float:
    return float(f"{value:.4g}") if math.isfinite(value) else math.copysign(3.4e38, value)
