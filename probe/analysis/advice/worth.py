"""What one cell's forecasts come to: train it, park it, or neither yet."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from grpo_probe.probe.analysis.forecast.results import Forecast
from grpo_probe.probe.analysis.results import CellReads
from grpo_probe.probe.analysis.signal.findings import ReadsOfCell, supported_methods
from grpo_probe.probe.methods import with_gradient

ParkCause: TypeAlias = Literal[
    "draws-alike",
    "no-room",
    "gain-under-effect",
    "usually-solved",
    "reward-against-goal",
    "ends-below-another-policy",
]
LIKELY_ENOUGH_TO_TRAIN = 0.75
LIKELY_ENOUGH_FOR_A_TASK = 0.5  # to keep it in a training that runs anyway
FEWEST_STARTS = 6  # with fewer, the spread has no interval
FEWEST_GROUPS_TO_PARK = 15  # fewer would too often miss the best episodes


def methods_to_train_by(reads: ReadsOfCell, forecasts: Mapping[str, Forecast]) -> list[str]:
    """The methods with a signal and a gain worth having, the best first."""
    supported = supported_methods(reads)
    # A gradient read speaks for a trainer, and any other only for the signal.
    supported = with_gradient(supported) or supported
    worthy = [name for name in supported if _is_worth_training(reads, forecasts[name])]
    return sorted(worthy, key=lambda name: (forecasts[name].end, reads[name].z), reverse=True)


def _is_worth_training(reads: ReadsOfCell, forecast: Forecast) -> bool:
    """Whether the whole is likely to gain, or one task that has a signal of its own."""
    shown = {task for read in reads.values() for task in read.learnable_tasks}
    chances = [forecast, *(forecast.tasks[task] for task in shown & forecast.tasks.keys())]
    return any(chance.is_worth_having(LIKELY_ENOUGH_TO_TRAIN) for chance in chances)


def why_parked(
    cell: CellReads, reads: ReadsOfCell, forecasts: Mapping[str, Forecast], effect: float | None
) -> ParkCause | None:
    """The reason why the budget would not pay by any method, if there is one."""
    if reads:
        is_flat = all(r.finding == "not-detected" and not r.varied_groups for r in reads.values())
    else:
        is_flat = cell.groups >= FEWEST_STARTS and not cell.max_std
    if is_flat:
        return "draws-alike"
    groups = max([cell.groups, *(read.groups for read in reads.values())])
    if groups < FEWEST_GROUPS_TO_PARK or not forecasts or not effect:
        return None
    for forecast in forecasts.values():
        if not forecast.lies_below(effect):
            return None
        if any(task.is_worth_having(LIKELY_ENOUGH_FOR_A_TASK) for task in forecast.tasks.values()):
            return None
    has_no_room = all(each.has_ceiling and each.room < effect for each in forecasts.values())
    return "no-room" if has_no_room else "gain-under-effect"
