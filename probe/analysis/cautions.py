"""Cautions: what a user should know before acting on the decision. They never change it."""

from collections.abc import Iterator, Mapping

import numpy as np
import polars as pl

from grpo_probe.errors import first_few
from grpo_probe.probe.analysis.decision import MIXED_BAR
from grpo_probe.probe.analysis.groups import Groups
from grpo_probe.probe.analysis.results import Caution, CellReads, Stability, Verdict
from grpo_probe.probe.analysis.stability import (
    MOST_GROWTH,
    SETTLED_AT,
    Contest,
    turned_by_studentising,
)
from grpo_probe.probe.analysis.verdict import CEILING_ABOVE
from grpo_probe.text import shorten

_ASSUMED_DRAWS = 8


def cautions(
    verdict: Verdict,
    cells: Mapping[str, CellReads],
    contest: Contest,
    stability: Stability | None,
    unit: str,
) -> list[Caution]:
    """The cautions for the cells to train, or for all if there is none."""
    names = verdict.order or list(contest.standings)
    found = []
    if stability is not None and stability.agreement < SETTLED_AT:
        found += [("fragile", name, _fragile(stability)) for name in verdict.order[:1] or names]
    turned = {} if verdict.decision == "invalid" else turned_by_studentising(contest)
    for name, (low, high) in turned.items():
        text = (
            f"A studentised interval on the cost of {name}, [{low:+.3g}, {high:+.3g}]{unit}, "
            "would change the verdict. It is the safer one under a long tail; add seeds."
        )
        found.append(("wide-cost", name if name in names else names[0], text))
    for name in names:
        about = _about_cell(cells[name], contest.groups[name], unit, contest.thresholds.two_valued)
        found += [(code, name, text) for code, text in about]
    return [Caution(code=code, cell=cell, text=text) for code, cell, text in found]


def _fragile(stability: Stability) -> str:
    remedy = f"About {stability.seeds_to_settle} seeds would settle it."
    if stability.seeds_to_settle is None:
        remedy = f"It is a tie that even {MOST_GROWTH} times the seeds would not settle."
    return (
        f"Only {int(100 * stability.agreement)}% of seed resamples give the same decision and "
        f"first cell. {remedy}"
    )


def _about_cell(
    cell: CellReads, groups: Groups, unit: str, two_valued: bool
) -> Iterator[tuple[str, str]]:
    if cell.variance and (share := cell.variance.knock_aways or 0) > 0.5:
        yield (
            "knock-away",
            (
                f"{share:.0%} of the within-group variance goes when the {cell.guards.knock_aways} "
                "knock-aways are removed. Training may teach the arm only to keep off the object."
            ),
        )
    rate, mixed = cell.success_rate, cell.mixed_fraction
    if rate is not None and mixed is not None and mixed < MIXED_BAR and rate < 0.5:
        meaning = (
            "there is little to learn from" if two_valued else "any spread is in shaping alone"
        )
        yield (
            "no-success",
            (
                f"{mixed:.0%} of groups mix success and failure, and {1 - rate:.0%} of episodes "
                f"fail: {meaning}."
            ),
        )
    if rate is not None and rate > CEILING_ABOVE:
        yield "at-ceiling", f"{rate:.0%} of episodes succeed, so what spread is left is polish."
    if (cell.unearned_share or 0) > 0.5:
        yield (
            "unearned",
            (
                f"{cell.unearned_share:.0%} of the positive advantage goes to progress made "
                "without a grasp. Read it again with --reward grasped_progress_cm."
            ),
        )
    if groups.draws < _ASSUMED_DRAWS:
        yield (
            "few-draws",
            (
                f"Groups have {groups.draws} draws. The thresholds assume {_ASSUMED_DRAWS}, and "
                "smaller groups show less spread."
            ),
        )
    if cell.cost is None:
        yield (
            "no-anchor",
            "The competence cost could not be read: it needs an anchor at two or more seeds.",
        )
    if twins := _shared_starts(groups):
        yield (
            "duplicate-starts",
            (f"Some seeds gave one start, and count as one group: {first_few(twins, most=3)}."),
        )
    if text := _failures(cell, groups, unit):
        yield "failures", text


def _shared_starts(groups: Groups) -> list[str]:
    if (groups.rows["seed"] == groups.rows["start"]).all():
        return []
    seeds = groups.rows.group_by("start", maintain_order=True).agg(pl.col("seed").unique().sort())
    return [
        f"({first_few(map(shorten, each))})" for each in seeds["seed"].to_list() if len(each) > 1
    ]


def _failures(cell: CellReads, groups: Groups, unit: str) -> str | None:
    if not cell.broken and not cell.undecoded:
        return None

    def spread(some: Groups) -> str:
        return f"{np.median(some.stds):.3g}{unit}" if some else "unknown"

    without = groups.where(pl.col("decode_failures").fill_null(0) == 0)
    every_row = groups.every_row.with_columns(reward=pl.coalesce("reward", "last_reward"))
    has_scores = every_row.filter(pl.col("failure").is_not_null())["reward"].null_count() == 0
    counted = spread(Groups.of(every_row)) if has_scores else "unknown, as they have no reward,"
    how = " (scored where they broke)" if cell.broken and has_scores else ""
    return (
        f"{cell.broken} episodes broke, and {cell.undecoded} held token sequences that did not "
        f"decode. The spread is {counted} with them{how} and {spread(without)} without."
    )
