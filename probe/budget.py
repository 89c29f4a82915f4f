"""The pace tripwire: stop at a cell's end if the rest of the plan will not fit."""

from collections.abc import Mapping
from datetime import timedelta

from grpo_probe.errors import first_few


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))


def reason_to_stop(
    budget_s: float, spent_s: float, seconds_per_episode: float, episodes_left: Mapping[str, int]
) -> str | None:
    """`episodes_left` is by cell, in running order."""
    projected_s, fitting = spent_s, []
    for name, episodes in episodes_left.items():
        projected_s += episodes * seconds_per_episode
        if projected_s <= budget_s:
            fitting.append(name)
    if projected_s <= budget_s or not episodes_left:
        return None
    return (
        f"Stopping: at this pace the plan takes {duration(projected_s)}, and the budget is "
        f"{duration(budget_s)}. Of the cells left, {first_few(fitting, most=12) or 'none'} would "
        f"fit; all would with --budget-hours {1.2 * projected_s / 3600:.2g}."
    )
