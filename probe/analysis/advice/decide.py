"""The one answer: train or park, which cell first, by which method, on which tasks, and why.

It is built once, from coded reasons. advice_text.py words them.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from grpo_probe.probe.analysis.advice.advice_text import in_words
from grpo_probe.probe.analysis.advice.evidence import Evidence, Outcome
from grpo_probe.probe.analysis.advice.next_step import NextStep, next_step, noiseless_cells
from grpo_probe.probe.analysis.advice.spread_advice import unsure_from_spread
from grpo_probe.probe.analysis.advice.standing import methods_to_train_by
from grpo_probe.probe.analysis.advice.step_costs import most_episodes_until_sure, pilot_episodes
from grpo_probe.probe.analysis.advice.tasks import JudgedTasks, judge_tasks
from grpo_probe.probe.analysis.results import Basis, Choice, Reason
from grpo_probe.probe.analysis.signal import findings
from grpo_probe.probe.methods import ACTIONS


class Answer(NamedTuple):
    outcome: Outcome  # with all of its reasons
    sentences: list[str]  # one for each of those
    tasks: JudgedTasks
    next_step: NextStep


def advise(evidence: Evidence) -> Answer:
    outcome = _decide(evidence)
    tasks = judge_tasks(evidence, outcome)
    lead, *grounds = outcome.reasons
    reasons = [*evidence.premises, lead, *grounds]
    if outcome.decision != "invalid":
        about_order = _about_the_trainer(evidence, outcome.order)
        asides = _asides(evidence, outcome)
        reasons = [*evidence.premises, lead, *about_order, *tasks.reasons, *grounds]
        reasons += [*evidence.clues, *asides]
    outcome = outcome._replace(reasons=reasons)
    sentences = [in_words(reason, evidence, outcome, tasks) for reason in reasons]
    return Answer(outcome, sentences, tasks, next_step(evidence, outcome, tasks.to_train))


def _decide(evidence: Evidence) -> Outcome:
    cells, collection = evidence.cells.values(), evidence.table.collection
    basis: Basis = "learnability" if collection.methods or collection.is_recovered else "spread"
    if evidence.failed_checks:
        checks = [Reason(code="check-failed", detail=each) for each in evidence.failed_checks]
        return Outcome("invalid", basis, [Reason(code="harness-at-fault"), *checks])
    if any(c.groups for c in cells) and all(c.solved_at_reset == c.groups for c in cells):
        return Outcome("unsure", "spread", [Reason(code="all-solved-at-reset")])
    if not (evidence.learnability or collection.is_recovered):
        return _parked(evidence, "spread") or unsure_from_spread(evidence)
    # A cell that was not read might have come first, or have been the one to train.
    if gaps := list(_gaps(evidence)):
        so_far = {n: findings.as_far_as_read(reads) for n, reads in evidence.learnability.items()}
        shown = [name for name, reads in so_far.items() if findings.supported_methods(reads)]
        hints = [Reason(code="signal-so-far", cells=shown)] * bool(shown)
        return Outcome("unsure", basis, [Reason(code="evidence-missing"), *gaps, *hints])
    if order := _order(evidence):
        return Outcome("train", basis, list(_why_train(evidence, order)), order, order[0])
    if not evidence.unsettled and (set_aside := list(collection.set_aside)):
        gap = Reason(code="read-set-aside", cells=set_aside)
        return Outcome("unsure", basis, [Reason(code="evidence-missing"), gap])
    if parked := _parked(evidence, basis):
        return parked
    leading = evidence.most_promising()
    assert leading is not None
    return Outcome("unsure", basis, list(_why_unsure(evidence, leading)), leading=leading)


def _parked(evidence: Evidence, basis: Basis) -> Outcome | None:
    """Only if every cell has its own reason."""
    if evidence.not_run or not evidence.cells or evidence.parked.keys() != evidence.cells.keys():
        return None
    reasons = [Reason(code="park")]
    for cause in dict.fromkeys(evidence.parked.values()):
        cells = [name for name, own in evidence.parked.items() if own == cause]
        reasons.append(Reason(code=cause, cells=cells))
    return Outcome("park", basis, reasons, leading=evidence.most_promising())


def _gaps(evidence: Evidence) -> Iterator[Reason]:
    """The reads that failed, are empty or were not made."""
    if evidence.table.collection.is_recovered:
        yield Reason(code="notes-lost")
    for name, reads in evidence.learnability.items():
        for method, read in findings.deciding(reads).items():
            if read.cause and read.cause.is_a_gap:
                yield Reason(code=read.cause.code, cells=[name], method=method)
    if evidence.not_run:
        yield Reason(code="not-run", cells=list(evidence.not_run))
    unread = [n for n in evidence.cells if not findings.deciding(evidence.learnability.get(n, {}))]
    if unread:
        yield Reason(code="not-read", cells=unread)


def _order(evidence: Evidence) -> list[Choice]:
    """Each cell that is worth training with its best method, the one that ends highest first.

    Where the evidence supports the method of the user's trainer, that goes before a better one.
    """
    ranked = []
    for name, reads in evidence.learnability.items():
        if methods := methods_to_train_by(reads, evidence.forecasts[name]):
            theirs = evidence.trainers_method(name)
            method = str(theirs) if theirs in methods else methods[0]
            rank = method == theirs, method != ACTIONS, evidence.forecasts[name][method].end
            ranked.append((rank, Choice(cell=name, method=method)))
    return [choice for _, choice in sorted(ranked, key=lambda each: each[0], reverse=True)]


def _why_train(evidence: Evidence, order: list[Choice]) -> Iterator[Reason]:
    cell, method = order[0].cell, str(order[0].method)
    reads = findings.deciding(evidence.learnability[cell])
    shown_by = method
    if reads[method].finding != "learnable":
        shown_by = min(reads, key=lambda name: reads[name].p)
    yield Reason(code="train", cells=[each.cell for each in order], method=method)
    yield Reason(code="signal", cells=[cell], method=shown_by)
    for name, read in reads.items():
        if name == method != shown_by:
            yield Reason(code="method-leans", cells=[cell], method=name)
        elif name != ACTIONS and read.finding == "not-detected":
            yield Reason(code="method-not-detected", cells=[cell], method=name)
    if list(reads) == [ACTIONS] and evidence.cells[cell].family is not None:
        yield Reason(code="no-gradient-read", cells=[cell])
    if any(c.name == cell and c.decoder and c.decoder.action_noise for c in evidence.table.cells):
        yield Reason(code="needs-a-gaussian-head", cells=[cell])
    if evidence.unsettled:
        if len(evidence.cells) > 1:
            yield Reason(code="order-may-change", cells=evidence.unsettled)
        yield _to_settle(evidence)


def _why_unsure(evidence: Evidence, leading: Choice) -> Iterator[Reason]:
    cell, method = leading.cell, str(leading.method)
    open_reads = [
        (name, key, read)
        for name, reads in evidence.learnability.items()
        for key, read in findings.deciding(reads).items()
        if read.finding == "unsure" and name in evidence.unsettled
    ]
    if method in findings.supported_methods(evidence.learnability[cell]):
        yield Reason(code="gain-uncertain", cells=[cell], method=method)
        yield Reason(code="signal", cells=[cell], method=method)
    elif open_reads:
        yield Reason(code="no-signal-yet")
        name, key, _ = max(open_reads, key=lambda each: each[2].z)
        yield Reason(code="strongest-read", cells=[name], method=key)
    else:
        yield from _about_a_miss(evidence)
    for name, reads in evidence.learnability.items():
        for key, read in findings.deciding(reads).items():
            if read.cause:
                yield Reason(code=read.cause.code, cells=[name], method=key)
    if evidence.unsettled:
        yield _to_settle(evidence)
    if not evidence.worth_more_seeds:
        budget, frozen = evidence.forecasts[cell][method].episodes, evidence.table.frozen
        episodes = pilot_episodes(budget, frozen.plan.draws) if frozen else None
        yield Reason(code="pilot-helps", cells=[cell], method=method, episodes=episodes)


def _about_a_miss(evidence: Evidence) -> Iterator[Reason]:
    yield Reason(code="no-signal")
    reads = [(name, read) for name, each in evidence.learnability.items() for read in each.values()]
    name, most_varied = max(reads, key=lambda each: each[1].varied_groups)
    if most_varied.varied_groups < most_varied.groups / 4:
        yield Reason(code="few-groups-vary", cells=[name])
    else:
        yield Reason(code="draws-disagree")
    heads = [
        name
        for name, each in evidence.learnability.items()
        if list(each) == [ACTIONS] and evidence.cells[name].family and each[ACTIONS].varied_groups
    ]
    if heads:
        yield Reason(code="no-gradient-read", cells=heads)
    coverage = evidence.table.collection.reads_of
    sampled = [
        name
        for name, each in evidence.learnability.items()
        if any(
            r.varied_groups and not coverage(name)[m].is_every_call
            for m, r in findings.deciding(each).items()
        )
    ]
    if sampled:
        yield Reason(code="read-on-a-sample", cells=sampled)
    if hinted := [name for name, read in reads if read.finding == "learnable"]:
        yield Reason(code="actions-hint", cells=hinted, method=ACTIONS)


def _to_settle(evidence: Evidence) -> Reason:
    if cells := evidence.worth_more_seeds:
        episodes = most_episodes_until_sure(evidence)
        return Reason(code="more-seeds-help", cells=cells, episodes=episodes)
    return Reason(code="too-few-starts", cells=evidence.unsettled)


def _about_the_trainer(evidence: Evidence, order: Sequence[Choice]) -> Iterator[Reason]:
    """What the user's trainer cannot run, if the advice puts it first."""
    if evidence.trainer is None or not order:
        return
    if order[0].cell in evidence.refused:
        yield Reason(code="trainer-cannot-train", cells=[order[0].cell])
        if others := [each.cell for each in order if each.cell not in evidence.refused]:
            yield Reason(code="trainer-can-train", cells=others[:1])
    elif order[0].method not in (None, evidence.trainer.method):
        yield Reason(
            code="trainer-has-another-method", cells=[order[0].cell], method=order[0].method
        )


def _asides(evidence: Evidence, outcome: Outcome) -> Iterator[Reason]:
    if outcome.basis == "learnability":
        if outcome.leading and outcome.decision != "park" and evidence.effect is None:
            yield Reason(code="no-effect")
        if evidence.is_for_another_reward:
            yield Reason(code="another-reward")
    if still := noiseless_cells(evidence):
        yield Reason(code="needs-action-noise", cells=still)
