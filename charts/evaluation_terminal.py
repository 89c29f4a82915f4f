"""A comparison of evaluations, as a terminal shows it: one answer, on one screen."""

from collections.abc import Sequence
from pathlib import Path

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from grpo_probe.charts.terminal import MOST_LINES, new_console, print_table, say, say_command
from grpo_probe.charts.words import evaluations as words
from grpo_probe.probe.analysis.compare.results import (
    ComparedEvaluations,
    EvaluationReads,
    MeanDifference,
)
from grpo_probe.text import printable, shorten

_FEWEST_ROWS = 3
_MOST_WARNING_LINES = 7
_TITLES = "from", "to", "change", "95% interval", "finding", "to settle"
_LEAST_LETTERS = 12


def print_evaluations(compared: ComparedEvaluations, report: Path | None) -> None:
    """The table gets the lines that the sentences leave."""
    console = new_console()
    found = compared.evaluations
    with console.capture() as top:
        _say_answer(console, found, compared.reward)
    with console.capture() as bottom:
        _say_warnings(console, [note.text for note in found.notes])
        say(console, words.ABOUT_GRPO)
        say_command(console, found.command, "Next: ")
        if compared.as_repeats is not None:
            say(console, words.as_repeats(compared.as_repeats))
        if report is not None:
            console.print(Text(printable(f"Report: {report}")), soft_wrap=True)
    console.file.write(top.get())
    _print_table(console, found, MOST_LINES - 1 - (top.get() + bottom.get()).count("\n"))
    console.file.write(bottom.get())


def _say_answer(console: Console, found: EvaluationReads, reward: str) -> None:
    first, *others = found.comparisons
    if others:
        detail = f"{words.measure_of(reward)} of each is in the table."
    else:
        detail = words.evidence(first, reward, found)
    sentences = words.headline(found), detail, words.tasks_that_differ(found)
    say(console, " ".join(filter(None, sentences)), "Answer: ", "bold")
    step = words.how_to_settle(first, found)
    if step and not others:
        say(console, step, "To settle it: ", "bold")


def _say_warnings(console: Console, warnings: Sequence[str]) -> None:
    lines = 0
    for number, warning in enumerate(warnings):
        lines += len(Text(f"Warning: {printable(warning)}").wrap(console, console.width))
        if number and lines > _MOST_WARNING_LINES:
            say(console, f"{len(warnings) - number} more are in --json and --report.", "Warnings: ")
            return
        say(console, warning, "Warning: ", "yellow")


def _print_table(console: Console, found: EvaluationReads, lines: int) -> None:
    what = "task"
    tasks = found.comparisons[0].tasks
    rows = list(zip(words.task_labels(list(tasks)), tasks.values(), strict=True))
    if len(found.comparisons) > 1:
        what = "evaluation"
        rows = [(each.evaluation, each.overall) for each in found.comparisons]
    if not rows:
        return
    caption = words.caption(found, f"{what}s")
    room = lines - 3 - len(Text(caption).wrap(console, console.width))
    if len(rows) > max(room, _FEWEST_ROWS):
        shown = max(room - 1, _FEWEST_ROWS)
        caption += f" These are the {shown} clearest of {len(rows)}; --report has them all."
        rows = sorted(rows, key=lambda row: _clearness(row[1]), reverse=True)[:shown]
    table = [[what, *_TITLES], *([name, *words.row(each, found.is_rate)] for name, each in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    letters = max(_LEAST_LETTERS, console.width - sum(widths[1:]) - 2 * len(_TITLES))
    names = _fitted([printable(row[0]) for row in table], letters)
    table = [[name, *row[1:]] for name, row in zip(names, table, strict=True)]
    print_table(console, table, caption)


def _fitted(names: list[str], letters: int) -> list[str]:
    """Long names lose their ends, or their middles if the ends are what tells them apart."""
    cut = [name if len(name) <= letters else f"{name[: letters - 1]}…" for name in names]
    return cut if len(set(cut)) == len(names) else [shorten(name, letters) for name in names]


def _clearness(change: MeanDifference) -> tuple[bool, float]:
    low, high = change.ci95 or (0, 0)
    size = abs(change.difference) / (high - low) if high > low else 0
    return change.finding in ("higher", "lower"), size
