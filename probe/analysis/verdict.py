"""Put the decision into a few plain sentences."""

from collections.abc import Mapping, Sequence

from grpo_probe.errors import first_few
from grpo_probe.probe.analysis import decision as rule
from grpo_probe.probe.analysis.decision import Standing
from grpo_probe.probe.analysis.results import CellReads, Thresholds, Verdict

FLOOR_BELOW, CEILING_ABOVE = 0.1, 0.9


def unit_of(reward: str) -> str:
    """The unit to print after an amount of this reward, with its leading space."""
    return " cm" if reward.endswith("_cm") else ""


def verdict(
    cells: Mapping[str, CellReads],
    thresholds: Thresholds,
    *,
    reward: str = "reward",
    faults: Sequence[str] = (),
    not_run: Sequence[str] = (),
) -> Verdict:
    """Apply the rule. `faults` are the validity guards that failed."""
    if faults:
        return Verdict(
            decision="invalid",
            reasons=[
                "The harness is at fault, so this run says nothing about the policy.",
                *faults,
            ],
        )
    standings = {name: Standing.of(name, cell) for name, cell in cells.items() if cell.groups}
    decision, order = rule.decide(list(standings.values()), thresholds, is_partial=bool(not_run))
    words = _Words(cells, standings, thresholds, unit_of(reward))
    if decision == "train":
        reasons = words.train(order)
    elif decision == "park":
        reasons = ["Do not train yet.", words.park()]
    else:
        reasons = words.undecided()
    if any(cell.noise_floor is not None for cell in cells.values()):
        reasons.append("The run is paired-only: its cells share starts, but it is not bit-exact.")
    if not_run:
        reasons.append(f"The run is partial: {first_few(not_run, most=12)} did not finish.")
    return Verdict(decision=decision, order=order, reasons=reasons)


class _Words:
    def __init__(
        self,
        cells: Mapping[str, CellReads],
        standings: Mapping[str, Standing],
        thresholds: Thresholds,
        unit: str,
    ) -> None:
        self._cells, self._thresholds, self._unit = cells, thresholds, unit
        self._standings = standings

    def train(self, order: Sequence[str]) -> list[str]:
        lead = f"Train {order[0]}" + (" first" if len(order) > 1 else "")
        lead += "".join(f", then {name}" for name in order[1:])
        costly = [
            name
            for name, cell in self._standings.items()
            if self._cells[name].clears and not rule.qualifies(cell, self._thresholds)
        ]
        if costly:
            lead += f"; sampling as in {first_few(costly)} costs too much competence"
        return [f"{lead}.", *map(self._case_for, order)]

    def park(self) -> str:
        standings = self._standings.values()
        rates = {cell.success_rate for cell in self._cells.values() if cell.groups}
        if not any(cell.varies for cell in standings):
            if rates in ({0}, {1}):
                where = "floor: no episode" if rates == {0} else "ceiling: every episode"
                return (
                    f"The policy is at the {where} succeeds, and it is deterministic as far as "
                    "this reward can tell, so every advantage would be 0."
                )
            return (
                "The policy is deterministic as far as this reward can tell: all draws from a "
                "start earn the same, so every advantage would be 0."
            )
        if costly := [cell.name for cell in standings if self._cells[cell.name].clears]:
            return (
                f"There is spread only at too high a cost: the cost of {first_few(costly)} lies "
                f"wholly below the floor of {self._amount(self._thresholds.cost_floor)}."
            )
        floorless = [cell._replace(noise_floor=0, noise_floor_mixed=0) for cell in standings]
        if drowned := [cell.name for cell in floorless if rule.clears(cell, self._thresholds)]:
            return (
                f"The spread of {first_few(drowned)} does not stand clear of the noise floor: "
                "repeats of identical keys differ nearly as much."
            )
        if self._thresholds.two_valued:
            shortfall = f"no cell mixes success and failure in {rule.MIXED_BAR:.0%} of its groups"
        else:
            widest = max(standings, key=lambda cell: cell.spread)
            shortfall = (
                f"the widest spread, {self._amount(widest.spread)} in {widest.name}, is under "
                f"the bar of {self._amount(self._thresholds.bar)}"
            )
        if known := [
            (c.success_rate, n) for n, c in self._cells.items() if c.success_rate is not None
        ]:
            rate, best = max(known)
            if rate < FLOOR_BELOW:
                return f"The policy is at the floor ({rate:.0%} success at best): {shortfall}."
            if rate > CEILING_ABOVE:
                return f"The policy is at the ceiling ({rate:.0%} success in {best}): {shortfall}."
        return f"The policy is close to deterministic: {shortfall}."

    def undecided(self) -> list[str]:
        standings, thresholds = self._standings.values(), self._thresholds
        if not standings:
            return ["No finished cell has a group to read."]
        if None in (thresholds.bar, thresholds.cost_floor) and any(c.varies for c in standings):
            return [
                "The reads need a scale before they can be judged.",
                "Give `grpo-probe read` an --effect: the smallest gain worth training for, in "
                "the reward's unit. No episode has to run again.",
            ]
        if names := [cell.name for cell in standings if rule.is_near_binary(cell, thresholds)]:
            return [
                f"The spread of {first_few(names)} misses the bar, yet at least "
                f"{rule.MIXED_BAR:.0%} of the groups mix success and failure.",
                "The reward is nearly two-valued, so read it again with --reward success.",
            ]
        return ["No finished cell qualifies, but one of the rest may."]

    def _case_for(self, name: str) -> str:
        cell, thresholds = self._cells[name], self._thresholds
        if thresholds.two_valued:
            text = (
                f"In {name}, {cell.mixed_fraction:.0%} of groups mix success and failure "
                f"(the bar is {rule.MIXED_BAR:.0%})"
            )
        else:
            text = (
                f"In {name}, draws from one start spread by {self._amount(cell.median_std)} "
                f"(the bar is {self._amount(thresholds.bar)})"
            )
        if cell.noise_floor is not None:
            text += f" over a noise floor of {self._amount(cell.noise_floor)}"
        if cell.cost is not None:
            side = "below" if cell.cost.mean < 0 else "above"
            text += f", and rewards average {self._amount(abs(cell.cost.mean))} {side} the anchor"
        if rule.costs_too_much(self._standings[name], thresholds):
            text += f", a cost wholly below the floor of {self._amount(thresholds.cost_floor)}"
        if cell.family == "flow" and cell.has_log_prob is False:
            text += "; an ODE has no log-prob, so training needs an SDE on that head"
        return text + "."

    def _amount(self, value: float | None) -> str:
        return f"{value:.3g}{self._unit}"
