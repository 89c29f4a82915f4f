"""Speak where the tables of endings and of action ranges stand out."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from grpo_probe.notes import Note, caution, hint
from grpo_probe.probe.analysis.measure.endings import ending_table
from grpo_probe.probe.analysis.measure.measurements import Measurements
from grpo_probe.probe.analysis.measure.statistics import student_interval
from grpo_probe.probe.analysis.results import ActionRange, Ending, FollowUp
from grpo_probe.probe.plan.frozen import plan_hash

_NEARLY_ALL = 0.9
_FEWEST_EPISODES = 5
_LAST_PART = 0.25  # of the time limit
_TINY_SHARE = 0.02  # of an action value's range
_LEAST_ONE_SIDED_SHARE = 0.25
_SURE = 0.005
_VERIFY = FollowUp(verb="verify")


def about_endings(measured: Measurements, cell: str, is_rare: bool) -> Iterator[Note]:
    """Hints for a cell and its anchor, where most episodes fail. If `is_rare`, nearly all do."""
    if cell not in measured.ended_rows:
        return
    names = dict.fromkeys([cell, measured.cells[cell].anchor])
    rows = pl.concat(measured.ended_rows[n] for n in names if n in measured.ended_rows)
    endings = ending_table(rows)
    failures = sum(each.episodes for kind, each in endings.items() if kind != "success")
    ended, timed_out = endings.get("terminated"), endings.get("time-limit")
    if failures < _FEWEST_EPISODES:
        return
    if is_rare and ended and ended.episodes >= _NEARLY_ALL * failures:
        yield hint(
            "terminated-early",
            cell,
            count=ended.episodes,
            episodes=len(rows),
            ticks=(ended.fewest_ticks, ended.most_ticks),
            follow_up=FollowUp(verb="replay", settings=measured.first_group_of(cell)),
        )
    if timed_out and timed_out.episodes >= _NEARLY_ALL * failures:
        yield from _cut_off(measured, cell, rows.filter(ending="success"), timed_out, failures)


def _cut_off(
    measured: Measurements, cell: str, successes: pl.DataFrame, timed_out: Ending, failures: int
) -> Iterator[Note]:
    """Successes that crowd against the time limit are the front of many more."""
    frozen, ticks = measured.table.frozen, successes["ticks"]
    if frozen is None or not successes["terminated"].any():  # their ticks then do not date them
        return
    last_ticks = max(1, round(_LAST_PART * timed_out.most_ticks))
    late = int((ticks > timed_out.most_ticks - last_ticks).sum())
    if late < max(_FEWEST_EPISODES, len(ticks) / 2):
        return
    plan = frozen.plan
    longer: dict[str, Any] = {}  # an env's own limit cannot be raised from here
    if plan.max_ticks == timed_out.most_ticks:
        longer = {"max_ticks": 2 * plan.max_ticks}
    elif plan.episode_seconds:
        longer = {"episode_seconds": 2 * plan.episode_seconds}
    out = {"out": f"runs/{plan_hash(plan)}-longer"}
    yield hint(
        "time-limit",
        cell,
        timed_out=timed_out.episodes,
        failures=failures,
        limit=timed_out.most_ticks,
        late=late,
        successes=len(ticks),
        last_ticks=last_ticks,
        follow_up=FollowUp(verb="run", settings=longer | out) if longer else None,
    )


def about_actions(measured: Measurements, cell: str) -> Iterator[Note]:
    """A hint on the action values that keep to a small part of their range, or to one half."""
    ranges = measured.action_ranges.get(cell, [])
    narrow = [
        {"index": index, "used": each.used, "allowed": each.allowed}
        for index, each in enumerate(ranges)
        if _stands_out(each)
    ]
    if narrow:
        yield hint("narrow-actions", cell, values=narrow, follow_up=_VERIFY)


def _stands_out(action: ActionRange) -> bool:
    (low, high), (least, most) = action.used, action.allowed
    if least is None or most is None or most <= least:
        return False
    share, middle = (high - low) / (most - least), (least + most) / 2
    is_one_sided = least < 0 < most and (low >= middle or high <= middle)
    return share < _TINY_SHARE or (is_one_sided and share >= _LEAST_ONE_SIDED_SHARE)


def ending_early_pays(cell: str, measured: Measurements) -> Iterator[Note]:
    """A caution if, from one start, episodes that the env ends without success earn more."""
    rows = measured.ended_rows.get(cell)
    if rows is None:
        return
    early, reward = pl.col("ending") == "terminated", pl.col("reward")
    by_start = rows.group_by("group", maintain_order=True).agg(
        early=reward.filter(early).mean(), others=reward.filter(~early).mean()
    )
    leads = (by_start["early"] - by_start["others"]).drop_nulls().to_numpy()
    if len(leads) >= _FEWEST_EPISODES and student_interval(leads, _SURE)[0] > 0:
        yield caution(
            "ending-early-pays",
            cell,
            early=rows.filter(early)["reward"].mean(),
            others=rows.filter(~early)["reward"].mean(),
            unit=measured.unit,
            has_success=rows["is_solved"].count() > 0,
        )
