"""The registered verdict, with the reasons why the rule came out as it did."""

from collections.abc import Iterator, Mapping, Sequence

from grpo_probe.notes import Note, reason
from grpo_probe.probe.analysis import registered as rule
from grpo_probe.probe.analysis.measure.measurements import Measurements
from grpo_probe.probe.analysis.results import CellReads, Verdict
from grpo_probe.probe.analysis.stability import stability
from grpo_probe.probe.checks import Check


def registered_verdict(measured: Measurements) -> Verdict:
    """Apply the rule to the plan's own seeds. The first reason is the cause of the decision."""
    asides = []
    if measured.departures:
        asides.append(reason("exploratory", departures=measured.departures))
    if measured.failed_checks:
        return Verdict(decision="invalid", reasons=[*why_invalid(measured.failed_checks), *asides])
    candidates = rule.candidates_of(measured.planned_cells)
    decision, order = rule.decide(candidates, measured.thresholds, bool(measured.not_run))
    if decision == "train":
        reasons = list(_why_train(measured, order))
    elif decision == "park":
        reasons = [_why_park(measured)]
    else:
        reasons = [_why_undecided(measured)]
    if measured.not_run:
        reasons.append(reason("not-run", *measured.not_run))
    return Verdict(
        decision=decision, order=order, reasons=reasons + asides, stability=stability(measured)
    )


def why_invalid(failed: Sequence[Check]) -> list[Note]:
    checks = [reason("check-failed", name=check.name, detail=check.detail) for check in failed]
    return [reason("harness-at-fault"), *checks]


def draws_alike(cells: Mapping[str, CellReads]) -> Note:
    """Why there is nothing to learn in cells whose draws from a start all earn the same."""
    read = [cell for cell in cells.values() if cell.groups]
    rates = {cell.success_rate for cell in read}
    return reason(
        "draws-alike",
        *cells,
        success_rate=rates.pop() if len(rates) == 1 else None,
        identical_actions=all(cell.identical_actions for cell in read),
        has_plain_policy=any(cell.family is None and not cell.owns_noise for cell in read),
        has_gaussian_head=any(cell.family == "gaussian" for cell in read),
    )


def broken_by_sampling(cells: Mapping[str, CellReads]) -> Note | None:
    """A note if an anchor often succeeds, and sampled episodes hardly ever do."""
    rates = [cell.success_rate for cell in cells.values() if cell.success_rate is not None]
    anchors = [(c.anchor_success_rate, c.anchor) for c in cells.values() if c.anchor_success_rate]
    if not rates or not anchors:
        return None
    anchor_rate, anchor = max(anchors)
    if not max(rates) < rule.RARELY_SUCCEEDS_BELOW < anchor_rate / 5:
        return None
    return reason("broken-by-sampling", anchor=anchor, anchor_rate=anchor_rate, rate=max(rates))


def are_all_solved_at_reset(cells: Mapping[str, CellReads]) -> bool:
    read = [cell for cell in cells.values() if cell.groups]
    return bool(read) and all(cell.solved_at_reset == cell.groups for cell in read)


def _why_train(measured: Measurements, order: list[str]) -> Iterator[Note]:
    thresholds = measured.thresholds
    cleared = [c for c in rule.candidates_of(measured.planned_cells) if rule.clears(c, thresholds)]
    costly = [cell.name for cell in cleared if not rule.qualifies(cell, thresholds)]
    yield reason("qualifies", *order, too_costly=costly)
    for name in order:
        cell = measured.planned_cells[name]
        is_costly = rule.costs_too_much(rule.Candidate.of(name, cell), thresholds)
        yield reason(
            "clears",
            name,
            unit=measured.unit,
            spread=cell.median_std,
            bar=None if thresholds.two_valued else thresholds.bar,
            mixed_fraction=cell.mixed_fraction,
            noise_floor=cell.noise_floor,
            cost=cell.cost.mean if cell.cost and not cell.cost.is_control else None,
            passed_cost_floor=thresholds.cost_floor if is_costly else None,
            is_ode=cell.family == "flow" and cell.has_log_prob is False,
        )


def _why_park(measured: Measurements) -> Note:
    cells, thresholds = measured.planned_cells, measured.thresholds
    candidates = rule.candidates_of(cells)
    if are_all_solved_at_reset(cells):
        return reason("all-solved-at-reset")
    broken = broken_by_sampling(cells)
    if broken:
        return broken
    if not any(cell.varies for cell in candidates):
        return draws_alike(cells)
    costly = [cell for cell in candidates if rule.clears(cell, thresholds)]
    if costly:
        return reason(
            "too-costly",
            *(cell.name for cell in costly),
            unit=measured.unit,
            cost_floor=thresholds.cost_floor,
            may_be_a_flow=any(cell.has_log_prob is None and not cell.family for cell in costly),
        )
    if_exact = [cell._replace(noise_floor=0, noise_floor_mixed=0) for cell in candidates]
    hidden = [cell.name for cell in if_exact if rule.clears(cell, thresholds)]
    if hidden:
        return reason("noise-floor", *hidden)
    return _why_too_narrow(measured)


def _why_too_narrow(measured: Measurements) -> Note:
    cells, thresholds = measured.planned_cells, measured.thresholds
    widest = max(rule.candidates_of(cells), key=lambda cell: cell.spread)
    miss = None  # a reward of two values goes by its mixed groups, and not by the bar
    if not thresholds.two_valued:
        miss = {"cell": widest.name, "spread": widest.spread, "bar": thresholds.bar}
        miss["unit"] = measured.unit
    rates = [(c.success_rate, name) for name, c in cells.items() if c.success_rate is not None]
    if rates:
        rate, best = max(rates)
        if rate < rule.RARELY_SUCCEEDS_BELOW:
            return reason("rarely-succeeds", best, rate=rate, miss=miss)
        if rate > rule.CEILING_ABOVE:
            return reason("nearly-always-succeeds", best, rate=rate, miss=miss)
    name, cell = max(cells.items(), key=lambda each: each[1].wide_groups or 0)
    if cell.wide_groups:
        return reason("few-wide-groups", name, wide=cell.wide_groups, groups=cell.groups, miss=miss)
    return reason("narrow", miss=miss)


def _why_undecided(measured: Measurements) -> Note:
    candidates, thresholds = rule.candidates_of(measured.planned_cells), measured.thresholds
    if not candidates:
        return reason("no-group")
    if None in (thresholds.bar, thresholds.cost_floor) and any(c.varies for c in candidates):
        return reason("needs-effect")
    near_binary = [cell.name for cell in candidates if rule.is_near_binary(cell, thresholds)]
    return reason("near-binary", *near_binary) if near_binary else reason("partial")
