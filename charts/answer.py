"""A probe's one answer, on one screen of a terminal. The report has the detail."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.text import Text

from grpo_probe.charts import summary
from grpo_probe.charts.terminal import (
    MOST_LINES,
    new_console,
    print_table,
    say,
    say_advice,
    say_command,
)
from grpo_probe.charts.words import headline
from grpo_probe.charts.words.cautions import by_topic
from grpo_probe.charts.words.hand_off import hand_off_in_words
from grpo_probe.probe.analysis.results import Advice, Reads
from grpo_probe.text import printable

_MOST_ROWS = 10


class _Part(NamedTuple):
    show: Callable[[Console], None]
    # 0 is always shown. The others take the lines that are left, the lowest first.
    rank: int = 0


def print_reads(reads: Reads, folder: Path | None, report: Path | None) -> None:
    """`folder` is the run folder, which the commands name."""
    console, advice = new_console(), reads.advice
    parts = [
        *_decision(reads, advice, folder),
        _Part(partial(_show_table, reads=reads)),
        *_warnings(reads, advice),
        _Part(partial(_show_hand_off, reads=reads)),
        _Part(partial(_show_what_next, advice=advice, folder=folder, report=report)),
    ]
    texts = [_rendered(console, part) for part in parts]
    lines_left, shown = MOST_LINES, set()
    for index in sorted(range(len(parts)), key=lambda each: parts[each].rank):
        lines = texts[index].count("\n")
        if lines <= lines_left or not parts[index].rank:
            lines_left -= lines
            shown.add(index)
    console.file.write("".join(texts[index] for index in sorted(shown)))


def _rendered(console: Console, part: _Part) -> str:
    with console.capture() as captured:
        part.show(console)
    return captured.get()


def _said(label: str, text: str | None, rank: int = 0, style: str = "bold") -> Iterator[_Part]:
    if text:
        yield _Part(partial(say, text=text, label=f"{label}: ", style=style), rank)


def _decision(reads: Reads, advice: Advice, folder: Path | None) -> Iterator[_Part]:
    yield _Part(partial(say_advice, decision=advice.decision, reasons=[headline.title(advice)]))
    yield from _said("Goal", headline.goal(reads))
    yield from _said("Forecast", headline.forecast(reads))
    for note in advice.notes_at("warning"):
        yield from _said("Warning", note.text, style="yellow")
    yield from _said("Why", headline.why(advice))
    for sentence, command in headline.hints(advice, folder):
        yield from _said("Also seen", sentence)
        if command:
            yield _Part(partial(say_command, command=command, label="  "))
    yield from _said("Budget", headline.budget(reads, [folder] if folder else []), rank=3)
    yield from _said("How sure", headline.how_sure(reads), rank=2)


def _warnings(reads: Reads, advice: Advice) -> Iterator[_Part]:
    for note in reads.other_warnings:
        yield from _said("Warning", note.text, style="yellow")
    for number, topic in enumerate(by_topic(advice.cautions)):
        yield from _said("Caution", topic.in_brief, min(number, 1), "yellow")


def _show_table(console: Console, reads: Reads) -> None:
    table, caption = summary.answer_table(reads)
    if reads.tasks:
        table = summary.task_table(reads, in_detail=False)
        caption = summary.task_caption(reads, in_detail=False)
    console.print()
    for rows, text in (
        (table, caption),
        (summary.comparison_table(reads), summary.COMPARISON_CAPTION),
    ):
        if len(rows) > 1 + _MOST_ROWS:
            text += f" These are {_MOST_ROWS} of {len(rows) - 1}; the report has all."
        print_table(console, rows[: 1 + _MOST_ROWS], text)


def _show_hand_off(console: Console, reads: Reads) -> None:
    if hand_off := hand_off_in_words(reads):
        cell = f", {printable(hand_off.cell)}" if hand_off.cell else ""
        say(console, " ".join(hand_off.sentences), f"For {hand_off.trainer}{cell}: ", "bold")
        if hand_off.overrides:
            say_command(console, " ".join(hand_off.overrides), "  ")


def _show_what_next(
    console: Console, advice: Advice, folder: Path | None, report: Path | None
) -> None:
    if command := headline.next_command(advice, folder):
        say_command(console, command, "Next: ")
    if report is None:
        say(console, "For the detail, the figures and every caution, add --report report.html.")
    else:
        console.print(Text(printable(f"Report: {report}")), soft_wrap=True)
