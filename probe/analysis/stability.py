"""How easily the registered verdict would turn: on other seeds, or on a wider interval."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl

from grpo_probe.arrays import Array
from grpo_probe.probe.analysis.measure import statistics
from grpo_probe.probe.analysis.measure.groups import Groups
from grpo_probe.probe.analysis.measure.measurements import Measurements
from grpo_probe.probe.analysis.measure.strata import Strata
from grpo_probe.probe.analysis.registered import Candidate, candidates_of, decide, qualifies
from grpo_probe.probe.analysis.results import Stability

_RESAMPLES, _FEWEST_RESAMPLES = 1_000, 50
_VALUES_IN_ALL, _VALUES_AT_ONCE = 5_000_000, 1_000_000


def stability(measured: Measurements) -> Stability | None:
    """Resample the seeds, the same way for every cell and task, and decide again each time."""
    candidates = candidates_of(measured.planned_cells)
    if not candidates or measured.thresholds.bar is None:
        return None

    def decision_and_first_cell(cells: Sequence[Candidate]) -> tuple[str, ...]:
        decision, order = decide(cells, measured.thresholds, bool(measured.not_run))
        return decision, *order[:1]

    groups = [measured.groups[cell.name] for cell in candidates]
    is_a_suite = all(Strata.of(each.starts).is_a_suite for each in groups)
    units = [each.starts["seed"] if is_a_suite else each.keys for each in groups]
    keys = pl.concat(units).unique().sort()
    columns = [keys.search_sorted(each).to_numpy() for each in units]
    work_per_resample = sum(len(each) + 200 for each in groups)
    count = int(np.clip(_VALUES_IN_ALL // work_per_resample, _FEWEST_RESAMPLES, _RESAMPLES))
    block = max(1, _VALUES_AT_ONCE // max(len(keys), *map(len, units)))
    rng, shares = np.random.default_rng(0), np.full(len(keys), 1 / len(keys))
    found: Counter[tuple[str, ...]] = Counter()
    for done in range(0, count, block):
        weights = rng.multinomial(len(keys), shares, size=min(block, count - done))
        by_cell = map(_resampled, candidates, groups, (weights[:, each] for each in columns))
        for cells in zip(*by_cell, strict=True):
            found[decision_and_first_cell([cell for cell in cells if cell])] += 1
    return Stability(agreement=found[decision_and_first_cell(candidates)] / count)


def turned_by_wider_cost(measured: Measurements) -> dict[str, float]:
    """The cells whose full cost interval would change the verdict, each with its upper end."""
    registered, thresholds = candidates_of(measured.planned_cells), measured.thresholds
    widened, turned = [], {}
    for cell in registered:
        cost = measured.planned_cells[cell.name].cost
        if cost is None or cell.cost_high is None:
            widened.append(cell)
            continue
        widened.append(cell._replace(cost_high=cost.ci95[1]))
        if qualifies(widened[-1], thresholds) != qualifies(cell, thresholds):
            turned[cell.name] = cost.ci95[1]
    is_partial = bool(measured.not_run)
    if decide(widened, thresholds, is_partial) == decide(registered, thresholds, is_partial):
        return {}
    return turned


def _resampled(cell: Candidate, groups: Groups, weights: Array) -> list[Candidate | None]:
    """The cell in each resample. `weights`, (resamples, groups), counts each group's copies."""
    sizes = weights.sum(axis=1)
    shares = weights / np.maximum(sizes, 1)[:, None]
    spreads = statistics.weighted_medians(groups.stds, weights)
    mixed = [None] * len(sizes) if groups.mixed is None else weights @ groups.mixed / sizes.clip(1)
    highs: list[float | None] | Array = [None] * len(sizes)
    if cell.cost_high is not None:
        highs = statistics.normal_upper_ends(
            groups.costs, weights[:, ~np.isnan(groups.anchor_rewards)]
        )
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
