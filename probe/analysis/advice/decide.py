"""The rule of the advice: train, park or unsure, and which cell first, by which method."""

from grpo_probe.notes import reason
from grpo_probe.probe.analysis.advice import reasons
from grpo_probe.probe.analysis.advice.evidence import Conclusion, Evidence
from grpo_probe.probe.analysis.advice.worth import methods_to_train_by
from grpo_probe.probe.analysis.results import Basis, Choice
from grpo_probe.probe.analysis.verdict import are_all_solved_at_reset, why_invalid
from grpo_probe.probe.methods import METHODS


def decide(evidence: Evidence) -> Conclusion:
    """The first rule that applies holds."""
    measured, collection = evidence.measured, evidence.table.collection
    basis: Basis = "learnability" if collection.methods or collection.is_recovered else "spread"
    if measured.all_failed_checks:
        return Conclusion("invalid", basis, why_invalid(measured.all_failed_checks))
    if are_all_solved_at_reset(evidence.cells):
        return Conclusion("unsure", "spread", [reason("all-solved-at-reset")])
    if not (evidence.learnability or collection.is_recovered):
        return _park(evidence, "spread") or _unsure_without_reads(evidence)
    # A cell that was not read might have come first, or have been the one to train.
    gaps = list(reasons.gaps(evidence))
    if gaps:
        so_far = reasons.signal_so_far(evidence)
        return Conclusion("unsure", basis, [reason("evidence-missing"), *gaps, *so_far])
    order = _cells_to_train(evidence)
    if order:
        return Conclusion("train", basis, list(reasons.why_train(evidence, order)), order, order[0])
    if collection.set_aside and not evidence.unsettled:
        gap = reason("read-set-aside", *collection.set_aside)
        return Conclusion("unsure", basis, [reason("evidence-missing"), gap])
    return _park(evidence, basis) or _unsure(evidence)


def _cells_to_train(evidence: Evidence) -> list[Choice]:
    """Each cell that is worth training with its best method, the one that ends highest first.

    Where the evidence supports the method of the user's trainer, that goes before a better one.
    """
    choices = []
    for name, reads in evidence.learnability.items():
        if name in evidence.parked:
            continue
        methods = methods_to_train_by(reads, evidence.forecasts[name])
        methods = [method for method in methods if not evidence.obstacle_to(name, method)]
        methods.sort(key=lambda method: method != evidence.trainers_method(name))
        if methods:
            choices.append(Choice(cell=name, method=methods[0]))

    def rank(choice: Choice) -> tuple[bool, bool, float]:
        is_trainers = choice.method == evidence.trainers_method(choice.cell)
        gain = evidence.goal_forecasts.get(choice.cell, {}).get(choice.method)
        end = evidence.forecast_of(choice).end
        if gain is not None and not evidence.is_on_the_goal:
            end = evidence.goal_end(choice.cell, choice.method)
        return is_trainers, METHODS[choice.method].takes_gradient, end

    return sorted(choices, key=rank, reverse=True)


def _park(evidence: Evidence, basis: Basis) -> Conclusion | None:
    """The conclusion `park`, if every cell has run and has its own reason for it."""
    if evidence.measured.not_run or not evidence.cells:
        return None
    if evidence.parked.keys() != evidence.cells.keys():
        return None
    why = list(reasons.why_park(evidence))
    return Conclusion("park", basis, why, leading=evidence.most_promising())


def _unsure(evidence: Evidence) -> Conclusion:
    leading = evidence.most_promising()
    assert leading is not None  # every cell that was read has a forecast
    if leading.cell in evidence.parked:  # the policy that ends best needs no training
        why = list(reasons.why_park(evidence))
        return Conclusion("park", "learnability", why, leading=leading)
    why = list(reasons.why_unsure(evidence, leading))
    return Conclusion("unsure", "learnability", why, leading=leading)


def _unsure_without_reads(evidence: Evidence) -> Conclusion:
    """Rows that have no learnability reads show no signal, so they never lead to `train`."""
    leading = None if evidence.measured.not_run else evidence.most_promising()
    why = [*reasons.from_the_spread(evidence), *reasons.why_no_reads(evidence)]
    return Conclusion("unsure", "spread", why, leading=leading)
