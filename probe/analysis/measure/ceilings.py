"""The most that each episode could have earned, where the user or the env knows that."""

import polars as pl

from grpo_probe.notes import Note, warning

CEILING = "best_reward"
_ROUNDING = 1e-6  # of the rewards' size


def with_ceiling(
    rows: pl.DataFrame, name: str, best_reward: float | str | None
) -> tuple[pl.DataFrame, list[Note]]:
    """The rows with a column CEILING. `best_reward` is a number, or the name of another column.

    A ceiling that some episode has passed is none, and gives a warning instead.
    """
    rows = rows.drop(CEILING, strict=False)
    if best_reward is None or (isinstance(best_reward, str) and best_reward not in rows):
        return rows, []
    ceiling = pl.col(best_reward) if isinstance(best_reward, str) else pl.lit(best_reward)
    ceiling = ceiling.cast(pl.Float64).fill_nan(None)
    reward = pl.col("reward")
    above = rows.filter(reward - ceiling > _ROUNDING * reward.abs().max())["reward"]
    if len(above):
        figures = {"reward": name, "best_reward": best_reward, "highest": above.max()}
        return rows, [warning("best-reward-passed", episodes=len(above), **figures)]
    return rows.with_columns(ceiling.alias(CEILING)), []
