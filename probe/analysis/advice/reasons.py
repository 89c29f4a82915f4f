"""The reasons behind each decision of the advice."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from grpo_probe.notes import Note, reason, warning
from grpo_probe.probe.analysis.advice import next_step
from grpo_probe.probe.analysis.advice.evidence import Conclusion, Evidence
from grpo_probe.probe.analysis.advice.worth import FEWEST_STARTS
from grpo_probe.probe.analysis.measure.measurements import Measurements
from grpo_probe.probe.analysis.registered import MIXED_BAR
from grpo_probe.probe.analysis.results import Choice, Learnability
from grpo_probe.probe.analysis.signal import findings
from grpo_probe.probe.analysis.verdict import broken_by_sampling, draws_alike
from grpo_probe.probe.methods import METHODS, with_gradient


def gaps(evidence: Evidence) -> Iterator[Note]:
    """The reads that failed, are empty or were not made."""
    if evidence.table.collection.is_recovered:
        yield reason("notes-lost")
    for _, _, read in _every_read(evidence):
        if read.cause and read.lacks_evidence:
            yield read.cause
    if evidence.measured.not_run:
        yield reason("not-run", *evidence.measured.not_run)
    unread = [name for name in evidence.cells if not evidence.learnability.get(name)]
    if unread:
        yield reason("not-read", *unread)


def signal_so_far(evidence: Evidence) -> Iterator[Note]:
    cells = [
        name
        for name, reads in evidence.learnability.items()
        if findings.supported_methods(findings.as_far_as_read(reads))
    ]
    if cells:
        yield reason("signal-so-far", *cells)


def why_train(evidence: Evidence, order: list[Choice]) -> Iterator[Note]:
    cell, method = order[0].cell, order[0].method
    reads, methods = evidence.learnability[cell], [choice.method for choice in order]
    yield reason("train", *(choice.cell for choice in order), methods=methods)
    yield from _signal(evidence, order[0])
    if not evidence.is_on_the_goal:
        yield reason("pulls-with-goal", cell, **_about_the_goal(evidence, cell))
    for name, read in reads.items():
        if name != method and METHODS[name].takes_gradient and read.finding == "not-detected":
            yield reason("method-not-detected", cell, method=name, episodes=read.episodes)
    if _has_an_unread_gradient(evidence, cell):
        yield reason("no-gradient-read", cell)
    if any(c.name == cell and c.decoder and c.decoder.action_noise for c in evidence.table.cells):
        yield reason("needs-a-gaussian-head", cell)
    if evidence.unsettled:
        if len(evidence.cells) > 1:
            yield reason("order-may-change", *evidence.unsettled)
        yield _to_settle(evidence)


def why_park(evidence: Evidence) -> Iterator[Note]:
    yield reason("park")
    for cause in dict.fromkeys(evidence.parked.values()):
        cells = {n: evidence.cells[n] for n, own in evidence.parked.items() if own == cause}
        if cause == "draws-alike":
            yield draws_alike(cells)
            broken = broken_by_sampling(cells)
            if broken:
                yield broken
        elif cause in ("no-room", "gain-under-effect"):
            yield reason(cause, *cells)
        else:
            yield reason(cause, *cells, **_about_the_goal(evidence, next(iter(cells))))


def why_unsure(evidence: Evidence, leading: Choice) -> Iterator[Note]:
    open_reads = [
        (read.z, cell, method)
        for cell, method, read in _every_read(evidence)
        if read.finding == "unsure" and cell in evidence.unsettled
    ]
    supported = findings.supported_methods(evidence.learnability[leading.cell])
    if leading.method in supported or (supported and not open_reads):
        obstacle = evidence.obstacle_to(leading.cell, leading.method)
        if obstacle is None or (obstacle == "goal-gain-uncertain" and evidence.is_on_the_goal):
            yield reason("gain-uncertain", leading.cell)
        else:
            yield reason(obstacle, leading.cell, **_about_the_goal(evidence, leading.cell))
        yield from _signal(evidence, leading)
    elif open_reads:
        _, cell, method = max(open_reads, key=lambda each: each[0])
        yield reason("no-signal-yet")
        yield reason("strongest-read", cell, method=method)
    else:
        yield from _about_a_miss(evidence)
    yield from (read.cause for _, _, read in _every_read(evidence) if read.cause)
    if evidence.unsettled:
        yield _to_settle(evidence)
    if not evidence.worth_more_seeds:
        pilot = next_step.pilot_for(evidence, leading)
        yield reason("pilot-helps", leading.cell, method=leading.method, episodes=pilot.episodes)
        if pilot.is_the_whole_budget:
            yield reason("train-outright", episodes=evidence.forecast_of(leading).episodes)


def from_the_spread(evidence: Evidence) -> Iterator[Note]:
    """What can be said of rows that have no learnability reads."""
    if evidence.verdict.decision == "undecided":
        yield evidence.verdict.reasons[0]
        if evidence.measured.not_run:
            yield reason("not-run", *evidence.measured.not_run)
        return
    starts = max(cell.groups for cell in evidence.cells.values())
    if starts < FEWEST_STARTS:
        yield reason("too-few-seeds", starts=starts, needed=FEWEST_STARTS)
        return
    yield reason("signal-not-measured")
    for name, cell in evidence.cells.items():
        if not cell.clears and (cell.wide_groups or 0) >= MIXED_BAR * cell.groups > 0:
            yield reason("some-groups-spread", name, wide=cell.wide_groups, groups=cell.groups)


def why_no_reads(evidence: Evidence) -> Iterator[Note]:
    table, cells = evidence.table, evidence.cells
    if table.frozen is None:
        yield reason("table-has-no-samples", *cells)
        yield reason("probe-helps")
    elif cells and table.vectors and all(cell.groups < 2 for cell in cells.values()):
        yield reason("one-start", *cells)
    elif cells:
        yield reason("no-vectors", *cells)


def about_the_trainer(evidence: Evidence, order: Sequence[Choice]) -> Iterator[Note]:
    """What the user's trainer cannot run, if the advice puts it first."""
    if evidence.trainer is None or not order:
        return
    first, trainer = order[0], evidence.trainer.name
    if first.cell in evidence.refused:
        why = evidence.refused[first.cell]
        yield reason("trainer-cannot-train", first.cell, trainer=trainer, why=why)
        others = [choice.cell for choice in order if choice.cell not in evidence.refused]
        if others:
            yield reason("trainer-can-train", others[0])
    elif first.method != evidence.trainer.method:
        yield reason("trainer-has-another-method", first.cell, trainer=trainer, method=first.method)


