"""A comparison of evaluations in words, for the terminal and the report alike."""

import math
import re
from collections.abc import Sequence

from grpo_probe.charts.words.wording import templates, words
from grpo_probe.errors import first_few
from grpo_probe.probe.analysis.compare.results import (
    EvaluationComparison,
    EvaluationReads,
    MeanDifference,
)
from grpo_probe.probe.analysis.results import Reads
from grpo_probe.probe.plan.training_budget import USUAL_TRAIN_EPISODES
from grpo_probe.probe.table import SUCCESS_NAMES
from grpo_probe.tabular.names import without_shared_ends
from grpo_probe.text import counted, shorten

ABOUT_GRPO = (
    "These files cannot tell whether GRPO has signal, which takes several attempts at each start "
    "and the policy's gradients. This run can, once you fill in the words in capitals."
)
_NAME_LETTERS = 40


def _name(name: str) -> str:
    return shorten(name, _NAME_LETTERS)


def _listed(names: Sequence[str]) -> str:
    short = list(map(_name, names))
    return " and ".join(short) if len(short) == 2 else first_few(short, most=2)


def figures(change: MeanDifference, is_rate: bool) -> tuple[str, str, str, str]:
    """The baseline's mean, the other's, their difference and its interval, at one precision."""
    low, high = change.ci95 or (0, 0)
    scale, unit, form = 100, "%", ".1f"
    if not is_rate:
        size = high - low or abs(change.difference) or abs(change.mean) or 1
        decimals = 2 - math.floor(math.log10(size))
        scale, unit, form = 1, "", f".{max(decimals, 0)}f" if -6 < decimals < 7 else ".3g"
    first, second = (f"{scale * x:z{form}}{unit}" for x in (change.baseline_mean, change.mean))
    difference, *ends = (f"{scale * x:+z{form}}" for x in (change.difference, low, high))
    return first, second, difference, " to ".join(ends) if change.ci95 else "none"


def row(change: MeanDifference, is_rate: bool) -> list[str]:
    needed = f"{change.episodes_to_settle:,}" if change.episodes_to_settle else ""
    return [*figures(change, is_rate), change.finding, needed]


def amount(value: float, is_rate: bool) -> str:
    return f"{100 * value:.3g} points" if is_rate else f"{value:.3g}"


def headline(found: EvaluationReads) -> str:
    baseline = _name(found.comparisons[0].baseline)
    margin = amount(found.margin or 0, found.is_rate)
    sentences = []
    for finding in "higher", "lower", "same", "unclear":
        names = [each.evaluation for each in found.comparisons if each.overall.finding == finding]
        who = _listed(names)
        s = "s" if len(names) == 1 else ""
        if names and finding == "unclear":
            sentences.append(f"It is unclear whether {who} differ{s} from {baseline}.")
        elif names and finding == "same":
            sentences.append(f"{who} score{s} the same as {baseline}, to within {margin}.")
        elif names:
            sentences.append(f"{who} score{s} {finding} than {baseline}.")
    return " ".join(sentences)


def _in_figures(measure: str, change: MeanDifference, is_rate: bool) -> str:
    first, second, difference, interval = figures(change, is_rate)
    sure = f"95% interval {interval}" if change.ci95 else "no interval"
    unit = " points" if is_rate else ""
    return f"{measure} goes from {first} to {second}: {difference}{unit} ({sure})"


def measure_of(reward: str) -> str:
    return "The success rate" if reward in SUCCESS_NAMES else f"The mean {_name(reward)}"


def evidence(comparison: EvaluationComparison, reward: str, found: EvaluationReads) -> str:
    overall, is_rate = comparison.overall, found.is_rate
    counts = f"{overall.baseline_episodes:,} and {overall.episodes:,} episodes"
    design = {
        "paired": f"paired over {counted(overall.paired_starts, 'start')}",
        "partly-paired": f"from {counts}, of which {overall.paired_starts:,} pair by start",
        "unpaired": f"from {counts}, unpaired since no starts match",
    }[comparison.design]
    text = f"{_in_figures(measure_of(reward), overall, is_rate)}, {design}."
    if comparison.reward is not None:
        other = measure_of(str(found.other_reward))
        text += f" {_in_figures(other, comparison.reward, is_rate=False)}."
    elif comparison.success is not None:
        text += f" {_in_figures('Success', comparison.success, is_rate=True)}."
    if comparison.do_they_disagree:
        text += " The two disagree, so that reward pays for something other than success."
    return text


