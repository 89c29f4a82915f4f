"""The headline: train or park, which cell first, by which method, and why."""

import shlex
from collections.abc import Mapping, Sequence

from grpo_probe.errors import first_few
from grpo_probe.probe.analysis.learnability import is_worth_more_seeds
from grpo_probe.probe.analysis.results import (
    RUN_PLACEHOLDER,
    Advice,
    Basis,
    CellReads,
    Choice,
    Learnability,
    Verdict,
)
from grpo_probe.probe.analysis.verdict import HARNESS_AT_FAULT
from grpo_probe.probe.methods import Method
from grpo_probe.probe.stages import FULL_LOOK_SEEDS
from grpo_probe.probe.table import Table

Reads = Mapping[str, Mapping[Method, Learnability]]

_SUPPORTED_AT_P = 0.05
_METHOD_NAMES = {
    "grpo": "by GRPO",
    "fpo": "by FPO, the likelihood-free update for flow heads",
    "actions": "by a method that learns from its actions, such as advantage-weighted regression",
    None: "",
}
_SPREAD_IS_WEAK = (
    "That is weak evidence: spread shows that draws differ, but not that the difference can be "
    "learned, and luck gives spread too."
)


def advise(
    table: Table,
    verdict: Verdict,
    cells: Mapping[str, CellReads],
    learnability: Reads,
    failed_checks: Sequence[str],
    not_run: Sequence[str],
) -> Advice:
    """`failed_checks` cover the seeds that stages added, as well as the plan's own."""
    if failed_checks:
        basis: Basis = "learnability" if table.collection.methods else "spread"
        return Advice(decision="invalid", basis=basis, reasons=[HARNESS_AT_FAULT, *failed_checks])
    if not learnability:
        return _from_spread(table, verdict, cells)
    unread = [name for name in (*cells, *not_run) if name not in learnability]
    unsure = [
        name
        for name, reads in learnability.items()
        if any(read.finding == "unsure" for read in reads.values())
    ]
    if order := _order(learnability):
        advice = _train(table, order, learnability, unsure)
    elif unsure or unread:
        advice = _unsure(table, learnability, unsure)
    else:
        advice = _park(cells, learnability)
    reasons = list(advice.reasons)
    if unread:
        reasons.append(f"Learnability has not been read for {first_few(unread, most=12)}.")
    if (advice.decision, [each.cell for each in order[:1]]) != (
        verdict.decision,
        verdict.order[:1],
    ):
        first = "".join(f" {name} first" for name in verdict.order[:1])
        reasons.append(
            f"This differs from the registered verdict ({verdict.decision}{first}), which looks "
            "only at how much the draws differ."
        )
    return advice.model_copy(update={"reasons": reasons})


def _order(learnability: Reads) -> list[Choice]:
    """Each learnable cell with its best method, the strongest evidence first."""
    best = {name: method for name, reads in learnability.items() if (method := _best_method(reads))}
    names = sorted(best, key=lambda name: _rank(best[name], learnability[name]), reverse=True)
    return [Choice(cell=name, method=best[name]) for name in names]


def _best_method(reads: Mapping[Method, Learnability]) -> Method | None:
    """Once one read has shown a cell to be learnable, choosing its method takes less evidence."""
    if all(read.finding != "learnable" for read in reads.values()):
        return None
    supported = [method for method, read in reads.items() if read.p <= _SUPPORTED_AT_P]
    return max(supported, key=lambda method: _rank(method, reads))


def _rank(method: Method, reads: Mapping[Method, Learnability]) -> tuple[bool, float]:
    # A gradient read speaks for a trainer, and `actions` only for the signal. z grows in step with
    # the groups, so dividing by them compares cells that stopped at different stages.
    return method != "actions", reads[method].z / reads[method].groups


