"""How to spend the budget: the groups for each step, the draws for each group, and the noise."""

import math

from grpo_probe.probe.analysis.forecast.results import Recipe
from grpo_probe.probe.analysis.forecast.summary import ProbeSummary
from grpo_probe.probe.analysis.results import Learnability
from grpo_probe.probe.table import CellInfo, Table

_DRAWS = 8, 16, 32
_VARIED_SHARE = 1 / 3
_FEWEST_GROUPS, _FEWEST_STEPS = 8, 100


def recipe_for(
    table: Table, name: str, summary: ProbeSummary, read: Learnability, episodes: int
) -> Recipe:
    draws, scale = draws_for(summary), noise_scale(read)
    # A group of more draws is as much less noisy.
    wanted = math.inf if scale is None else scale * summary.draws / draws
    groups = max(_FEWEST_GROUPS, min(wanted, episodes / draws / _FEWEST_STEPS))
    cell = next(each for each in table.cells if each.name == name)
    levels = {_noise_level(each) for each in table.cells if _are_rivals(table, cell, each)}
    return Recipe(
        groups=2 ** round(math.log2(groups)),
        draws=draws,
        noise_scale=scale,
        noise_level=_noise_level(cell),
        noise_levels_probed=sorted(filter(None, levels)),
    )


def noise_scale(read: Learnability) -> float | None:
    """tr Σ / |G|², from the mean cosine between two groups' updates, |G|² / (|G|² + tr Σ)."""
    if read.finding != "learnable" or not read.cosine or read.cosine < 0:
        return None
    return float(f"{max(1 / read.cosine - 1, 0) * read.groups / read.varied_groups:.2g}")


def draws_for(summary: ProbeSummary) -> int:
    """The fewest with which a third of the groups would hold different rewards."""
    flat = 1 - summary.varied_share
    enough = (k for k in _DRAWS if 1 - flat ** (k / summary.draws) >= _VARIED_SHARE)
    return next(enough, _DRAWS[-1])


def _noise_level(cell: CellInfo) -> float | None:
    if (decoder := cell.decoder) is None:
        return None
    return decoder.temperature or decoder.noise_level or decoder.action_noise or None


def _are_rivals(table: Table, cell: CellInfo, other: CellInfo) -> bool:
    """Whether both are finished cells of one policy."""
    policies = {each.name: each.policy for each in table.frozen.cells} if table.frozen else {}
    return other.is_complete and policies.get(other.name) == policies.get(cell.name)
