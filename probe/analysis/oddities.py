"""Warnings about rows that can be read, but perhaps not as the user expects."""

from collections.abc import Iterator

import polars as pl

from grpo_probe.errors import first_few
from grpo_probe.probe.analysis.groups import Groups
from grpo_probe.probe.analysis.variance import penalises_success
from grpo_probe.text import shorten


def about_groups(groups: Groups) -> Iterator[str]:
    if groups.left_out:
        yield (
            f"{groups.left_out} of {len(groups) + groups.left_out} groups had under two finite "
            "rewards, and were left out."
        )
    if 2 * groups.rows["saturated"].sum() > groups.rows.height:
        yield (
            "in most episodes every action lay on a limit of the env's range, which hides the "
            "noise. Check the actions' scale, and that to_actions uses the sample."
        )
    if groups.anchors is not None and len(groups.costs) < len(groups):
        yield (
            f"only {len(groups.costs)} of {len(groups)} groups have an anchor, and the cost rests "
            "on those."
        )
    if penalises_success(groups):
        yield (
            "successes earn less than failures from the same start, so training would teach "
            "failure. That happens when success cuts a return short; choose another --reward."
        )


def about_rewards(rows: pl.DataFrame) -> list[str]:
    missing = rows.filter(~pl.col("reward").is_finite().fill_null(False))
    if missing.is_empty():
        return []
    named = [
        f"{cell} seed {shorten(seed)}{'' if draw is None else f' draw {draw}'} "
        f"({failure or ('missing' if reward is None else reward)})"
        for cell, seed, draw, reward, failure in missing.head(5)
        .select("cell", "seed", "draw", "reward", "failure")
        .iter_rows()
    ]
    more = f" and {missing.height - len(named)} more" if missing.height > len(named) else ""
    return [f"{missing.height} non-finite rewards were left out: {first_few(named)}{more}."]
