"""Paired differences between the policies of one run."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from grpo_probe.probe.analysis.measure.strata import Strata
from grpo_probe.probe.analysis.results import Comparison, Difference
from grpo_probe.probe.plan.cells import Cell
from grpo_probe.probe.table import Table

_ALL_PAIRS_UP_TO = 6


def compare_policies(
    table: Table, rows_by_cell: Mapping[str, pl.DataFrame], gap: float | None
) -> list[Comparison]:
    """Every pair of policies, or each against the first if there are many.

    `gap` lies between a reward's only two values.
    """
    cells = table.frozen.cells_by_policy if table.frozen else []
    by_policy = _by_policy([cell for cell in cells if cell.name in rows_by_cell])
    pairs = list(itertools.combinations(by_policy, 2))
    if len(by_policy) > _ALL_PAIRS_UP_TO:
        pairs = pairs[: len(by_policy) - 1]
    found = (_compare(*names, rows_by_cell, gap) for pair in pairs for names in _alike(*pair))
    return [each for each in found if each is not None]


def identical_policies(cells: Sequence[Cell], rows: pl.DataFrame) -> Iterator[tuple[str, str, int]]:
    """A cell of each policy that acts just as an earlier one, that one's cell, and the episodes."""
    by_policy = _by_policy(cells)
    if len(by_policy) < 2:
        return
    ordered = rows.drop_nulls("action_digest").sort("task", "seed", "draw").group_by("cell")
    actions = dict(ordered.agg("action_digest").iter_rows())
    for place, ours in enumerate(by_policy):
        for theirs in by_policy[:place]:
            shared = [key for key in ours if {ours[key], theirs.get(key)} <= actions.keys()]
            if shared and all(actions[ours[key]] == actions[theirs[key]] for key in shared):
                episodes = sum(len(actions[ours[key]]) for key in shared)
                yield ours[shared[-1]], theirs[shared[-1]], episodes
                break


def _by_policy(cells: Sequence[Cell]) -> list[dict[str, str]]:
    """For each of several policies, its cells by their samplers."""
    found: dict[str, dict[str, str]] = {}
    for cell in cells:
        prefix, _, sampler = cell.name.rpartition("/")
        if prefix and cell.repeats_of is None:
            found.setdefault(prefix, {})[sampler] = cell.name
    return list(found.values())


def _alike(baseline: dict[str, str], other: dict[str, str]) -> list[tuple[str, str]]:
    """The cells of one sampler. Policies of two kinds have none, and meet in their first cells."""
    shared = [(other[sampler], baseline[sampler]) for sampler in baseline if sampler in other]
    return shared or [(_first(other), _first(baseline))]


def _first(cells: dict[str, str]) -> str:
    """A policy that samples by itself has a `no-noise` cell too, but that is only one draw."""
    return cells.get("sampled") or next(iter(cells.values()))


def _compare(
    cell: str, baseline: str, rows_by_cell: Mapping[str, pl.DataFrame], gap: float | None
) -> Comparison | None:
    ours, theirs = (
        rows_by_cell[name]
        .drop_nulls("reward")
        .group_by("group", maintain_order=True)
        .agg(pl.col("task", "seed").first(), pl.col("reward", "success").mean())
        for name in (cell, baseline)
    )
    paired = ours.join(theirs, "group", suffix="_baseline", maintain_order="left")

    def difference(measure: str, bound: float | None) -> Difference | None:
        change = pl.col(measure) - pl.col(f"{measure}_baseline")
        known = paired.select("task", "seed", change=change).drop_nulls("change")
        if known.height < 2:  # one start has no interval
            return None
        changes = known["change"].to_numpy()
        return Difference(mean=changes.mean(), ci95=Strata.of(known).mean_interval(changes, bound))

    reward = difference("reward", gap)
    if reward is None:
        return None
    success = difference("success", 1.0)
    return Comparison(
        cell=cell, baseline=baseline, starts=paired.height, reward=reward, success=success
    )
