"""What someone needs in order to approve or refuse a training, in plain sentences."""

import math
from collections.abc import Sequence
from pathlib import Path

from grpo_probe.charts.summary import success_with_interval
from grpo_probe.charts.words import forecast as in_words
from grpo_probe.charts.words.scale import Scale
from grpo_probe.errors import first_few
from grpo_probe.notes import Note
from grpo_probe.probe.analysis.results import RUN_PLACEHOLDER, Advice, FollowUp, Reads, WithGoal
from grpo_probe.probe.methods import METHODS
from grpo_probe.probe.plan.commands import command_for, for_the_shell
from grpo_probe.probe.store.files import load_machine_settings, load_plan, load_time_spent
from grpo_probe.probe.table import Table
from grpo_probe.text import shorten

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
_NO_GAIN_IN_GOAL = ("reward-against-goal", "usually-solved", "only-noise-undone")


def title(advice: Advice) -> str:
    """It claims no more than the evidence behind the advice can show."""
    if advice.order and not METHODS[advice.order[0].method].takes_gradient:
        return "The better attempts act alike, but no gradient has shown that GRPO can follow them."
    return _TITLES[advice.decision]


def reasons(advice: Advice) -> list[Note]:
    """Of several checks that failed, the first is the nearest to the cause."""
    every = advice.notes_at("reason")
    failed = [note for note in every if note.code == "check-failed"]
    return [note for note in every if note not in failed[1:]]


def what_was_probed(table: Table, reads: Reads) -> list[tuple[str, str]]:
    """Pairs of a label and the user's own names."""
    reward = reads.advised.name
    if reads.advised.effect is not None:
        gain = Scale.of(reward, reads.advised.unit).gain(reads.advised.effect)
        reward += f"; a gain of {gain} would be worth training for"
    if table.frozen is None:
        facts = {"Policy": first_few(map(shorten, reads.cells)), "Env": "the table does not say"}
    else:
        plan = table.frozen.plan
        arguments = "".join(f", {key}={shorten(value)}" for key, value in plan.env_kwargs.items())
        in_use = dict.fromkeys(cell.policy for cell in table.frozen.cells)
        policies = first_few(map(shorten, in_use)) + ("" if plan.policy else " (bundled)")
        facts = {"Policy": policies, "Env": shorten(plan.env) + arguments}
    if reads.tasks:
        tasks = [shorten(name, 30) for name in reads.tasks]
        key = next(iter(table.frozen.plan.suite), "task") if table.frozen else "task"
        facts["Tasks"] = f"{len(tasks)}, by {key}: {first_few(tasks, most=3)}"
    return list((facts | {"Reward": reward}).items())


def success_now(reads: Reads) -> str | None:
    """Of the cell to train first, or else of the one that succeeds most."""
    known = {name: c for name, c in reads.cells.items() if c.success_rate is not None}
    name = next((choice.cell for choice in reads.advice.order), None)
    name = name or max(known, key=lambda each: known[each].success_rate or 0, default=None)
    if name not in known:
        return None
    cell = f"the cell {name}" if reads.advice.order or len(known) == 1 else f"the best cell, {name}"
    text = f"{success_with_interval(known[name])} in {cell}, over {known[name].all_groups} starts."
    anchor = reads.anchors.get(known[name].anchor or "")
    if anchor and anchor.success_rate is not None:
        text += f" In its usual evaluation it has {success_with_interval(anchor)}."
    return f"{text} Brackets hold 95% intervals."


def outlook(reads: Reads) -> in_words.Outlook | None:
    """The forecast that the decision turns on: of the goal, or else of the reward."""
    choice, own, goal = reads.advice.leading, reads.leading_forecast, reads.goal
    if choice is None or own is None:
        return None
    of_the_goal = reads.goal_forecast(choice)
    if goal and of_the_goal:
        return in_words.Outlook.of(of_the_goal, goal.name, goal.unit, goal.effect, True)
    reward = reads.advised
    return in_words.Outlook.of(own, reward.name, reward.unit, reward.effect, False)


