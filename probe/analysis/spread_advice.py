"""The advice for rows that have no learnability reads. It can rest only on their spread."""

from collections.abc import Mapping

from grpo_probe.probe.analysis.evidence import Evidence, Outcome
from grpo_probe.probe.analysis.results import CellReads, Choice, Reason, ReasonCode
from grpo_probe.probe.analysis.tasks import cell_with_most_tasks
from grpo_probe.probe.analysis.verdict import MIXED_BAR
from grpo_probe.probe.methods import methods_for

FEWEST_STARTS = 6  # with fewer, the spread has no interval


def decide_from_spread(evidence: Evidence) -> Outcome:
    outcome, table = _decide(evidence), evidence.table
    code: ReasonCode = "no-vectors"
    if table.frozen is None:
        code = "table-has-no-samples"
    elif not evidence.cells:
        return outcome
    elif table.vectors and all(cell.groups < 2 for cell in evidence.cells.values()):
        code = "one-start"
    source = Reason(code=code, cells=list(evidence.cells))
    return outcome._replace(reasons=[*outcome.reasons, source])


def _decide(evidence: Evidence) -> Outcome:
    verdict, cells = evidence.verdict, evidence.cells
    as_the_verdict = [Reason(code="as-the-verdict", detail=each) for each in verdict.reasons[:2]]
    if verdict.decision == "undecided":
        return Outcome("unsure", "spread", as_the_verdict)
    if max(cell.groups for cell in cells.values()) < FEWEST_STARTS:
        return Outcome("unsure", "spread", [Reason(code="too-few-seeds")])
    names = [_flow_by_spread(name, cells) for name in verdict.order]
    best = cell_with_most_tasks(evidence.tasks)
    if not names and best and cells[best].clears is not None:
        names = [best]
    if order := [Choice(cell=name, method=_possible_method(cells[name])) for name in names]:
        lead = Reason(code="train", cells=names, method=order[0].method)
        return Outcome("train", "spread", [lead], order)
    for name, cell in cells.items():
        if not cell.clears and (cell.wide_groups or 0) >= MIXED_BAR * cell.groups > 0:
            return Outcome("unsure", "spread", [Reason(code="some-groups-spread", cells=[name])])
    return Outcome("park", "spread", as_the_verdict)


def _flow_by_spread(name: str, cells: Mapping[str, CellReads]) -> str:
    """The verdict takes the flow cell of the best mean, but a noisier one often trains further."""
    if cells[name].family != "flow":
        return name
    kind = "flow", cells[name].has_log_prob, True
    rivals = [
        n for n, cell in cells.items() if (cell.family, cell.has_log_prob, cell.clears) == kind
    ]
    return max(rivals, key=lambda n: (cells[n].median_std or 0, cells[n].mixed_fraction or 0))


def _possible_method(cell: CellReads) -> str | None:
    return next(iter(methods_for(cell.family, cell.has_log_prob)), None)
