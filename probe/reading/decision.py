"""The decision rule, with no wording around it."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from grpo_probe.probe.cells import Family
from grpo_probe.probe.reading.results import CellReads, Decision, Thresholds

MIXED_BAR = 0.2


class Standing(NamedTuple):
    """All that the rule needs to know of a cell."""

    name: str
    family: Family | None
    has_log_prob: bool | None
    spread: float
    varies: bool
    mixed_fraction: float | None
    mean_reward: float
    cost_high: float | None  # the upper end of the cost's interval

    @classmethod
    def of(cls, name: str, cell: CellReads) -> Self:
        assert cell.median_std is not None and cell.mean_reward is not None
        return cls(
            name,
            cell.family,
            cell.has_log_prob,
            cell.median_std,
            bool(cell.median_std or cell.max_std),
            cell.mixed_fraction,
            cell.mean_reward,
            None if cell.cost is None else cell.cost.ci95[1],
        )


def clears(spread: float, mixed_fraction: float | None, thresholds: Thresholds) -> bool | None:
    if thresholds.two_valued:
        return (mixed_fraction or 0) >= MIXED_BAR
    return None if thresholds.bar is None else spread >= thresholds.bar


def costs_too_much(cell: Standing, thresholds: Thresholds) -> bool:
    """Whether the cost's interval lies wholly below the floor."""
    floor = thresholds.cost_floor
    return cell.cost_high is not None and floor is not None and cell.cost_high < floor


def qualifies(cell: Standing, thresholds: Thresholds) -> bool:
    if not clears(cell.spread, cell.mixed_fraction, thresholds):
        return False
    return cell.family == "flow" or not costs_too_much(cell, thresholds)


def is_near_binary(cell: Standing, thresholds: Thresholds) -> bool:
    """Whether the median hides groups that do mix success and failure."""
    missed = not clears(cell.spread, cell.mixed_fraction, thresholds)
    return missed and cell.varies and (cell.mixed_fraction or 0) >= MIXED_BAR


def decide(
    cells: Sequence[Standing], thresholds: Thresholds, is_partial: bool = False
) -> tuple[Decision, list[str]]:
    """The decision on a valid run, and the cells to train, first to last."""
    has_scale = thresholds.bar is not None and thresholds.cost_floor is not None
    if not cells or (not has_scale and any(cell.varies for cell in cells)):
        return "undecided", []
    order = []
    for family in ("ar", "flow", None):
        rivals = [cell for cell in cells if cell.family == family and qualifies(cell, thresholds)]
        if rivals:
            order.append(max(rivals, key=_merit).name)
    if order:
        return "train", order
    if is_partial or any(is_near_binary(cell, thresholds) for cell in cells):
        return "undecided", []
    return "park", []


def _merit(cell: Standing) -> tuple[bool, float, float, str]:
    # Only a flow sampler with a log-prob can be trained through, so it goes first.
    trainable = cell.family != "flow" or cell.has_log_prob is not False
    return trainable, cell.mean_reward, cell.spread, cell.name
