"""The advice for rows that have no learnability reads. It can rest only on their spread."""

from collections.abc import Mapping

from grpo_probe.probe.analysis.results import (
    RUN_PLACEHOLDER,
    Advice,
    AdviceDecision,
    CellReads,
    Choice,
    TaskReads,
    Verdict,
    order_in_words,
)
from grpo_probe.probe.analysis.tasks import cell_with_most_tasks
from grpo_probe.probe.analysis.verdict import MIXED_BAR
from grpo_probe.probe.methods import Method
from grpo_probe.probe.table import Table

_FEWEST_GROUPS = 6  # with fewer, the spread has no interval
_SPREAD_IS_WEAK = (
    "That is weak evidence: spread shows that draws differ, but not that the difference can be "
    "learned, and luck gives spread too."
)


def advise_from_spread(
    table: Table, verdict: Verdict, cells: Mapping[str, CellReads], tasks: Mapping[str, TaskReads]
) -> Advice:
    decision, order, reasons = _decide(verdict, cells, tasks)
    if table.frozen is None:
        source, command = "a table holds no samples to read learnability from", None
    elif not cells:
        return Advice(decision=decision, basis="spread", reasons=reasons)
    elif any(table.vectors.values()) and all(cell.groups < 2 for cell in cells.values()):
        source, command = "learnability needs groups from two different starts", None
    else:
        source = "this run lacks the vectors that learnability is read from"
        command = f"grpo-probe run {RUN_PLACEHOLDER} --learnability all"
        if not all(map(table.frozen.can_recompute, cells)):  # its rows would come out otherwise
            command += " --out runs/with-vectors"
    reasons.append(f"This rests on the spread alone, since {source}.")
    reasons.append(_SPREAD_IS_WEAK)
    return Advice(decision=decision, basis="spread", order=order, reasons=reasons, command=command)


def _decide(
    verdict: Verdict, cells: Mapping[str, CellReads], tasks: Mapping[str, TaskReads]
) -> tuple[AdviceDecision, list[Choice], list[str]]:
    if verdict.decision == "undecided":
        return "unsure", [], verdict.reasons[:2]
    if (starts := max(cell.groups for cell in cells.values())) < _FEWEST_GROUPS:
        too_few = f"There are too few seeds to advise on: {starts} with a group of draws"
        return "unsure", [], [f"{too_few}, where the spread needs {_FEWEST_GROUPS} starts or more."]
    names = [_flow_by_spread(name, cells) for name in verdict.order]
    if not names and (best := cell_with_most_tasks(tasks)) and cells[best].clears is not None:
        names = [best]
    if order := [Choice(cell=name, method=_possible_method(cells[name])) for name in names]:
        return "train", order, [order_in_words(order)]
    for name, cell in cells.items():
        if not cell.clears and (cell.wide_groups or 0) >= MIXED_BAR * cell.groups > 0:
            wide = f"In {name}, {cell.wide_groups} of {cell.groups} groups spread widely"
            advice = "Training on starts like those may pay."
            return "unsure", [], [f"{wide}, though the median group does not. {advice}"]
    return "park", [], verdict.reasons[:2]


def _flow_by_spread(name: str, cells: Mapping[str, CellReads]) -> str:
    """The verdict takes the flow cell of the best mean, but a noisier one often trains further."""
    if cells[name].family != "flow":
        return name
    kind = "flow", cells[name].has_log_prob, True
    rivals = [
        n for n, cell in cells.items() if (cell.family, cell.has_log_prob, cell.clears) == kind
    ]
    return max(rivals, key=lambda n: (cells[n].median_std or 0, cells[n].mixed_fraction or 0))


def _possible_method(cell: CellReads) -> Method | None:
    if cell.has_log_prob or cell.family == "ar":
        return "grpo"
    return "fpo" if cell.family == "flow" else None
