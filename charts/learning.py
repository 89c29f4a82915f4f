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
from grpo_probe.probe.analysis.forecast.track_record import track_record
from grpo_probe.probe.plan.commands import command_for
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.store.training import PROBE_FILE, REPORT_FILE
from grpo_probe.text import duration, percent, printable
from grpo_probe.training.grpo.results import Gain, TrainingResult

if TYPE_CHECKING:
    from grpo_probe.training.grpo.estimate import TrainingEstimate

_AMOUNTS = ("reward", "return")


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
    print_table(console, gain_table(result), gain_caption(result))
    passed = [check.name for check in result.checks if check.status == "passed"]
    say(console, ", ".join(passed), "Checks passed: ", "green")
    for check in result.checks:
        if check.status == "failed":
            say(console, f"{check.name}: {check.detail}", "Check failed: ", "red")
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
        said += enough_in_words(own)
    return " ".join(said)


def how_sure(result: TrainingResult) -> str:
    assert result.advice is not None
    return how_often_it_came_true(track_record().pilot, result.advice.decision)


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


def gain_table(result: TrainingResult) -> list[list[str]]:
    parts: dict[str, Mapping[str, Gain]] = dict(result.held_out)
    if result.best and "best" in result.exports:
        parts[f"best (step {result.best.step})"] = _main_measures(result.best.held_out)
    if result.control:
        parts["control"] = _main_measures(result.control.held_out)
        parts["over the control"] = _main_measures(result.control.gain_over_it)
    # The episodes that are left say nothing of a gain.
    is_unsound = result.outcome == "broke-episodes"
    rows = [
        [part, name.replace("_", " "), *_columns(gain, name in _AMOUNTS)]
        for part, gains in parts.items()
        for name, gain in gains.items()
        if (not is_unsound if name in _AMOUNTS else name == "success" or gain.before or gain.after)
    ]
    return [["cell", "measure", "gain [95%]", "before", "after"], *rows]


def _main_measures(gains: Mapping[str, Gain]) -> dict[str, Gain]:
    return {name: gains[name] for name in ("reward", "success", "broken") if name in gains}


def gain_caption(result: TrainingResult) -> str:
    text = f"Paired on held-out seeds, after {result.episodes:,} episodes. Reward: {result.reward}."
    if result.usual_evaluation not in (None, result.cell):
        text += (
            f" {result.cell} is the sampler, and {result.usual_evaluation} the usual evaluation."
        )
    if result.control:
        text += ' Over the control, "before" is the control.'
    return text


def _columns(gain: Gain, is_amount: bool) -> list[str]:
    def show(value: float, sign: str = "") -> str:
        return number(value, sign) if is_amount else percent(value, sign)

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
