"""The registered verdict: its thresholds and its rule.

1. It is `invalid` if a guard or a quick oracle fails.
2. A cell qualifies if it clears, and its registered cost interval is not wholly below the cost
   floor. A flow cell only has to clear. That gives a costly cell the benefit of the doubt.
3. If any qualifies, it is `train`: the best token cell, then the best flow cell, Gaussian cell and
   other cell. The best has the highest mean reward, and then the larger spread. A flow cell with a
   log-prob goes before one without, since only it can be trained through.
4. Otherwise it is `park`. But it is `undecided` if no effect judges a varying reward, if the run is
   partial, or if the reward is nearly binary.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

from grpo_probe.probe.analysis.measure.goal import RATES, USUAL_EFFECT_OF_A_RATE
from grpo_probe.probe.analysis.results import CellReads, Cost, Thresholds, VerdictDecision
from grpo_probe.probe.plan.cells import REGISTERED_FAMILIES
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.table import Table

Departures: TypeAlias = dict[str, tuple[Any, Any]]  # by setting: the value now, then the plan's
MIXED_BAR = 0.2
RARELY_SUCCEEDS_BELOW, CEILING_ABOVE = 0.1, 0.9
_SHARES_OF_EFFECT = {"bar": 1 / 4, "live_threshold": 1 / 20, "cost_floor": -1}


class Criteria(NamedTuple):
    """What rows are judged by."""

    thresholds: Thresholds
    knock_away: float | None
    departures: Departures  # from the frozen plan


def criteria_for(
    table: Table, effect: float | None, knock_away: float | None, gap: float | None
) -> Criteria:
    """Take the plan's criteria, unless others are asked for.

    `gap` is the distance between the values of a two-valued reward.
    """
    departures: Departures = {}
    chosen: dict[str, float | None] = {}
    if table.frozen is not None:
        plan, unit_of = table.frozen.plan, table.diagnostics.unit_of
        asked = {"reward": table.reward, "effect": effect, "knock_away": knock_away}
        planned = plan.model_dump(include=set(asked))
        departures = {k: (v, planned[k]) for k, v in asked.items() if v not in (None, planned[k])}
        # The plan's thresholds are in the unit of the plan's reward.
        if table.reward == plan.reward or unit_of(table.reward) == unit_of(plan.reward) != "":
            if effect in (None, plan.effect):
                effect = plan.effect
                chosen = plan.model_dump(include=set(_SHARES_OF_EFFECT), exclude_none=True)
            knock_away = plan.knock_away if knock_away is None else knock_away
        elif effect is None and unit_of(table.reward):
            effect = Plan(env=plan.env, reward=table.reward).effect
    if effect is None and table.reward in RATES:  # even if only one outcome was seen
        effect = USUAL_EFFECT_OF_A_RATE
    elif effect is None and gap is not None:
        effect = gap / 10
    scaled = {name: effect and effect * share for name, share in _SHARES_OF_EFFECT.items()}
    thresholds = Thresholds(effect=effect, two_valued=gap is not None, **(scaled | chosen))
    return Criteria(thresholds, knock_away, departures)


class Candidate(NamedTuple):
    """A cell, reduced to what the rule needs to know of it."""

    name: str
    family: str | None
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
            _cost_high(cell.cost),
            cell.noise_floor or 0.0,
            cell.noise_floor_mixed or 0.0,
        )


def _cost_high(cost: Cost | None) -> float | None:
    return None if cost is None or cost.is_control else (cost.registered_ci95 or cost.ci95)[1]


def candidates_of(cells: Mapping[str, CellReads]) -> list[Candidate]:
    return [Candidate.of(name, cell) for name, cell in cells.items() if cell.groups]


def clears(cell: Candidate, thresholds: Thresholds) -> bool | None:
    """Whether the spread reaches the bar, over and above any noise floor."""
    if thresholds.two_valued:
        return _stands_out(cell.mixed_fraction or 0, cell.noise_floor_mixed, MIXED_BAR)
    if thresholds.bar is None:
        return None
    return _stands_out(cell.spread, cell.noise_floor, thresholds.bar)


def _stands_out(signal: float, noise_floor: float, bar: float) -> bool:
    # If the noise floor is far above the bar, chance alone could beat it by the bar. So the signal
    # must also be twice the noise floor.
    return signal >= noise_floor + max(bar, noise_floor)


def costs_too_much(cell: Candidate, thresholds: Thresholds) -> bool:
    """Whether the cost's interval lies wholly below the cost floor."""
    high, cost_floor = cell.cost_high, thresholds.cost_floor
    return high is not None and cost_floor is not None and high < cost_floor


def qualifies(cell: Candidate, thresholds: Thresholds) -> bool:
    if not clears(cell, thresholds):
        return False
    return cell.family == "flow" or not costs_too_much(cell, thresholds)


def is_near_binary(cell: Candidate, thresholds: Thresholds) -> bool:
    """Whether the median spread misses the bar though many groups mix success and failure."""
    mixes = _stands_out(cell.mixed_fraction or 0, cell.noise_floor_mixed, MIXED_BAR)
    return cell.varies and not clears(cell, thresholds) and mixes


def decide(
    cells: Sequence[Candidate], thresholds: Thresholds, is_partial: bool = False
) -> tuple[VerdictDecision, list[str]]:
    """The decision on a valid run, and the cells to train, first to last."""
    has_scale = thresholds.bar is not None and thresholds.cost_floor is not None
    if not cells or (not has_scale and any(cell.varies for cell in cells)):
        return "undecided", []
    order = []
    for family in dict.fromkeys([*REGISTERED_FAMILIES, None, *(cell.family for cell in cells)]):
        rivals = [cell for cell in cells if cell.family == family and qualifies(cell, thresholds)]
        if rivals:
            order.append(max(rivals, key=_rank).name)
    if order:
        return "train", order
    if is_partial or any(is_near_binary(cell, thresholds) for cell in cells):
        return "undecided", []
    return "park", []


def _rank(cell: Candidate) -> tuple[bool, float, float, str]:
    # GRPO can train a flow cell only if it has a log-prob, so such cells go first.
    trainable = cell.family != "flow" or cell.has_log_prob is not False
    return trainable, cell.mean_reward, cell.spread, cell.name
