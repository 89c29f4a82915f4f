"""A training's result in words and tables, for the terminal and for its report."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from rich.text import Text

from grpo_probe.charts.summary import number
from grpo_probe.charts.terminal import new_console, print_table, say, say_advice, say_command
from grpo_probe.charts.words.forecast import (
    enough_in_words,
    forecast_in_words,
    how_often_it_came_true,
)
from grpo_probe.probe.plan.commands import command_for
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.store.training import PROBE_FILE, REPORT_FILE
from grpo_probe.text import duration, percent, printable
from grpo_probe.training.grpo.results import GOAL, Gain, TrainingResult

if TYPE_CHECKING:
    from grpo_probe.training.grpo.estimate import TrainingEstimate

_MAIN = (GOAL, "reward")
_MOST_TASKS = 10


def print_training(result: TrainingResult, plan: Plan) -> None:
    console = new_console()
    if result.advice:
        say_advice(
            console, result.advice.decision, [each.text for each in result.advice.coded_reasons]
        )
    if result.forecast:
        say(console, forecast_of(result), "Forecast: ", "bold")
        say(console, how_sure(result), "How sure: ", "bold")
    label = "Control, with shuffled advantages: " if result.is_control else "Result: "
    say(console, " ".join(each.text for each in result.findings), label, "bold")
    console.print()
    caption = f"{gain_caption(result)} Other measures are shown if they clearly changed."
    print_table(console, gain_table(result, in_full=False), caption)
    caption = f"Of {len(result.tasks)} tasks, these clearly changed in {result.goal}."
    print_table(console, task_table(result, in_full=False)[: 1 + _MOST_TASKS], caption)
    if result.tasks and len(task_table(result, in_full=False)) == 1:
        say(console, f"None of the {len(result.tasks)} tasks clearly changed in {result.goal}.")
    passed = [check.name for check in result.checks if check.status == "passed"]
    say(console, ", ".join(passed), "Checks passed: ", "green")
    for check in result.checks:
        if check.status == "failed":
            say(console, f"{check.name}: {check.detail}", "Check failed: ", "red")
    if result.has_goal_fallen:
        keep = "the best weights" if "best" in result.exports else "the policy that you began with"
        say(console, f"The last weights are worse on the goal, so keep {keep}.")
    for heading, lines in ways_to_load(result):
        say(console, heading)
        for line in lines:
            console.print(Text(f"  {printable(line)}"), soft_wrap=True)
    console.print(Text(printable(f"Report: {result.folder / REPORT_FILE}")), soft_wrap=True)
    say_command(console, *way_to_probe(result, plan))


def forecast_of(result: TrainingResult) -> str:
    own = result.forecast[result.cell][result.method]
    said = forecast_in_words(
        own, result.cell, result.method, result.reward, result.unit, result.effect
    )
    if result.advice is not None and result.advice.decision == "train":
        said += enough_in_words(own, result.episode_seconds)
    return " ".join(said)


def how_sure(result: TrainingResult) -> str:
    assert result.advice is not None
    # A pilot that has done the training's work is parked, but not for lack of a gain.
    is_done = result.advice.coded_reasons[0].code in ("pilot-solved", "pilot-budget-spent")
    forecast = result.forecast[result.cell][result.method]
    return how_often_it_came_true(forecast, None if is_done else result.advice.decision)


def ways_to_load(result: TrainingResult) -> list[tuple[str, list[str]]]:
    """A heading and its lines, for the last weights and for any that did better."""
    ways = []
    for which, exports in result.exports.items():
        step = result.best.step if which == "best" and result.best else len(result.curve)
        weights, lines = f"the {which} weights (step {step})", result.lines_to_load(which)
        if exports[0].is_python:
            imports = ["from safetensors.torch import load_file"] if which == "last" else []
            ways.append((f"To load {weights} into your policy:", imports + lines))
        else:
            heading = f"To run {weights} in {exports[0].program}, give it:"
            if exports[0].caveat and which == "last":
                heading = f"{exports[0].caveat} {heading}"
            ways.append((heading, lines))
    return ways


def way_to_probe(result: TrainingResult, plan: Plan) -> tuple[str, str]:
    """A command and its label. A live policy is probed as the object itself."""
    command = command_for(plan, "run", str(result.folder / PROBE_FILE), result.machine_settings)
    if "policy" in plan.live_settings:
        return command, "Your policy is still untrained. Load the weights first, then probe it: "
    return command, "To probe it: "


def gain_table(result: TrainingResult, in_full: bool = True) -> list[list[str]]:
    """Without `in_full`, it has only the goal, the reward and what clearly changed."""
    parts: dict[str, Mapping[str, Gain]] = dict(result.held_out)
    if result.best and "best" in result.exports:
        parts[f"best (step {result.best.step})"] = _main_measures(result.best.held_out)
    if result.control:
        parts["control"] = _main_measures(result.control.held_out)
        parts["over the control"] = _main_measures(result.control.gain_over_it)
    rows = []
    for part, gains in parts.items():
        # The terminal follows the usual evaluation, since the sampler would say most of it again.
        is_usual = part == (result.usual_evaluation or result.cell)
        for name, gain in _without_repeats(gains).items():
            if result.outcome == "broke-episodes" and not gain.is_a_share:
                continue  # the episodes that are left say nothing of a gain
            is_news = gain.is_clear and (is_usual or name == "broken")
            if name in _MAIN or is_news or (in_full and (gain.before or gain.after)):
                title = f"{result.goal} (goal)" if name == GOAL else name
                rows.append([part, title.replace("_", " "), *_columns(gain)])
    return [["cell", "measure", "gain [95%]", "before", "after"], *rows]


def task_table(result: TrainingResult, in_full: bool = True) -> list[list[str]]:
    """The goal in each task. Without `in_full`, only where it clearly changed."""
    rows = []
    for name, task in result.tasks.items():
        gain = task.held_out[result.usual_evaluation or result.cell].get(GOAL)
        if gain is not None and (in_full or gain.is_clear or task.has_fallen):
            answers = ["yes" if each else "no" for each in (task.trained, task.has_fallen)]
            rows.append((gain.gain, [name, *answers, *_columns(gain)]))
    header = ["task", "trained", "fell", "gain [95%]", "before", "after"]
    return [header, *(row for _, row in sorted(rows))]


def _without_repeats(gains: Mapping[str, Gain]) -> dict[str, Gain]:
    """The goal first, and no measure that only repeats an earlier one."""
    kept: dict[str, Gain] = {}
    for name in sorted(gains, key=lambda each: each != GOAL):
        own = gains[name]
        is_a_repeat = any((own.ci95, own.after) == (e.ci95, e.after) for e in kept.values())
        if not is_a_repeat or name == "broken":
            kept[name] = own
    return kept


def _main_measures(gains: Mapping[str, Gain]) -> dict[str, Gain]:
    return {name: gains[name] for name in (*_MAIN, "broken") if name in gains}


def gain_caption(result: TrainingResult) -> str:
    text = f"Paired on held-out seeds, after {result.episodes:,} episodes. Reward: {result.reward}."
    if result.usual_evaluation not in (None, result.cell):
        text += (
            f" {result.cell} is the sampler, and {result.usual_evaluation} the usual evaluation."
        )
    if result.control:
        text += ' Over the control, "before" is the control.'
    return text


def _columns(gain: Gain) -> list[str]:
    def show(value: float, sign: str = "") -> str:
        return percent(value, sign) if gain.is_a_share else number(value, sign)

    low, high = (show(end, "+") for end in gain.ci95)
    return [f"{show(gain.gain, '+')} [{low}, {high}]", show(gain.before), show(gain.after)]


def print_training_estimate(estimate: "TrainingEstimate") -> None:
    console, gpu = new_console(), estimate.gpu_memory_gb
    episodes = (
        f"{estimate.episodes:,}, of which {estimate.training_episodes:,} train and "
        f"{estimate.evaluation_episodes:,} evaluate."
    )
    time = (
        f"about {duration(estimate.total_seconds)}, with {duration(estimate.start_up_seconds)} of "
        f"start-up and {duration(estimate.seconds_a_step)} a step. That is if the episodes stay as "
        "long as the untrained policy's."
    )
    on_gpu = "" if gpu is None else f", and {gpu:.1f} GB on the GPU"
    say(console, episodes, "Episodes: ", "bold")
    say(console, time, "Time: ", "bold")
    say(console, f"about {estimate.memory_gb:.1f} GB{on_gpu}.", "Memory: ", "bold")
