"""Prepare rows for analysis. The plan's seeds and those that are added get the same treatment."""

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from grpo_probe.errors import InputError
from grpo_probe.notes import Note, warning
from grpo_probe.probe.analysis.measure.groups import with_groups

LARGEST_REWARD = 1e100  # its square must stay finite
_IS_USABLE = pl.col("reward").is_between(-LARGEST_REWARD, LARGEST_REWARD)
_LEAST_RELATIVE_GAP = 0.01
_MOST_NAMED = 5


class PreparedRows(NamedTuple):
    rows: pl.DataFrame  # sorted into groups, with a null for each reward that cannot be used
    gap: float | None  # between the reward's values, if it has only two
    warnings: list[Note]


def split_by_cell(rows: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Slices of prepared rows, which share their memory."""
    parts, first = {}, 0
    for name, count in rows.group_by("cell", maintain_order=True).len().iter_rows():
        parts[name] = rows.slice(first, count)
        first += count
    return parts


def prepare(rows: pl.DataFrame, reward: str, unit: str, effect: float | None) -> PreparedRows:
    """Group the rows. If the reward has only two values, the higher one counts as a success."""
    warnings: list[Note] = []
    grouped = with_groups(rows, warnings)
    warnings += _unusable_rewards(grouped)
    rows = grouped.with_columns(reward=pl.when(_IS_USABLE).then("reward"))
    if 2 * rows["reward"].count() < grouped["reward"].is_finite().sum():
        raise InputError(f"{reward}: most values pass {LARGEST_REWARD:g}; rescale them.")
    rows = _with_solved_at_reset(rows)
    # A reward with a unit is continuous, even if a tiny run happens to show only two values of it.
    ends = None if unit else _two_values(rows["reward"], effect)
    if ends is None:
        return PreparedRows(rows, None, warnings)
    low, high = ends
    is_higher = pl.col("reward") == high
    clashes = rows.select((pl.col("success") != is_higher).sum()).item()
    if clashes:
        warnings.append(warning("reward-against-success-flag", rows=clashes))
    else:
        rows = rows.with_columns(success=is_higher)
    return PreparedRows(rows.with_columns(is_two_valued=True), high - low, warnings)


def _with_solved_at_reset(rows: pl.DataFrame) -> pl.DataFrame:
    """Some envs say nothing of success at reset. Their solved starts all succeed at tick 1."""
    if not rows.select((pl.col("ticks") > 1).any()).item():
        return rows
    at_once = ((pl.col("ticks") == 1) & pl.col("success")).fill_null(False).all().over("group")
    return rows.with_columns(pl.col("solved_at_reset").fill_null(at_once))


def _two_values(rewards: pl.Series, effect: float | None) -> tuple[float, float] | None:
    values = rewards.drop_nulls().unique().sort()
    if len(values) != 2:
        return None
    low, high = values
    # Two values that lie closer than this cannot spread as far as the bar.
    least_gap = effect / 2 if effect else _LEAST_RELATIVE_GAP * max(abs(low), abs(high))
    return (low, high) if (low, high) == (0, 1) or high - low >= least_gap else None


def _unusable_rewards(rows: pl.DataFrame) -> Iterator[Note]:
    unusable = rows.filter(~_IS_USABLE.fill_null(False))
    if unusable.height:
        # JSON has no NaN or infinity, so the reward is given as text.
        what = pl.coalesce("failure", pl.col("reward").cast(pl.String).str.to_lowercase())
        first = unusable.head(_MOST_NAMED).select("cell", "start", "draw", value=what)
        yield warning("unusable-rewards", count=unusable.height, first=first.to_dicts())
