"""The registered verdict: its thresholds, its rule, and the reasons that it gives.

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
from typing import NamedTuple, Self

from grpo_probe.errors import first_few
from grpo_probe.probe.analysis.results import (
    CellReads,
    Cost,
    Decision,
    Thresholds,
    Verdict,
    VerdictCause,
)
from grpo_probe.probe.plan.cells import REGISTERED_FAMILIES
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.table import Table
from grpo_probe.settings import flag_spelling
from grpo_probe.text import amount, percent

HARNESS_AT_FAULT = "The harness is at fault, so this run says nothing about the policy."
MIXED_BAR = 0.2
RARELY_SUCCEEDS_BELOW, CEILING_ABOVE = 0.1, 0.9
_SHARES_OF_EFFECT = {"bar": 1 / 4, "live_threshold": 1 / 20, "cost_floor": -1}


class Criteria(NamedTuple):
    """What rows are judged by."""

    thresholds: Thresholds
    knock_away: float | None
    departures: list[str]  # from the frozen plan


def criteria_for(
    table: Table, effect: float | None, knock_away: float | None, gap: float | None
) -> Criteria:
    """Take the plan's criteria, unless others are asked for.

    `gap` is the distance between the values of a two-valued reward.
    """
    departures: list[str] = []
    chosen: dict[str, float | None] = {}
    if table.frozen is not None:
        plan, unit_of = table.frozen.plan, table.diagnostics.unit_of
        asked = {"reward": table.reward, "effect": effect, "knock_away": knock_away}
        planned = plan.model_dump(include=set(asked))
        departures = [
            f"{flag_spelling(key)} is {value}, where the frozen plan has "
            + ("none" if planned[key] is None else str(planned[key]))
            for key, value in asked.items()
            if value not in (None, planned[key])
        ]
        # The plan's thresholds are in the unit of the plan's reward.
        if table.reward == plan.reward or unit_of(table.reward) == unit_of(plan.reward) != "":
            if effect in (None, plan.effect):
                effect = plan.effect
                chosen = plan.model_dump(include=set(_SHARES_OF_EFFECT), exclude_none=True)
            knock_away = plan.knock_away if knock_away is None else knock_away
        elif effect is None and unit_of(table.reward):
            effect = Plan(env=plan.env, reward=table.reward).effect
    if effect is None and gap is not None:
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
) -> tuple[Decision, list[str]]:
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


def verdict(
    cells: Mapping[str, CellReads],
    thresholds: Thresholds,
    *,
    unit: str = "",
    failed_checks: Sequence[str] = (),
    not_run: Sequence[str] = (),
) -> Verdict:
    """Apply the rule, and say why it came out as it did."""
    if failed_checks:
        return Verdict(decision="invalid", reasons=[HARNESS_AT_FAULT, *failed_checks])
    decision, order = decide(candidates_of(cells), thresholds, is_partial=bool(not_run))
    cause: VerdictCause | None = None
    if decision == "train":
        reasons = [_which_to_train(order, cells, thresholds)]
        reasons += [_why_train(name, cells[name], thresholds, unit) for name in order]
    elif decision == "park":
        cause, why = _why_park(cells, thresholds, unit)
        reasons = ["Do not train yet.", why]
    else:
        cause, reasons = _why_undecided(candidates_of(cells), thresholds)
    if any(cell.noise_floor is not None for cell in cells.values()):
        reasons.append("The run is paired-only: its cells share starts, but it is not bit-exact.")
    if not_run:
        reasons.append(f"The run is partial: {first_few(not_run, most=12)} did not finish.")
    return Verdict(decision=decision, order=order, reasons=reasons, cause=cause)


def _which_to_train(
    order: Sequence[str], cells: Mapping[str, CellReads], thresholds: Thresholds
) -> str:
    text = f"Train {order[0]}" + (" first" if len(order) > 1 else "")
    text += "".join(f", then {name}" for name in order[1:])
    cleared = [cell for cell in candidates_of(cells) if clears(cell, thresholds)]
    if costly := [cell.name for cell in cleared if not qualifies(cell, thresholds)]:
        text += f"; sampling as in {first_few(costly)} costs too much reward"
    return f"{text}."


def _why_train(name: str, cell: CellReads, thresholds: Thresholds, unit: str) -> str:
    if thresholds.two_valued:
        text = (
            f"In {name}, {percent(cell.mixed_fraction or 0)} of groups hold both a high and a low "
            f"reward (the bar is {MIXED_BAR:.0%})"
        )
    else:
        text = (
            f"In {name}, draws from one start spread by {amount(cell.median_std, unit)} "
            f"(the bar is {amount(thresholds.bar, unit)})"
        )
    if cell.noise_floor is not None:
        text += f" over a noise floor of {amount(cell.noise_floor, unit)}"
    if cell.cost is not None and not cell.cost.is_control:
        side = "below" if cell.cost.mean < 0 else "above"
        text += f", and rewards average {amount(abs(cell.cost.mean), unit)} {side} the anchor"
    if costs_too_much(Candidate.of(name, cell), thresholds):
        text += f", which is clearly more than {_allowed_loss(thresholds, unit)}"
        text += ", though a noisy flow sampler often ends higher after training"
    if cell.family == "flow" and cell.has_log_prob is False:
        text += "; an ODE has no log-prob, so GRPO needs an SDE on that head"
    return text + "."


def _allowed_loss(thresholds: Thresholds, unit: str) -> str:
    return f"the {amount(abs(thresholds.cost_floor or 0), unit)} that the cost floor allows"


def why_flat(cells: Mapping[str, CellReads]) -> str:
    """Why there is nothing to learn, when all the draws from a start earn the same."""
    read = [cell for cell in cells.values() if cell.groups]
    if all(cell.solved_at_reset == cell.groups for cell in read):
        return "Every start was solved at reset, so the rows say nothing about the policy."
    if broken := _broken_by_sampling(cells):
        return broken
    rates = {cell.success_rate for cell in read}
    outcome = "No sampled episode succeeds. " if rates == {0} else ""
    outcome += "Every episode succeeds, so the policy is at the ceiling. " * (rates == {1})
    if not all(cell.identical_actions for cell in read):
        return (
            f"{outcome}The policy is deterministic as far as this reward can tell: all draws from "
            "a start earn the same, so every advantage would be 0."
        )
    hint = ""
    if any(cell.family is None and not cell.owns_noise for cell in read):
        hint = " If it is meant to sample, it must take its noise from the rngs that act is given."
    elif any(cell.family == "gaussian" for cell in read):
        hint = " Check that mean_and_std gives a std above 0, and that to_actions uses the sample."
    return (
        f"{outcome}The policy is deterministic: the draws from each start took identical actions, "
        "so every advantage would be 0." + hint
    )


def _broken_by_sampling(cells: Mapping[str, CellReads]) -> str | None:
    rates = [cell.success_rate for cell in cells.values() if cell.success_rate is not None]
    anchors = [(c.anchor_success_rate, c.anchor) for c in cells.values() if c.anchor_success_rate]
    if not rates or not anchors or not max(rates) < RARELY_SUCCEEDS_BELOW < max(anchors)[0] / 5:
        return None
    rate, anchor = max(anchors)
    return (
        f"The anchor {anchor} succeeds in {percent(rate)} of its episodes, but sampled ones in "
        f"{percent(max(rates))} at best: sampling breaks the policy. Try a gentler sampler."
    )


def _why_park(
    cells: Mapping[str, CellReads], thresholds: Thresholds, unit: str
) -> tuple[VerdictCause, str]:
    candidates = candidates_of(cells)
    if not any(cell.varies for cell in candidates):
        return "broken-by-sampling" if _broken_by_sampling(cells) else "draws-alike", why_flat(
            cells
        )
    if broken := _broken_by_sampling(cells):
        return "broken-by-sampling", broken
    if costly := [cell.name for cell in candidates if clears(cell, thresholds)]:
        hint = " If that is a flow head, give --family flow: its cost alone would not rule it out."
        return "too-costly", (
            f"There is spread only at too high a cost: sampling as in {first_few(costly)} clearly "
            f"loses more reward against the anchor than {_allowed_loss(thresholds, unit)}."
            + hint
            * any(cells[name].has_log_prob is None and not cells[name].family for name in costly)
        )
    if_exact = [cell._replace(noise_floor=0, noise_floor_mixed=0) for cell in candidates]
    if hidden := [cell.name for cell in if_exact if clears(cell, thresholds)]:
        return "noise-floor", (
            f"The spread of {first_few(hidden)} does not stand clear of the noise floor: episodes "
            "with identical policy noise differ nearly as much."
        )
    if thresholds.two_valued:
        shortfall = f"no cell has both a high and a low reward in {MIXED_BAR:.0%} of its groups"
    else:
        widest = max(candidates, key=lambda cell: cell.spread)
        shortfall = (
            f"the widest spread, {amount(widest.spread, unit)} in {widest.name}, is under the bar "
            f"of {amount(thresholds.bar, unit)}"
        )
    if known := [(c.success_rate, name) for name, c in cells.items() if c.success_rate is not None]:
        rate, best = max(known)
        if rate < RARELY_SUCCEEDS_BELOW:
            return (
                "rarely-succeeds",
                f"The policy rarely succeeds ({percent(rate)} at best): {shortfall}.",
            )
        if rate > CEILING_ABOVE:
            ceiling = f"The policy is at the ceiling ({percent(rate)} success in {best})"
            return "at-ceiling", f"{ceiling}: {shortfall}."
    name, widest_cell = max(cells.items(), key=lambda each: each[1].wide_groups or 0)
    if wide := widest_cell.wide_groups:
        return "few-wide-groups", (
            f"Most starts give little to learn from: {shortfall}. But in {name}, {wide} of "
            f"{widest_cell.groups} groups spread widely."
        )
    return "narrow", f"The policy is close to deterministic: {shortfall}."


def _why_undecided(
    candidates: Sequence[Candidate], thresholds: Thresholds
) -> tuple[VerdictCause, list[str]]:
    if not candidates:
        return "no-group", ["No finished cell has a group to read."]
    if None in (thresholds.bar, thresholds.cost_floor) and any(c.varies for c in candidates):
        return "no-effect", [
            "The reads need a scale before they can be judged.",
            "Give `grpo-probe read` an --effect: the smallest gain worth training for, in the "
            "reward's unit. No episode has to run again.",
        ]
    if names := [cell.name for cell in candidates if is_near_binary(cell, thresholds)]:
        return "near-binary", [
            f"The spread of {first_few(names)} misses the bar, yet at least {MIXED_BAR:.0%} of "
            "the groups mix success and failure.",
            "The reward is nearly two-valued, so read it again with --reward success.",
        ]
    return "partial", ["No finished cell qualifies, but one of the rest may."]