def asides(evidence: Evidence, conclusion: Conclusion) -> Iterator[Note]:
    if conclusion.basis == "learnability":
        if conclusion.leading and conclusion.decision != "park" and evidence.effect is None:
            yield reason("no-effect")
        if evidence.reward != evidence.table.reward:
            yield _reward_chosen(evidence)
        if evidence.is_for_another_reward:
            yield reason("another-reward", reward=evidence.table.reward)
    noiseless, frozen = next_step.noiseless_cells(evidence), evidence.table.frozen
    if noiseless and frozen:
        figures = {"levels": next_step.ACTION_NOISE, "has_limits": frozen.has_finite_actions}
        yield reason("needs-action-noise", *noiseless, **figures)


def _reward_chosen(evidence: Evidence) -> Note:
    measured = evidence.measured
    has_an_effect = "effect" in evidence.table.named or "effect" in evidence.given
    return reason(
        "reward-chosen",
        reward=evidence.reward,
        goal=measured.goal.name,
        over=evidence.table.reward,
        is_effect_unused=has_an_effect and evidence.effect != measured.reward.effect,
    )


def about_the_noise_floor(measured: Measurements) -> Iterator[Note]:
    if measured.table.is_paired_only:
        cells = {n: cell for n, cell in measured.cells.items() if cell.noise_floor is not None}
        floors = [cell.noise_floor for cell in cells.values()]
        spreads = [cell.median_std or 0 for cell in cells.values()]
        yield warning("paired-only", *cells, floors=floors, spreads=spreads, unit=measured.unit)


