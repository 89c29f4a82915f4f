"""Put the advice together: the decision, the tasks, what to know, and what to do next."""

from collections.abc import Mapping

from grpo_probe.probe.analysis.advice import reasons
from grpo_probe.probe.analysis.advice.cautions import find_cautions
from grpo_probe.probe.analysis.advice.decide import decide
from grpo_probe.probe.analysis.advice.evidence import Evidence
from grpo_probe.probe.analysis.advice.hints import find_hints
from grpo_probe.probe.analysis.advice.next_step import next_step, recipe_of
from grpo_probe.probe.analysis.advice.tasks import JudgedTasks, judge_tasks
from grpo_probe.probe.analysis.results import RUN_PLACEHOLDER, Advice
from grpo_probe.probe.analysis.signal.rewards import RewardOption
from grpo_probe.probe.plan.commands import command_for


def advise(evidence: Evidence, options: Mapping[str, RewardOption]) -> tuple[Advice, JudgedTasks]:
    """The advice, and the decision on each task."""
    measured, frozen = evidence.measured, evidence.table.frozen
    conclusion = decide(evidence)
    tasks = judge_tasks(evidence, conclusion)
    hints, notes = [], conclusion.reasons
    if conclusion.decision != "invalid":
        hints = find_hints(evidence, options)
        lead, *grounds = conclusion.reasons
        about_the_trainer = reasons.about_the_trainer(evidence, conclusion.order)
        asides = reasons.asides(evidence, conclusion)
        notes = [lead, *reasons.about_the_policies(evidence, conclusion.leading)]
        notes += [*about_the_trainer, *tasks.reasons, *grounds, *hints, *asides]
        notes += reasons.about_the_next_step(evidence, conclusion, tasks.in_the_mix)
    advised = [choice.cell for choice in conclusion.order]
    step, command = next_step(evidence, conclusion, tasks.in_the_mix), None
    if step and frozen:
        command = command_for(frozen.plan, step.verb, RUN_PLACEHOLDER, step.settings)
    advice = Advice(
        decision=conclusion.decision,
        basis=conclusion.basis,
        reward=evidence.reward,
        order=list(conclusion.order),
        coded_reasons=[*measured.doubts, *notes, *reasons.about_the_noise_floor(measured)],
        command=command,
        next_step=step,
        cautions=find_cautions(
            measured, evidence.verdict, advised, hints, evidence.reward == measured.reward.name
        ),
        settings=_sampler_settings(evidence, advised),
        leading=conclusion.leading,
        recipe=recipe_of(evidence, conclusion.order[0]) if advised else None,
    )
    return advice, tasks


def _sampler_settings(
    evidence: Evidence, names: list[str]
) -> dict[str, dict[str, str | int | float]]:
    decoders = {cell.name: cell.decoder for cell in evidence.table.cells if cell.decoder}
    return {
        name: decoders[name].settings() | {"group_size": evidence.measured.groups[name].draws}
        for name in names
        if name in decoders
    }
