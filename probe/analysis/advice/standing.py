"""What one cell's forecasts come to: train it, park it, or neither yet."""

from collections.abc import Iterator, Mapping
from typing import Literal, TypeAlias

from grpo_probe.probe.analysis.forecast.results import Forecast
from grpo_probe.probe.analysis.results import CellReads
from grpo_probe.probe.analysis.signal import findings
from grpo_probe.probe.methods import ACTIONS

ParkCause: TypeAlias = Literal["draws-alike", "no-room", "gain-under-effect"]
LIKELY_ENOUGH_TO_TRAIN = 0.75
LIKELY_ENOUGH_FOR_A_TASK = 0.5  # to keep it in a training that runs anyway
FEWEST_STARTS = 6  # with fewer, the spread has no interval
FEWEST_GROUPS_TO_PARK = 15  # fewer would too often miss the best episodes


def methods_to_train_by(
    reads: findings.CellFindings, forecasts: Mapping[str, Forecast]
) -> list[str]:
    """Those with a signal and a gain worth having, the best first."""
    supported = findings.supported_methods(reads)
    # A gradient read speaks for a trainer, and `actions` only for the signal.
    supported = [name for name in supported if name != ACTIONS] or supported
    worthy = [name for name in supported if any(_gains_worth_having(reads, forecasts[name]))]
    return sorted(worthy, key=lambda name: (forecasts[name].end, reads[name].z), reverse=True)


def _gains_worth_having(reads: findings.CellFindings, forecast: Forecast) -> Iterator[bool]:
    yield forecast.is_worth_having(LIKELY_ENOUGH_TO_TRAIN)
    shown = {task for read in findings.deciding(reads).values() for task in read.learnable_tasks}
    for task in shown & forecast.tasks.keys():
        yield forecast.tasks[task].is_worth_having(LIKELY_ENOUGH_TO_TRAIN)


def why_parked(
    cell: CellReads,
    reads: findings.CellFindings,
    forecasts: Mapping[str, Forecast],
    effect: float | None,
) -> ParkCause | None:
    """The reason why the budget would not pay by any method, if there is one."""
    reads = findings.deciding(reads)
    is_flat = cell.groups >= FEWEST_STARTS and not cell.max_std
    if reads:
        is_flat = all(r.finding == "not-detected" and not r.varied_groups for r in reads.values())
    groups = max([cell.groups, *(read.groups for read in reads.values())])
    is_below = groups >= FEWEST_GROUPS_TO_PARK and all(
        each.lies_below(effect)
        and not any(t.is_worth_having(LIKELY_ENOUGH_FOR_A_TASK) for t in each.tasks.values())
        for each in forecasts.values()
    )
    if is_flat:
        return "draws-alike"
    if not (is_below and forecasts and effect):
        return None
    return "no-room" if all(f.room < effect for f in forecasts.values()) else "gain-under-effect"
