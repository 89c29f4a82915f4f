"""A comparison of evaluations in words, for the terminal and the report alike."""

import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, assert_never

from grpo_probe.errors import first_few
from grpo_probe.probe.analysis.compare.results import (
    Change,
    EvaluationComparison,
    EvaluationNote,
    EvaluationReads,
)
from grpo_probe.probe.plan.training_budget import USUAL_TRAIN_EPISODES
from grpo_probe.probe.table import SUCCESS_NAMES
from grpo_probe.tabular.names import without_shared_ends
from grpo_probe.text import counted, shorten

if TYPE_CHECKING:
    from grpo_probe.probe.analysis.results import Reads

NO_SIGNAL = (
    "These files cannot tell whether GRPO has signal, which takes several attempts at each start "
    "and the policy's gradients."
)
ABOUT_GRPO = f"{NO_SIGNAL} This run can, once you fill in the words in capitals."
_NAME_LETTERS = 40


def _name(name: str) -> str:
    return shorten(name, _NAME_LETTERS)


def _listed(names: Sequence[str]) -> str:
    short = list(map(_name, names))
    return " and ".join(short) if len(short) == 2 else first_few(short, most=2)


def figures(change: Change, is_rate: bool) -> tuple[str, str, str, str]:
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


def row(change: Change, is_rate: bool) -> list[str]:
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
        who, s = _listed(names), "s" * (len(names) == 1)
        if names and finding == "unclear":
            sentences.append(f"It is unclear whether {who} differ{s} from {baseline}.")
        elif names and finding == "same":
            sentences.append(f"{who} score{s} the same as {baseline}, to within {margin}.")
        elif names:
            sentences.append(f"{who} score{s} {finding} than {baseline}.")
    return " ".join(sentences)


def _in_figures(measure: str, change: Change, is_rate: bool) -> str:
    first, second, difference, interval = figures(change, is_rate)
    sure = f"95% interval {interval}" if change.ci95 else "no interval"
    return f"{measure} goes from {first} to {second}: {difference}{' points' * is_rate} ({sure})"


def measure_of(reward: str) -> str:
    return "The success rate" if reward in SUCCESS_NAMES else f"The mean {_name(reward)}"


def evidence(comparison: EvaluationComparison, reward: str, is_rate: bool) -> str:
    overall = comparison.overall
    counts = f"{overall.baseline_episodes:,} and {overall.episodes:,} episodes"
    design = {
        "paired": f"paired over {overall.paired_starts:,} start{'s' * (overall.paired_starts > 1)}",
        "partly-paired": f"from {counts}, of which {overall.paired_starts:,} pair by start",
        "unpaired": f"from {counts}, unpaired since no starts match",
    }[comparison.design]
    text = f"{_in_figures(measure_of(reward), overall, is_rate)}, {design}."
    if comparison.success is not None:
        text += f" {_in_figures('Success', comparison.success, is_rate=True)}."
    return text


def how_to_settle(comparison: EvaluationComparison, found: EvaluationReads) -> str | None:
    overall = comparison.overall
    match overall.cause:
        case None:
            return None
        case "no-interval":
            return "The episodes are too few or too alike for an interval, so evaluate more starts."
        case "missing-rewards":
            return "The episodes without a reward could change the answer, so run those again."
        case "few-episodes":
            hint = "Give --effect, the least difference that matters, to ask whether it is smaller."
            if (needed := overall.episodes_to_settle) is None:
                return hint if found.margin is None else "No practical number of episodes would."
            tasks = len(comparison.tasks)
            each = f" ({math.ceil(needed / tasks):,} a task)" if tasks else ""
            starts = ", on the same starts" * (comparison.design == "paired")
            is_far = found.margin is None and needed > 10 * overall.episodes
            return (
                f"Evaluate each again with about {needed:,} episodes{each}{starts}. That has an "
                f"80% chance of an answer if the difference is as it seems.{f' {hint}' * is_far}"
            )
    assert_never(overall.cause)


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
    return f"There is a clear difference in the task{'s' * (len(named) > 1)} {listed}."


def allowing_for(what: str) -> str:
    return f"A finding is stricter than its interval, to allow for the number of {what}."


def caption(found: EvaluationReads, what: str) -> str:
    unit = "Changes are in points. " * found.is_rate
    return f'{unit}"To settle" is the episodes needed in each evaluation. {allowing_for(what)}'


def task_labels(tasks: list[str]) -> list[str]:
    """Long names without the words that all of them begin and end with."""
    if max(map(len, tasks), default=0) <= _NAME_LETTERS or len(tasks) < 2:
        return tasks
    words = [re.findall(r"[\s/_]*[^\s/_]+|[\s/_]+", task) for task in tasks]
    return ["".join(each).strip(" /_") for each in without_shared_ends(words)]


def as_repeats(reads: "Reads") -> str | None:
    """The advice, which holds only on a condition that the files cannot show."""
    if not (reads.evaluations and reads.evaluations.may_be_repeats and reads.advice):
        return None
    return (
        "If these are repeats of one policy, the advice on training it is "
        f"{reads.advice.decision}; add --train-episodes {USUAL_TRAIN_EPISODES} to see why."
    )


def note_in_words(note: EvaluationNote, baseline: str) -> str:
    who, names, baseline = _listed(note.evaluations), _listed(note.names), _name(baseline)
    most = "up to " * (len(note.evaluations) > 1)
    match note.code:
        case "no-reward":
            return f"{counted(note.count, 'episode')} of {who} had no reward, and went uncounted."
        case "another-start":
            seed, other = note.names
            return (
                f"The rewards follow {other} rather than {seed}. If {other} is the start, give "
                f"--seed-column {other} for a narrower interval."
            )
        case "fixed-seed":
            return (
                f"The seed is the same in every row of a file, so {names} was taken as the start."
            )
        case "identical":
            return (
                f"{who} and {baseline} have the same reward at every start. If they should be "
                "different policies, check that the weights were loaded."
            )
        case "settings-differ":
            return f"The files record different settings ({names}), which may cause a difference."
        case "tasks-left-out":
            return f"Tasks without rewards in both {baseline} and {who} were left out: {names}."
        case "starts-left-out":
            return (
                f"{baseline} and {who} do not share {most}{counted(note.count, 'start')}, so the "
                "figures leave those out."
            )
        case "tasks-reweighted":
            return (
                f"{baseline} and {who} mix their tasks differently. Both were weighted alike, so "
                "these means are not the files' own."
            )
        case "paired-by-number":
            return (
                "The files cannot prove that their starts match, so episodes were paired by "
                "number. The intervals hold either way."
            )
        case "no-start-column":
            return (
                "No column was found to match the starts, so each row counts as a start of its "
                "own. To pair them, give --seed-column."
            )
        case "too-many-tasks":
            return f"There are over {note.count:,} tasks, so only the overall difference is given."
    assert_never(note.code)