def _about_the_goal(evidence: Evidence, cell: str) -> dict[str, Any]:
    """The figures of every note that sets a cell's reward against the goal."""
    goal, best = evidence.measured.goal, evidence.best_of_other_policies(cell)
    groups = goal.groups[cell]
    return {
        "reward": evidence.reward,
        "goal": goal.name,
        "unit": goal.unit,
        "usual": evidence.goal_now(cell),
        "sampled": float(groups.means.mean()),
        "goal_varies": bool(groups.stds.any()),
        "best_of_others": best if math.isfinite(best) else None,
    }


def about_the_policies(evidence: Evidence, leading: Choice | None) -> Iterator[Note]:
    """Among several policies, name the one to deploy if that needs no training."""
    if leading is None or leading.cell not in evidence.parked or not evidence.goal_forecasts:
        return
    if math.isfinite(evidence.best_of_other_policies(leading.cell)):
        yield reason("best-policy", leading.cell, **_about_the_goal(evidence, leading.cell))


def about_the_next_step(
    evidence: Evidence, conclusion: Conclusion, tasks: Sequence[str]
) -> Iterator[Note]:
    leading = conclusion.leading
    if leading is None or not next_step.calls_for_a_pilot(conclusion):
        return
    shortfall = evidence.table.collection.shortfalls.get(leading.cell)
    if shortfall is not None:
        yield reason("pilot-does-not-fit", leading.cell, **shortfall.model_dump())
    if conclusion.decision != "train":
        return
    if next_step.pilot_for(evidence, leading, tasks).is_the_whole_budget:
        yield reason("train-outright", episodes=evidence.forecast_of(leading).episodes)


def _every_read(evidence: Evidence) -> Iterator[tuple[str, str, Learnability]]:
    """Each learnability read, after its cell and its method."""
    for cell, reads in evidence.learnability.items():
        for method, read in reads.items():
            yield cell, method, read


def _signal(evidence: Evidence, choice: Choice) -> Iterator[Note]:
    """The read that showed the cell's signal, which need not be that of the chosen method."""
    reads, shown_by = evidence.learnability[choice.cell], choice.method
    if reads[shown_by].finding != "learnable":
        shown_by = min(reads, key=lambda name: reads[name].p)
    yield reason("signal", choice.cell, method=shown_by, episodes=reads[shown_by].episodes)
    if shown_by != choice.method and choice.method in findings.supported_methods(reads):
        yield reason("method-leans", choice.cell, method=choice.method)


def _has_an_unread_gradient(evidence: Evidence, cell: str) -> bool:
    has_a_head = evidence.cells[cell].family is not None
    return has_a_head and not with_gradient(evidence.learnability[cell])


def _about_a_miss(evidence: Evidence) -> Iterator[Note]:
    missed = {n: r for n, r in evidence.learnability.items() if not findings.supported_methods(r)}
    episodes = sum(max(read.episodes for read in reads.values()) for reads in missed.values())
    yield reason("no-signal", *missed, episodes=episodes)
    reads = [each for each in _every_read(evidence) if each[0] in missed]
    name, _, most = max(reads, key=lambda each: each[2].varied_groups)
    if most.varied_groups < most.groups / 4:
        yield reason("few-groups-vary", name, varied=most.varied_groups, groups=most.groups)
    else:
        yield reason("draws-disagree")
    varied = [(cell, method) for cell, method, read in reads if read.varied_groups]
    unread = [cell for cell, _ in varied if _has_an_unread_gradient(evidence, cell)]
    if unread:
        yield reason("no-gradient-read", *unread)
    coverage = evidence.table.collection.reads_of
    sampled = [
        cell
        for cell, method in varied
        if METHODS[method].takes_gradient and not coverage(cell)[method].is_every_call
    ]
    if sampled:
        yield reason("read-on-a-sample", *dict.fromkeys(sampled))


def _to_settle(evidence: Evidence) -> Note:
    if not evidence.worth_more_seeds:
        return reason("too-few-starts", *evidence.unsettled)
    episodes = next_step.most_episodes_until_sure(evidence)
    return reason("more-seeds-help", *evidence.worth_more_seeds, episodes=episodes)
