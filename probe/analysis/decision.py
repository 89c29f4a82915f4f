"""The decision rule, with no wording around it."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from grpo_probe.probe.analysis.results import CellReads, Decision, Thresholds
from grpo_probe.probe.cells import Family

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
    noise_floor: float = 0.0
    noise_floor_mixed: float = 0.0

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
            cell.noise_floor or 0.0,
            cell.noise_floor_mixed or 0.0,
        )


def clears(cell: Standing, thresholds: Thresholds) -> bool | None:
    """Whether the spread reaches the bar, over and above any noise floor."""
    if thresholds.two_valued:
        return _stands_out(cell.mixed_fraction or 0, cell.noise_floor_mixed, MIXED_BAR)
    if thresholds.bar is None:
        return None
    return _stands_out(cell.spread, cell.noise_floor, thresholds.bar)


def _stands_out(signal: float, floor: float, bar: float) -> bool:
    # A floor far above the bar would pass it by luck alone, so the signal must also double it.
    return signal >= floor + max(bar, floor)


def costs_too_much(cell: Standing, thresholds: Thresholds) -> bool:
    """Whether the cost's interval lies wholly below the floor."""
    floor = thresholds.cost_floor
    return cell.cost_high is not None and floor is not None and cell.cost_high < floor


def qualifies(cell: Standing, thresholds: Thresholds) -> bool:
    if not clears(cell, thresholds):
        return False
    return cell.family == "flow" or not costs_too_much(cell, thresholds)


def is_near_binary(cell: Standing, thresholds: Thresholds) -> bool:
    """Whether the median hides groups that do mix success and failure."""
    mixes = _stands_out(cell.mixed_fraction or 0, cell.noise_floor_mixed, MIXED_BAR)
    return cell.varies and not clears(cell, thresholds) and mixes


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
