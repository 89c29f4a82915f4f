"""A few huge rewards, such as a simulator gives when it blows up. They would set every mean."""

import math
from typing import NamedTuple

import polars as pl

_RARE = 0.05
_TIMES_THE_USUAL_RANGE = 30
_TIMES_A_SPARSE_PAYMENT = 10_000
_FEWEST_EPISODES = 20


class Extremes(NamedTuple):
    rows: pl.DataFrame
    usual: tuple[float, float]  # nine rewards in ten lie between these
    is_ordinary: pl.Expr


def find_extremes(rows: pl.DataFrame, effect: float | None) -> Extremes | None:
    """A rare success may rightly pay far more than the rest, so its reward is never extreme."""
    reward, rewards = pl.col("reward"), rows["reward"].drop_nulls()
    if len(rewards) < _FEWEST_EPISODES:
        return None
    low, high = (rewards.quantile(each, "nearest") or 0.0 for each in (_RARE, 1 - _RARE))
    margin = _TIMES_THE_USUAL_RANGE * max(high - low, effect or 0)
    if low == high or rewards.n_unique() <= 2:
        # The reward is sparse, so its rare payments and penalties are all that there is to learn.
        best = rewards.quantile(1.0) or 0.0
        margin = _TIMES_A_SPARSE_PAYMENT * max(best - low, abs(best), effect or 0) or math.inf
    is_ordinary = (reward >= low - margin) & (
        (reward <= high + margin) | pl.col("success").fill_null(False)
    )
    found = rows.filter(~is_ordinary)
    return Extremes(found, (low, high), is_ordinary) if found.height else None