def _train(table: Table, order: list[Choice], learnability: Reads, unsure: list[str]) -> Advice:
    first, reads = order[0], learnability[order[0].cell]
    assert first.method is not None
    shown_by = first.method
    if reads[shown_by].finding != "learnable":
        shown_by = min(reads, key=lambda method: reads[method].p)
    reasons = [
        _lead(order),
        f"In {first.cell}, the better draws point the same way from one start to the next "
        f"({shown_by}: {_evidence(reads[shown_by])}).",
    ]
    for method, read in reads.items():
        if method == first.method != shown_by:
            reasons.append(
                f"The {method} read leans the same way, less surely ({_evidence(read)})."
            )
        elif method != "actions" and read.finding == "not-detected":
            reasons.append(f"The {method} read detected no signal in {read.episodes} episodes.")
    command = _train_command(first)
    if unsure:
        reasons.append(f"Some reads of {first_few(unsure)} are unsure, so the order may change.")
        reasons += _how_to_settle(learnability, unsure)
        command = command or _settle_command(table)
    return Advice(
        decision="train", basis="learnability", order=order, reasons=reasons, command=command
    )


def _unsure(table: Table, learnability: Reads, unsure: list[str]) -> Advice:
    reasons = ["No finished cell shows a learnable signal."]
    if unsure:
        candidates = [(n, m, read) for n in unsure for m, read in learnability[n].items()]
        name, method, read = max(candidates, key=lambda each: each[2].z)
        reasons = [
            "No learnable signal has shown yet, but too little was looked at to rule one out.",
            f"The strongest read is {name} by {method} ({_evidence(read)}).",
            *_how_to_settle(learnability, unsure),
        ]
    command = _settle_command(table)
    return Advice(decision="unsure", basis="learnability", reasons=reasons, command=command)


def _park(cells: Mapping[str, CellReads], learnability: Reads) -> Advice:
    episodes = sum(max(read.episodes for read in each.values()) for each in learnability.values())
    why = "All the draws from a start earn the same, so every advantage would be 0."
    if any(cell.max_std for cell in cells.values()):
        why = (
            "Draws differ, but the better ones do not point the same way from one start to the "
            "next. A weak signal could still be there, and a long training might find it."
        )
    reasons = [f"Do not train yet: no learnable signal was detected in {episodes} episodes.", why]
    return Advice(decision="park", basis="learnability", reasons=reasons)


def _from_spread(table: Table, verdict: Verdict, cells: Mapping[str, CellReads]) -> Advice:
    order = [Choice(cell=name, method=_possible_method(cells[name])) for name in verdict.order]
    if table.frozen is None:
        source, command = "a table holds no samples to read learnability from", None
    elif any(table.vectors.values()) and all(cell.groups < 2 for cell in cells.values()):
        source, command = "learnability needs groups from two different starts", None
    else:
        source = "this run lacks the vectors that learnability is read from"
        command = f"grpo-probe run {RUN_PLACEHOLDER} --learnability all"
    reasons = [_lead(order)] if order else verdict.reasons[:1]
    reasons += [f"This rests on the spread alone, since {source}.", _SPREAD_IS_WEAK]
    decision = "unsure" if verdict.decision == "undecided" else verdict.decision
    return Advice(decision=decision, basis="spread", order=order, reasons=reasons, command=command)


def _possible_method(cell: CellReads) -> Method | None:
    if cell.has_log_prob or cell.family == "ar":
        return "grpo"
    return "fpo" if cell.family == "flow" else None


def _lead(order: Sequence[Choice]) -> str:
    first, *rest = order
    text = f"Train {first.cell}{' first' * bool(rest)} {_METHOD_NAMES[first.method]}".rstrip()
    later = [each.cell + (f" ({each.method})" if each.method else "") for each in rest]
    return f"{text}; then {first_few(later)}." if later else f"{text}."


def _evidence(read: Learnability) -> str:
    return f"z = {read.z:.1f}, p = {read.p:.2g}, from {read.episodes} episodes"


def _train_command(choice: Choice) -> str | None:
    if choice.method == "actions":
        return None
    cell = shlex.quote(choice.cell)
    return f"grpo-probe train {RUN_PLACEHOLDER} --cell {cell} --method {choice.method}"


def _how_to_settle(learnability: Reads, unsure: list[str]) -> list[str]:
    reads = [read for name in unsure for read in learnability[name].values()]
    if not is_worth_more_seeds(reads):
        return ["More seeds will not help, since the env has too few different starts."]
    return ["--until-sure adds the seeds that would settle it."]


def _settle_command(table: Table) -> str:
    most = table.collection.max_seeds or FULL_LOOK_SEEDS
    flag = f" --max-seeds {most}" if most > FULL_LOOK_SEEDS else ""
    return f"grpo-probe run {RUN_PLACEHOLDER} --until-sure{flag}"
