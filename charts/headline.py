"""What someone needs in order to approve or refuse a training, in plain sentences."""

import math
from collections.abc import Sequence
from pathlib import Path

from grpo_probe.charts.summary import success_with_interval
from grpo_probe.charts.words import forecast as in_words
from grpo_probe.errors import first_few
from grpo_probe.probe.analysis.advice.merged_cautions import ABOUT_THE_VERDICT
from grpo_probe.probe.analysis.advice.next_step import NextStep, command_of
from grpo_probe.probe.analysis.forecast.results import Forecast
from grpo_probe.probe.analysis.forecast.track_record import how_often_it_came_true, track_record
from grpo_probe.probe.analysis.results import RUN_PLACEHOLDER, Advice, MergedCaution, Reads, Reason
from grpo_probe.probe.methods import ACTIONS
from grpo_probe.probe.plan.commands import command_for, for_the_shell
from grpo_probe.probe.store.files import load_machine_settings, load_plan, load_time_spent
from grpo_probe.probe.table import Table
from grpo_probe.text import amount, counted, shorten

_TITLES = {
    "train": "There is a signal, and the budget is likely to pay.",
    "park": "Do not spend the GPU time yet.",
    "unsure": "Do not decide on this probe alone.",
    "invalid": "Mend the set-up first.",
}
_STEPS_WITHOUT_A_COMMAND = {
    "train": "Try a short training in your own trainer before you commit the whole budget.",
    "park": "Change the reward, the sampler or the policy, and probe again.",
    "unsure": "Supply what the reasons above ask for, and probe again.",
    "invalid": "Mend the fault that is named above, and check the set-up with grpo-probe verify.",
}


def title(advice: Advice) -> str:
    """It claims no more than the evidence behind the advice can show."""
    if advice.order and advice.order[0].method == ACTIONS:
        return "The better attempts act alike, but no gradient has shown that GRPO can follow them."
    return _TITLES[advice.decision]


def _reasons(advice: Advice) -> list[tuple[Reason, str]]:
    return list(zip(advice.coded_reasons, advice.reasons, strict=False))


def premises(reads: Reads) -> list[str]:
    """What could undo the advice."""
    assert reads.advice is not None
    said = [sentence for reason, sentence in _reasons(reads.advice) if reason.is_a_premise]
    return [*said, *filter(None, [_noise_floor(reads)])]


def why(advice: Advice) -> str:
    """Of several checks that failed, the first is the nearest to the cause."""
    failed = [text for each, text in _reasons(advice) if each.code == "check-failed"]
    said = [
        text
        for each, text in _reasons(advice)
        if not (each.is_a_premise or each.clue or each.code == "check-failed")
    ]
    more = [f"The report names the {len(failed)} checks that failed."] * (len(failed) > 1)
    return " ".join([*said, *failed[:1], *more])


def _noise_floor(reads: Reads) -> str | None:
    if not reads.paired_only:
        return None
    figures = (
        f"{amount(cell.noise_floor, reads.unit)} in {name}, against {cell.median_std or 0:.3g}"
        for name, cell in reads.cells.items()
        if cell.noise_floor is not None
    )
    listed = first_few(figures, most=2)
    floor = f" With identical policy noise, rewards spread by {listed} with its own." * bool(listed)
    return (
        f"The run is paired-only: its rows are not shown to repeat.{floor} That noise floor stands "
        "in for the oracles which the report marks as skipped for it."
    )


def cautions(advice: Advice, about_the_verdict: bool = False) -> list[MergedCaution]:
    return [c for c in advice.cautions if (c.codes[0] in ABOUT_THE_VERDICT) == about_the_verdict]


def what_was_probed(table: Table, reads: Reads) -> list[tuple[str, str]]:
    """Pairs of a label and the user's own names."""
    reward = reads.reward
    if (effect := reads.thresholds.effect) is not None:
        reward += f"; a gain of {amount(effect, reads.unit)} would be worth training for"
    if table.frozen is None:
        facts = {"Policy": first_few(map(shorten, reads.cells)), "Env": "the table does not say"}
    else:
        plan = table.frozen.plan
        arguments = "".join(f", {key}={shorten(value)}" for key, value in plan.env_kwargs.items())
        in_use = dict.fromkeys(cell.policy for cell in table.frozen.cells)
        policies = first_few(map(shorten, in_use)) + " (bundled)" * (not plan.policy)
        facts = {"Policy": policies, "Env": shorten(plan.env) + arguments}
    if tasks := [shorten(name, 30) for name in reads.tasks]:
        key = next(iter(table.frozen.plan.suite), "task") if table.frozen else "task"
        facts["Tasks"] = f"{len(tasks)}, by {key}: {first_few(tasks, most=3)}"
    return list((facts | {"Reward": reward}).items())


def success_now(reads: Reads) -> str | None:
    """Of the cell to train first, or else of the one that succeeds most."""
    assert reads.advice is not None
    known = {name: c for name, c in reads.cells.items() if c.success_rate is not None}
    name = next((choice.cell for choice in reads.advice.order), None)
    name = name or max(known, key=lambda each: known[each].success_rate or 0, default=None)
    if name not in known:
        return None
    cell = f"the cell {name}" if reads.advice.order or len(known) == 1 else f"the best cell, {name}"
    text = f"{success_with_interval(known[name])} in {cell}, over {known[name].groups} starts."
    anchor = reads.anchors.get(known[name].anchor or "")
    if anchor and anchor.success_rate is not None:
        text += f" In its usual evaluation it has {success_with_interval(anchor)}."
    return f"{text} Brackets hold 95% intervals."