def how_to_settle(comparison: EvaluationComparison, found: EvaluationReads) -> str | None:
    """What to do about an unclear difference."""
    overall = comparison.overall
    if overall.cause is None:
        return None
    if overall.cause == "no-interval":
        return "The episodes are too few or too alike for an interval, so evaluate more starts."
    if overall.cause == "missing-rewards":
        return "The episodes without a reward could change the answer, so run those again."
    hint = "Give --effect, the least difference that matters, to ask whether it is smaller."
    needed = overall.episodes_to_settle
    if needed is None:
        return hint if found.margin is None else "No practical number of episodes would."
    text = f"Evaluate each again with about {needed:,} episodes"
    if comparison.tasks:
        text += f" ({math.ceil(needed / len(comparison.tasks)):,} a task)"
    if comparison.design == "paired":
        text += ", on the same starts"
    text += ". That has an 80% chance of an answer if the difference is as it seems."
    is_far = found.margin is None and needed > 10 * overall.episodes
    return f"{text} {hint}" if is_far else text


def tasks_that_differ(found: EvaluationReads) -> str | None:
    """It names them, since changes that cancel would not show overall."""
    differing = [
        (each.evaluation, label, change.finding)
        for each in found.comparisons
        for label, change in zip(task_labels(list(each.tasks)), each.tasks.values(), strict=True)
        if change.finding in ("higher", "lower")
    ]
    if not differing:
        return None
    is_one = len(found.comparisons) == 1
    named = [
        f"{_name(task)} ({finding if is_one else f'{_name(name)} is {finding}'})"
        for name, task, finding in differing
    ]
    listed = " and ".join(named) if len(named) == 2 else first_few(named, most=2)
    return f"There is a clear difference in the {'task' if len(named) == 1 else 'tasks'} {listed}."


def allowing_for(what: str) -> str:
    return f"A finding is stricter than its interval, to allow for the number of {what}."


def caption(found: EvaluationReads, what: str) -> str:
    unit = "Changes are in points. " if found.is_rate else ""
    return f'{unit}"To settle" is the episodes needed in each evaluation. {allowing_for(what)}'


def task_labels(tasks: list[str]) -> list[str]:
    """Long names without the words that all of them begin and end with."""
    if max(map(len, tasks), default=0) <= _NAME_LETTERS or len(tasks) < 2:
        return tasks
    words = [re.findall(r"[\s/_]*[^\s/_]+|[\s/_]+", task) for task in tasks]
    return ["".join(each).strip(" /_") for each in without_shared_ends(words)]


def as_repeats(reads: Reads) -> str:
    """The advice, which holds only on a condition that the files cannot show."""
    return (
        "If these are repeats of one policy, the advice on training it is "
        f"{reads.advice.decision}; add --train-episodes {USUAL_TRAIN_EPISODES} to see why."
    )


templates(
    {
        "another-start": (
            "The rewards follow {other} rather than {seed}. If {other} is the start, give "
            "--seed-column {other} for a narrower interval."
        ),
        "fixed-seed": (
            "The seed is the same in every row of a file, so {column} was taken as the start."
        ),
        "paired-by-number": (
            "The files cannot prove that their starts match, so episodes were paired by number. "
            "The intervals hold either way."
        ),
        "no-start-column": (
            "No column was found to match the starts, so each row counts as a start of its own. "
            "To pair them, give --seed-column."
        ),
        "rows-are-totals": (
            "{path}: each row was read as the totals of several episodes, from the column {column}."
        ),
        "too-many-tasks": "With over {limit:,} tasks, only the overall difference is given.",
    }
)


@words("no-reward")
def _no_reward(names: list[str], episodes: int) -> str:
    return f"{counted(episodes, 'episode')} of {_listed(names)} had no reward, and went uncounted."


@words("identical")
def _identical(names: list[str], baseline: str) -> str:
    return (
        f"{_listed(names)} and {_name(baseline)} have the same reward at every start. If they "
        "should be different policies, check that the weights were loaded."
    )


@words("settings-differ")
def _settings_differ(_: list[str], settings: list[str]) -> str:
    return (
        f"The files record different settings ({_listed(settings)}), which may cause a difference."
    )


@words("tasks-left-out")
def _tasks_left_out(names: list[str], baseline: str, tasks: list[str]) -> str:
    both = f"{_name(baseline)} and {_listed(names)}"
    return f"Tasks without rewards in both {both} were left out: {_listed(tasks)}."


@words("starts-not-shared")
def _starts_not_shared(names: list[str], baseline: str, starts: int) -> str:
    return (
        f"{_name(baseline)} and {_listed(names)} do not share {counted(starts, 'start')}, so the "
        "figures leave those out."
    )


@words("tasks-reweighted")
def _tasks_reweighted(names: list[str], baseline: str) -> str:
    return (
        f"{_name(baseline)} and {_listed(names)} mix their tasks differently. Both were weighted "
        "alike, so these means are not the files' own."
    )
