"""The headline: train or park, which cell first, by which method, and why."""

import re
import shlex
from collections.abc import Mapping, Sequence, Set

from grpo_probe.errors import first_few
from grpo_probe.probe.analysis.learnability import is_worth_more_seeds
from grpo_probe.probe.analysis.results import (
    RUN_PLACEHOLDER,
    Advice,
    Basis,
    CellReads,
    Choice,
    Learnability,
    TaskReads,
    Verdict,
    order_in_words,
)
from grpo_probe.probe.analysis.spread_advice import advise_from_spread
from grpo_probe.probe.analysis.verdict import HARNESS_AT_FAULT, why_flat
from grpo_probe.probe.env_kwargs import format_suite, task_name
from grpo_probe.probe.frozen_plan import plan_hash
from grpo_probe.probe.methods import Method
from grpo_probe.probe.stages import FULL_LOOK_SEEDS
from grpo_probe.probe.table import Table

Reads = Mapping[str, Mapping[Method, Learnability]]

_SUPPORTED_AT_P = 0.05


def advise(
    table: Table,
    verdict: Verdict,
    cells: Mapping[str, CellReads],
    learnability: Reads,
    failed_checks: Sequence[str],
    not_run: Sequence[str],
    tasks: Mapping[str, TaskReads] = {},
    runnable: Set[str] = frozenset(),
) -> Advice:
    """`failed_checks` cover the seeds that stages added, as well as the plan's own.

    `runnable` are the cells that the user's trainer can train by GRPO.
    """
    if failed_checks:
        basis: Basis = "learnability" if table.collection.methods else "spread"
        return Advice(decision="invalid", basis=basis, reasons=[HARNESS_AT_FAULT, *failed_checks])
    if any(cell.groups for cell in cells.values()) and all(
        cell.solved_at_reset == cell.groups for cell in cells.values()
    ):
        return Advice(decision="unsure", basis="spread", reasons=[why_flat(cells)])
    if not learnability:
        return advise_from_spread(table, verdict, cells, tasks)
    unread = [name for name in (*cells, *not_run) if name not in learnability]
    unsure = [
        name
        for name, reads in learnability.items()
        if any(read.finding == "unsure" for read in reads.values())
    ]
    failed = [name for name in learnability if table.collection.errors.get(name)]
    if order := _runnable_first(_order(learnability), learnability, runnable):
        advice = _train(table, order, cells, learnability, unsure)
    elif unsure or unread or failed:
        advice = _unsure(table, learnability, unsure, bool(unread))
    else:
        advice = _park(cells, learnability)
    reasons = list(advice.reasons)
    if unread:
        reasons.append(f"Learnability has not been read for {first_few(unread, most=12)}.")
    if failed:
        reasons.append(f"Some vectors of {first_few(failed)} are missing; the warnings say why.")
    if _other_reward(table):
        reasons.append(f"This is advice for the reward {table.reward}, which is not the plan's.")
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
    """Each learnable cell with its best method, the highest score first."""
    best = {name: method for name, reads in learnability.items() if (method := _best_method(reads))}
    names = sorted(best, key=lambda name: _rank(best[name], learnability[name]), reverse=True)
    return [Choice(cell=name, method=best[name]) for name in names]


def _runnable_first(order: list[Choice], learnability: Reads, runnable: Set[str]) -> list[Choice]:
    """Where the evidence supports GRPO in the user's trainer, that goes before a better method."""
    first = [
        Choice(cell=each.cell, method="grpo")
        for each in order
        if each.cell in runnable
        and (read := learnability[each.cell].get("grpo"))
        and read.p <= _SUPPORTED_AT_P
    ]
    first.sort(key=lambda each: _rank("grpo", learnability[each.cell]), reverse=True)
    return first + [each for each in order if all(each.cell != one.cell for one in first)]


def _best_method(reads: Mapping[Method, Learnability]) -> Method | None:
    """Once one read has shown a cell to be learnable, choosing its method takes less evidence."""
    if all(read.finding != "learnable" for read in reads.values()):
        return None
    supported = [method for method, read in reads.items() if read.p <= _SUPPORTED_AT_P]
    return max(supported, key=lambda method: _rank(method, reads))


def _rank(method: Method, reads: Mapping[Method, Learnability]) -> tuple[bool, float, float]:
    # A gradient read speaks for a trainer, and `actions` only for the signal.
    return method != "actions", reads[method].score, reads[method].z


