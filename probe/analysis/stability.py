"""Would the verdict stand with other seeds, or with a more careful interval?"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from grpo_probe.arrays import Array
from grpo_probe.probe.analysis import statistics
from grpo_probe.probe.analysis.decision import Standing, decide, qualifies
from grpo_probe.probe.analysis.groups import Groups
from grpo_probe.probe.analysis.results import Stability, Thresholds

SETTLED_AT = 0.8
MOST_GROWTH = 64
_RESAMPLES = 1_000
_FEWEST_RESAMPLES = 50
_VALUES_IN_ALL = 5_000_000


class Contest(NamedTuple):
    """All that went into a decision."""

    standings: Mapping[str, Standing]
    groups: Mapping[str, Groups]
    thresholds: Thresholds
    is_partial: bool


def stability(contest: Contest) -> Stability:
    """Resample the seeds, the same way for every cell, and decide again each time."""
    starts = pl.concat([contest.groups[name].starts for name in contest.standings]).unique().sort()
    ours = _outcome(list(contest.standings.values()), contest)
    outcomes = _resampled_outcomes(contest, starts, len(starts))
    agreement, seeds = outcomes[ours] / outcomes.total(), len(starts)
    if agreement >= SETTLED_AT:
        return Stability(agreement=agreement, seeds_to_settle=None)
    while (seeds := 2 * seeds) <= MOST_GROWTH * len(starts):
        outcomes = _resampled_outcomes(contest, starts, seeds)
        if max(outcomes.values()) >= SETTLED_AT * outcomes.total():
            return Stability(agreement=agreement, seeds_to_settle=seeds)
    return Stability(agreement=agreement, seeds_to_settle=None)


def turned_by_studentising(contest: Contest) -> dict[str, tuple[float, float]]:
    """The cells whose studentised cost interval changes the verdict, with that interval."""
    standings, thresholds = dict(contest.standings), contest.thresholds
    turned = {}
    for name, cell in contest.standings.items():
        if cell.cost_high is not None and cell.family != "flow":
            interval = statistics.studentised_interval(contest.groups[name].costs)
            standings[name] = cell._replace(cost_high=interval[1])
            if qualifies(standings[name], thresholds) != qualifies(cell, thresholds):
                turned[name] = interval
    before, after = (
        decide(list(each.values()), thresholds, contest.is_partial)
        for each in (contest.standings, standings)
    )
    return turned if before != after else {}


def _outcome(cells: list[Standing], contest: Contest) -> tuple[str, ...]:
    decision, order = decide(cells, contest.thresholds, contest.is_partial)
    return decision, *order[:1]


def _resampled_outcomes(
    contest: Contest, starts: pl.Series, seeds: int
) -> Counter[tuple[str, ...]]:
    every_group = sum(len(contest.groups[name]) for name in contest.standings)
    cost = every_group + 200 * len(contest.standings)
    count = int(np.clip(_VALUES_IN_ALL // cost, _FEWEST_RESAMPLES, _RESAMPLES))
    places = {
        name: starts.search_sorted(contest.groups[name].starts).to_numpy()
        for name in contest.standings
    }
    rng, block = np.random.default_rng(0), max(1, 1_000_000 // len(starts))
    outcomes: Counter[tuple[str, ...]] = Counter()
    for done in range(0, count, block):
        shares = np.full(len(starts), 1 / len(starts))
        weights = rng.multinomial(seeds, shares, size=min(block, count - done))
        by_cell = [
            _standings(cell, contest.groups[name], weights[:, places[name]])
            for name, cell in contest.standings.items()
        ]
        for cells in zip(*by_cell, strict=True):
            outcomes[_outcome([cell for cell in cells if cell], contest)] += 1
    return outcomes


def _standings(cell: Standing, groups: Groups, weights: Array) -> list[Standing | None]:
    """The cell in each resample. `weights`, (resamples, groups), counts each group's copies."""
    sizes = weights.sum(axis=1)
    shares = weights / np.maximum(sizes, 1)[:, None]
    spreads = _weighted_medians(groups.stds, weights)
    mixed = [None] * len(sizes) if groups.mixed is None else weights @ groups.mixed / sizes.clip(1)
    highs: list[float | None] | Array = [None] * len(sizes)
    if cell.cost_high is not None:
        highs = _upper_ends(groups.costs, weights[:, ~np.isnan(groups.anchor_rewards)])
    columns = zip(
        sizes, spreads, shares @ groups.stds, mixed, shares @ groups.means, highs, strict=True
    )
    return [
        cell._replace(
            spread=spread, varies=std > 0, mixed_fraction=mix, mean_reward=mean, cost_high=high
        )
        if size
        else None
        for size, spread, std, mix, mean, high in columns
    ]


def _weighted_medians(values: Array, weights: Array) -> Array:
    order = values.argsort()
    twice_below = 2 * weights[:, order].cumsum(axis=1)
    total = twice_below[:, -1:] // 2
    lower, upper = (twice_below >= total).argmax(axis=1), (twice_below > total).argmax(axis=1)
    return np.asarray((values[order][lower] + values[order][upper]) / 2)


def _upper_ends(costs: Array, weights: Array) -> Array:
    """The normal interval that the percentile bootstrap approaches."""
    sizes, centred = weights.sum(axis=1).clip(1), costs - costs.mean()
    means = weights @ centred / sizes
    variances = (weights @ centred**2 / sizes - means**2).clip(0)
    return np.asarray(costs.mean() + means + statistics.NORMAL_975 * np.sqrt(variances / sizes))
