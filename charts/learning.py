"""A training's result in words and tables, for the terminal and for its report."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from grpo_probe.charts.summary import in_a_table, with_interval
from grpo_probe.charts.terminal import new_console, say
from grpo_probe.charts.words.forecast import (
    Outlook,
    enough_in_words,
    how_often_it_came_true,
    under_the_sampler,
)
from grpo_probe.probe.plan.commands import command_for
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.store.training import PROBE_FILE
from grpo_probe.text import duration
from grpo_probe.training.grpo.results import GOAL, Gain, TrainingResult

if TYPE_CHECKING:
    from grpo_probe.training.grpo.estimate import TrainingEstimate

_MAIN = (GOAL, "reward")


def outlook(result: TrainingResult) -> Outlook | None:
    """The forecast for the whole budget. It is of the goal only if that is the reward."""
    forecast = result.forecast.get(result.cell, {}).get(result.method)
    if forecast is None:
        return None
    measure = str(result.goal) if result.is_on_the_goal else result.reward
    found = Outlook.of(forecast, measure, result.unit, result.effect, result.is_on_the_goal)
    if result.reward_gain is None:
        return found
    # It is counted as the pilot measured: under the same evaluation, and from the same start.
    is_usual = found.is_usual and result.usual_evaluation is not None
    return found._replace(is_usual=is_usual, start=result.reward_gain.before)


def in_training(result: TrainingResult) -> str:
    own = result.forecast[result.cell][result.method]
    said = [under_the_sampler(own, result.cell, result.reward, result.unit)]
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
    """A heading and its lines, for the last weights and the best. After a fall, the best lead."""
    ways: list[tuple[str, list[str]]] = []
    has_fallen = result.has_goal_fallen or result.trend == "fallen" or result.stopped_by == "alarm"
    for which, exports in sorted(result.exports.items(), reverse=not has_fallen):
        step = result.best.step if which == "best" and result.best else len(result.curve)
        weights, lines = f"the {which} weights (step {step})", result.lines_to_load(which)
        if exports[0].is_python:
            imports = [] if ways else ["from safetensors.torch import load_file"]
            ways.append((f"To load {weights} into your policy:", imports + lines))
        else:
            heading = f"To run {weights} in {exports[0].program}, give it:"
            if exports[0].caveat and not ways:
                heading = f"{exports[0].caveat} {heading}"
            ways.append((heading, lines))
    return ways


def way_to_probe(result: TrainingResult, plan: Plan) -> tuple[str, str]:
    """A command and its label. A live policy is probed as the object itself."""
    command = command_for(plan, "run", str(result.folder / PROBE_FILE), result.machine_settings)
    if "policy" in plan.live_settings:
        return command, "Your policy is still untrained. Load the weights first, then probe it:"
    return command, "To probe it:"


def other_changes(result: TrainingResult) -> dict[str, Gain]:
    """What clearly changed under the usual evaluation, besides the goal and the reward."""
    gains = _without_repeats(result.held_out[result.usual_evaluation or result.cell])
    changes = {n: gain for n, gain in gains.items() if gain.is_clear and n not in _MAIN}
    broken = result.held_out[result.cell].get("broken")
    if broken and broken.is_clear:
        changes = {"broken": broken} | changes
    return dict(sorted(changes.items(), key=lambda each: not each[1].is_a_share))


def gain_table(result: TrainingResult) -> list[list[str]]:
    parts: dict[str, Mapping[str, Gain]] = dict(result.held_out)
    if result.best and "best" in result.exports:
        parts[f"best (step {result.best.step})"] = _main_measures(result.best.held_out)
    if result.control:
        parts["control"] = _main_measures(result.control.held_out)
        parts["over the control"] = _main_measures(result.control.gain_over_it)
    rows = []
    for part, gains in parts.items():
        for name, gain in _without_repeats(gains).items():
            if result.outcome == "broke-episodes" and not gain.is_a_share:
                continue  # the episodes that are left say nothing of a gain
            if name in _MAIN or gain.before or gain.after:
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
    scores = (in_a_table(each, gain.is_a_share) for each in (gain.before, gain.after))
    return [with_interval(gain.gain, gain.ci95, gain.is_a_share), *scores]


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