def leading_forecast(reads: Reads) -> Forecast | None:
    choice = reads.advice.leading if reads.advice else None
    return reads.forecast[choice.cell][str(choice.method)] if choice else None


def forecast(reads: Reads) -> str | None:
    if not (reads.advice and (choice := reads.advice.leading) and (own := leading_forecast(reads))):
        return None
    scale = reads.reward, reads.unit, reads.thresholds.effect
    return " ".join(in_words.forecast_in_words(own, choice.cell, str(choice.method), *scale))


def episode_seconds(folders: Sequence[Path]) -> float | None:
    """The probe's pace, with its reads."""
    times = [each for folder in folders if (each := load_time_spent(folder))]
    rollouts = sum(each.rollouts for each in times)
    return sum(each.rollout_seconds for each in times) / rollouts if rollouts else None


def budget(reads: Reads, folders: Sequence[Path]) -> str | None:
    """What the budget and the next step would take, and how to spend it."""
    if not (reads.advice and (own := leading_forecast(reads))):
        return None
    said = []
    if pace_s := episode_seconds(folders):
        step = next((each.episodes for each in reads.advice.coded_reasons if each.episodes), 0)
        also = f", and those that would settle the advice {_time(step * pace_s)}" * bool(step)
        said.append(
            f"At this probe's pace, the budget's rollouts would take {_time(own.episodes * pace_s)}"
            f"{also}."
        )
    is_too_much = own.basis != "room" and 2 * (own.enough_episodes or math.inf) < own.episodes
    if reads.advice.recipe or is_too_much:
        said += in_words.enough_in_words(own)
    if reads.advice.recipe:
        said += in_words.recipe_in_words(reads.advice.recipe)
    return " ".join(said) or None


def how_sure(advice: Advice, reads: Reads) -> str | None:
    """How often such advice came true."""
    if (own := leading_forecast(reads)) is None:
        return None
    if own.basis == "room":
        return "A forecast from the room alone has not been tested."
    if own.tasks:
        return "Our study did not test the forecast of a suite."
    if advice.leading and advice.leading.method == ACTIONS:
        return "Our study did not test a forecast that has no gradient read behind it."
    return how_often_it_came_true(track_record().probe, advice.decision)


def _time(seconds: float) -> str:
    if seconds < 120:
        return counted(max(round(seconds), 1), "second")
    return f"{seconds / 3600:,.1f} hours" if seconds > 5400 else f"{seconds / 60:.0f} minutes"


def first_cautions(advice: Advice, warnings: list[str]) -> list[str]:
    """Two of them, the most serious caution first. Some warnings are among the reasons already."""
    others = [shorten(each, 140) for each in warnings if each not in advice.reasons]
    causes = [each.cause for each in cautions(advice)]
    return [*causes[:1], *others, *causes[1:]][:2]


def cost_of_the_probe(table: Table) -> str:
    episodes = table.rows.height + (0 if table.added_rows is None else table.added_rows.height)
    times = [load_time_spent(folder) for folder in table.folders]
    if table.frozen is None or None in times:
        return f"{episodes:,} episodes. Their time was not recorded."
    time = _time(sum(each.seconds for each in times if each))
    device = " and ".join(table.frozen.provenance.get("device", ())) or "cpu"
    return f"{episodes:,} simulated episodes in about {time}, with the policy on {device}."


def next_command(advice: Advice, folder: Path | None) -> str | None:
    """With the workers, the budget and the like that the run was given."""
    if advice.next_step is None or folder is None:
        return None
    machine = load_machine_settings(folder)
    if advice.next_step == "train" and "gradient_batch" in machine:
        machine["micro_batch"] = machine.pop("gradient_batch")
    step = NextStep(advice.next_step, advice.next_settings | machine)
    return command_of(step, load_plan(folder).plan, str(folder))


def clues(advice: Advice, folder: Path | None) -> list[tuple[str, str]]:
    """Each clue's sentence, and the command that follows it up."""
    found, run = [], RUN_PLACEHOLDER if folder is None else str(folder)
    for reason, sentence in _reasons(advice):
        if reason.clue:
            verb, settings = reason.clue.follow_up.verb, reason.clue.follow_up.settings
            command = for_the_shell(verb, run, settings)
            if folder is not None and verb != "read":  # it runs the policy, which may be live
                command = command_for(load_plan(folder).plan, verb, run, settings)
            found.append((sentence, command))
    return found


def next_step(advice: Advice, command: str | None) -> str:
    """What the command is for, or what to do if there is none."""
    if command is None:
        return _STEPS_WITHOUT_A_COMMAND[advice.decision]
    if advice.next_step == "train":
        verb = "Confirm" if advice.decision == "train" else "Settle"
        return f"{verb} it with a short training, which measures the gain on new starts:"
    return "Collect what is missing:"
