"""The advice for rows that have no learnability reads. They show no signal, so never `train`."""

from collections.abc import Iterator

from grpo_probe.probe.analysis.advice.evidence import Evidence, Outcome
from grpo_probe.probe.analysis.advice.standing import FEWEST_STARTS
from grpo_probe.probe.analysis.registered import MIXED_BAR
from grpo_probe.probe.analysis.results import Reason


def unsure_from_spread(evidence: Evidence) -> Outcome:
    leading = None if evidence.not_run else evidence.most_promising()
    return Outcome("unsure", "spread", [*_why(evidence), *_source(evidence)], leading=leading)


def _why(evidence: Evidence) -> Iterator[Reason]:
    verdict, cells = evidence.verdict, evidence.cells
    if verdict.decision == "undecided":
        yield from (Reason(code="as-the-verdict", detail=each) for each in verdict.reasons[:2])
    elif max(cell.groups for cell in cells.values()) < FEWEST_STARTS:
        yield Reason(code="too-few-seeds")
    else:
        yield Reason(code="signal-not-measured")
        for name, cell in cells.items():
            if not cell.clears and (cell.wide_groups or 0) >= MIXED_BAR * cell.groups > 0:
                yield Reason(code="some-groups-spread", cells=[name])


def _source(evidence: Evidence) -> Iterator[Reason]:
    """Why there is no read."""
    table, names = evidence.table, list(evidence.cells)
    if table.frozen is None:
        yield Reason(code="table-has-no-samples", cells=names)
        yield Reason(code="probe-helps")
    elif names and table.vectors and all(cell.groups < 2 for cell in evidence.cells.values()):
        yield Reason(code="one-start", cells=names)
    elif names:
        yield Reason(code="no-vectors", cells=names)
