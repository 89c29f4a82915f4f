"""How many groups a trainer's filter would keep, at the probe's K and at smaller ones."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from grpo_probe.arrays import Array
from grpo_probe.probe.analysis.measure.groups import Groups
from grpo_probe.probe.analysis.measure.presets import in_success_band, passes_rlpr
from grpo_probe.probe.analysis.results import KeptGroups
from grpo_probe.probe.trainers import PRESETS

BATCH_GROUPS = 64
_SMALLER_GROUPS = (2, 4, 8)
_MOST_SUBSETS = 70  # all of them, at 8 draws
_VALUES_PER_CELL = 200_000


def kept_groups(groups: Groups) -> dict[str, list[KeptGroups]]:
    """For each trainer preset and the RLPR filter, an entry for each K up to the groups' own."""
    found: dict[str, list[KeptGroups]] = {}
    success = groups.rows["success"].cast(float).to_numpy()
    for draws in sorted({k for k in (*_SMALLER_GROUPS, groups.draws) if k <= groups.draws}):
        stds, rates, weights = [], [], []
        for rows in _subsets(groups, draws):
            rewards = groups.rewards[rows]
            stds.append((rewards - rewards[..., :1]).std(axis=-1).ravel())
            rates.append(success[rows].mean(axis=-1).ravel())
            weights.append(np.full(len(stds[-1]), 1 / rows.shape[1]))
        std, rate, weight = map(np.concatenate, (stds, rates, weights))
        filters = {
            name: in_success_band(rate) if preset.success_band else np.ones(len(std), bool)
            for name, preset in PRESETS.items()
            if groups.outcomes is not None or not preset.success_band
        }
        # RLPR's running mean settles on the mean std.
        filters["rlpr"] = passes_rlpr(std, float(np.average(std, weights=weight)))
        for name, kept in filters.items():
            share = round(float(np.average(kept, weights=weight)), 12)
            found.setdefault(name, []).append(
                KeptGroups(
                    draws=draws,
                    kept=share,
                    with_signal=round(float(np.average(kept & (std > 0), weights=weight)), 12),
                    episodes_per_batch=round(BATCH_GROUPS * draws / share) if share else None,
                )
            )
    return found


def share_in_band(groups: Groups, values: Array, band: tuple[float, float]) -> float:
    """The share of groups of K draws whose mean of these (rows,) values lies in the band."""
    means = [values[rows].mean(axis=-1) for rows in _subsets(groups, groups.draws)]
    shares = np.concatenate([in_success_band(each, band).mean(axis=1) for each in means])
    return round(float(shares.mean()), 12)


def _subsets(groups: Groups, draws: int) -> Iterator[Array]:
    """Yield (groups, subsets, draws) row numbers for each size of group. A small one is whole."""
    first_rows = np.cumsum(groups.sizes) - groups.sizes
    affordable = int(np.clip(_VALUES_PER_CELL // len(groups.rewards), 1, _MOST_SUBSETS))
    rng = np.random.default_rng(0)
    for size in np.unique(groups.sizes).tolist():
        firsts = first_rows[groups.sizes == size]
        if math.comb(size, draws) <= affordable:
            chosen = np.array(list(itertools.combinations(range(size), min(size, draws))))
        else:
            chosen = rng.random((len(firsts), affordable, size)).argsort(axis=-1)[..., :draws]
        yield firsts[:, None, None] + chosen