def pull_on_the_goal(reads: Reads) -> WithGoal:
    """That of the advice's reward, in the leading cell."""
    choice = reads.advice.leading
    if choice is None or reads.goal is None or reads.goal.is_the_reward:
        return "with"
    own = reads.rewards.get(choice.cell, {}).get(reads.advice.reward)
    return own.with_goal if own else "unclear"


def in_training(reads: Reads) -> str | None:
    choice, own, reward = reads.advice.leading, reads.leading_forecast, reads.advised
    if choice is None or own is None:
        return None
    text = in_words.under_the_sampler(own, choice.cell, reward.name, reward.unit)
    if _is_no_gain_in_the_goal(reads.advice):
        text += " That is no gain in the goal."
    return text


def _is_no_gain_in_the_goal(advice: Advice) -> bool:
    cell = advice.leading.cell if advice.leading else None
    return any(
        note.code in _NO_GAIN_IN_GOAL and cell in note.cells for note in advice.coded_reasons
    )


def episode_seconds(folders: Sequence[Path]) -> float | None:
    """The probe's pace, with its reads."""
    times = list(filter(None, map(load_time_spent, folders)))
    rollouts = sum(each.rollouts for each in times)
    return sum(each.rollout_seconds for each in times) / rollouts if rollouts else None


def budget(reads: Reads, folders: Sequence[Path]) -> str | None:
    """How to spend it."""
    own, pace_s = reads.leading_forecast, episode_seconds(folders)
    if own is None or _is_no_gain_in_the_goal(reads.advice):
        return None
    said = []
    is_too_much = own.basis != "room" and 2 * (own.enough_episodes or math.inf) < own.episodes
    if reads.advice.recipe or is_too_much:
        said += in_words.enough_in_words(own, pace_s)
    if reads.advice.recipe:
        said += in_words.recipe_in_words(reads.advice.recipe)
    return " ".join(said) or None


def how_sure(reads: Reads) -> str | None:
    """How often such advice came true."""
    advice, own = reads.advice, reads.leading_forecast
    if own is None:
        return None
    if own.basis != "room" and advice.leading and not METHODS[advice.leading.method].takes_gradient:
        return "Our study did not test a forecast whose read took no gradient."
    return in_words.how_often_it_came_true(own, advice.decision)


def cost_of_the_probe(table: Table) -> str:
    episodes = table.rows.height + (0 if table.added_rows is None else table.added_rows.height)
    times = [load_time_spent(folder) for folder in table.folders]
    if table.frozen is None or None in times:
        return f"{episodes:,} episodes. Their time was not recorded."
    time = in_words.rough_time(sum(each.seconds for each in times if each))
    device = " and ".join(table.frozen.provenance.get("device", ())) or "cpu"
    return f"{episodes:,} simulated episodes in about {time}, with the policy on {device}."


def next_command(advice: Advice, folder: Path | None) -> str | None:
    """The next step, with the workers, the time budget and the like that the run was given."""
    step = advice.next_step
    if step is None or folder is None:
        return None
    machine = load_machine_settings(folder)
    if step.verb == "train" and "gradient_batch" in machine:
        machine["micro_batch"] = machine.pop("gradient_batch")
    return _command(FollowUp(verb=step.verb, settings=step.settings | machine), folder)


def hints(advice: Advice, folder: Path | None) -> list[tuple[str, str | None]]:
    """Each hint's sentence, and the command that follows it up if there is one."""
    found = []
    for note in advice.notes_at("hint"):
        step = note.figures["follow_up"]
        found.append((note.text, _command(FollowUp(**step), folder) if step else None))
    return found


def _command(step: FollowUp, folder: Path | None) -> str:
    if folder is None or step.verb == "read":  # any other runs the policy, which may be live
        return for_the_shell(step.verb, str(folder or RUN_PLACEHOLDER), step.settings)
    return command_for(load_plan(folder).plan, step.verb, str(folder), step.settings)


def step_without_a_command(advice: Advice) -> str:
    return _STEPS_WITHOUT_A_COMMAND[advice.decision]