def _train(
    table: Table,
    order: list[Choice],
    cells: Mapping[str, CellReads],
    learnability: Reads,
    unsure: list[str],
) -> Advice:
    first, reads = order[0], learnability[order[0].cell]
    assert first.method is not None
    shown_by = first.method
    if reads[shown_by].finding != "learnable":
        shown_by = min(reads, key=lambda method: reads[method].p)
    reasons = [
        order_in_words(order),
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
    command = _train_command(table, first)
    if list(reads) == ["actions"] and cells[first.cell].family is not None:
        reasons[0] = order_in_words([first.model_copy(update={"method": None}), *order[1:]])
        reasons.append(
            "No gradient was read, so this does not say whether GRPO or FPO can use that signal. "
            "Those reads need --learnability all, and a head with torch parameters."
        )
    if any(c.name == first.cell and c.decoder and c.decoder.action_noise for c in table.cells):
        reasons.append("To train it by GRPO, make it a Gaussian head whose mean is its action.")
    if unsure:
        reasons.append(f"Some reads of {first_few(unsure)} are unsure, so the order may change.")
        reasons += _how_to_settle(learnability, unsure)
        command = command or _settle_command(table, learnability, unsure)
    return Advice(
        decision="train", basis="learnability", order=order, reasons=reasons, command=command
    )


def _unsure(table: Table, learnability: Reads, unsure: list[str], is_partial: bool) -> Advice:
    reasons = ["No finished cell shows a learnable signal."]
    if unsure:
        candidates = [
            (n, m, read)
            for n, reads in learnability.items()
            for m, read in reads.items()
            if read.finding == "unsure"
        ]
        name, method, read = max(candidates, key=lambda each: each[2].z)
        reasons = [
            "No learnable signal has shown yet, but too little was looked at to rule one out.",
            f"The strongest read is {name} by {method} ({_evidence(read)}).",
            *_how_to_settle(learnability, unsure),
        ]
    command = _settle_command(table, learnability, unsure, is_partial)
    return Advice(decision="unsure", basis="learnability", reasons=reasons, command=command)


def _park(cells: Mapping[str, CellReads], learnability: Reads) -> Advice:
    episodes = sum(max(read.episodes for read in each.values()) for each in learnability.values())
    why = why_flat(cells)
    if any(cell.max_std for cell in cells.values()):
        why = (
            "Draws differ, but the better ones do not point the same way from one start to the "
            "next. A weak signal could still be there, and a long training might find it."
        )
    reads = [read for each in learnability.values() for read in each.values()]
    if (
        0
        < (best := max(reads, key=lambda read: read.varied_groups)).varied_groups
        < best.groups / 4
    ):
        why = (
            f"Only {best.varied_groups} of {best.groups} groups had rewards that differ, so there "
            "was little to read, and training would have as little to learn from. A denser reward "
            "or a noisier sampler may help."
        )
    reasons = [f"Do not train yet: no learnable signal was detected in {episodes} episodes.", why]
    return Advice(decision="park", basis="learnability", reasons=reasons)


def _evidence(read: Learnability) -> str:
    return f"z = {read.z:z.1f}, p = {read.p:.2g}, from {read.episodes} episodes"


def _other_reward(table: Table) -> str:
    """The flag for the reward that was read, if the plan has another."""
    is_other = table.frozen is not None and table.reward != table.frozen.plan.reward
    return f" --reward {shlex.quote(table.reward)}" * is_other


def _train_command(table: Table, choice: Choice) -> str | None:
    if choice.method == "actions":
        return None
    flags = f"--cell {shlex.quote(choice.cell)} --method {choice.method}{_other_reward(table)}"
    return f"grpo-probe train {RUN_PLACEHOLDER} {flags}"


def with_action_noise(advice: Advice, table: Table, cells: Mapping[str, CellReads]) -> Advice:
    """Show the way forward for a plain policy whose draws are all the same, and not all solved."""
    still = [
        name
        for name, cell in cells.items()
        if cell.identical_actions and cell.family is None and cell.success_rate != 1
    ]
    frozen = table.frozen
    if not still or not frozen or frozen.plan.action_noise or advice.decision == "invalid":
        return advice
    flag = "--action-noise 0.05 0.1"
    reason = f"The draws of {first_few(still)} took identical actions; {flag} gives them noise."
    command = advice.command
    if not frozen.has_finite_actions:
        reason += " It is a share of the action range, so give the env finite limits first."
    if len(still) == len(cells):
        every_cell = " --cells noise0.05 noise0.1" * bool(frozen.plan.cells)
        out = f"runs/{plan_hash(frozen.plan)}-noise"
        command = f"grpo-probe run {RUN_PLACEHOLDER} {flag}{every_cell} --out {out}"
        command = command if frozen.has_finite_actions else None
    return advice.model_copy(update={"reasons": [*advice.reasons, reason], "command": command})


def for_tasks(advice: Advice, table: Table, to_train: Sequence[str]) -> str | None:
    """The advice's command. One that trains is narrowed to the tasks that are worth it."""
    suite = table.frozen.plan.suite if table.frozen else {}
    for key, values in suite.items():
        chosen = [each for each in values if task_name(each) in to_train]
        if str(advice.command).startswith("grpo-probe train") and 0 < len(chosen) < len(values):
            return f"{advice.command} --suite {shlex.quote(format_suite(key, chosen))}"
    return advice.command


def _seeds_would_help(learnability: Reads, unsure: list[str]) -> bool:
    return is_worth_more_seeds(read for name in unsure for read in learnability[name].values())


def _how_to_settle(learnability: Reads, unsure: list[str]) -> list[str]:
    if not _seeds_would_help(learnability, unsure):
        return ["More seeds will not help, since the env has too few different starts."]
    return ["--until-sure adds the seeds that would settle it."]


def _settle_command(
    table: Table, learnability: Reads, unsure: list[str], is_partial: bool = False
) -> str | None:
    if not (is_partial or _seeds_would_help(learnability, unsure)):
        return None
    most = table.collection.max_seeds or FULL_LOOK_SEEDS
    flags = f" --max-seeds {most}" * (most > FULL_LOOK_SEEDS)
    has_no_gradients = all(each == ["actions"] for each in table.collection.methods.values())
    flags += " --learnability actions" * (has_no_gradients and any(c.family for c in table.cells))
    if reward := _other_reward(table):  # a run's stages follow its own reward, so it needs another
        name = re.sub(r"\W", "-", table.reward)
        flags += f"{reward} --out runs/by-{name}"
    return f"grpo-probe run {RUN_PLACEHOLDER} --until-sure{flags}"
