"""Print an answer on one screen of a terminal. What does not fit is left to the report."""

import textwrap
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.text import Text

from grpo_probe.charts.terminal import MOST_LINES, command_lines, new_console, print_table
from grpo_probe.charts.words.screen import ALWAYS, USEFUL, Grid, Line, Screen
from grpo_probe.text import printable

_MOST_LINES_WITHOUT_A_TABLE = 20
_LINES_ABOUT_THE_REPORT = 2
_LABEL_WIDTH, _NARROWEST_TEXT = 8, 26
_MOST_ROWS, _FEWEST_ROWS = 10, 3
_COLOURS = {"train": "green", "go on": "green", "invalid": "red"}


class _Part(NamedTuple):
    label: str | None  # a table has none
    rank: int
    forms: list[list[str]]  # its lines in full, and then in shorter forms, down to the least


def print_screen(screen: Screen, report: Path | None) -> None:
    console = new_console()
    parts = [_part(console, "Advice", Line(f"{screen.decision}. {screen.title}"))]
    for label, lines in screen.rows.items():
        parts += [_part(console, label, line) for line in lines]
    tables = [_table(console, grid) for grid in screen.grids if len(grid.cells) > 1]
    parts += [*tables, _part(console, "Next", screen.next_step)]
    most_lines = MOST_LINES if tables else _MOST_LINES_WITHOUT_A_TABLE
    shown = _fitted(parts, most_lines - _LINES_ABOUT_THE_REPORT)

    styles = {"Advice": f"bold {_COLOURS.get(screen.decision, 'yellow')}", "Risk": "bold yellow"}
    last_label = None
    for part, texts in zip(parts, shown, strict=True):
        if part.label is None:
            console.file.write("".join(f"{text}\n" for text in texts))
        elif texts:
            heading = "" if part.label == last_label else f"{part.label}:"
            _print_row(console, heading, texts, styles.get(part.label, "bold"))
            last_label = part.label
    cut = [part.label for part, texts in zip(parts, shown, strict=True) if not texts]
    _print_row(console, "Report:", _about_the_report(report, list(filter(None, cut))), "bold")


def _fitted(parts: list[_Part], most_lines: int) -> list[list[str]]:
    """Each part in its least form, and then in the longest that still fits, by rank."""
    shown = [part.forms[-1] for part in parts]
    lines_left, cut_rows = most_lines - sum(map(len, shown)), set()
    for index in sorted(range(len(parts)), key=lambda each: parts[each].rank):
        part, least = parts[index], len(shown[index])
        if (part.label, part.rank) in cut_rows:  # a sentence may rest on the one before it
            continue
        shown[index] = next(f for f in part.forms if len(f) - least <= max(lines_left, 0))
        lines_left -= len(shown[index]) - least
        if not shown[index]:
            cut_rows.add((part.label, part.rank))
    return shown


def _part(console: Console, label: str, line: Line) -> _Part:
    width = max(console.width - _LABEL_WIDTH, _NARROWEST_TEXT)

    def wrapped(text: str) -> list[str]:
        return textwrap.wrap(printable(text), width, break_on_hyphens=False, break_long_words=False)

    whole = wrapped(line.text) + list(map(printable, line.code))
    if line.command:
        whole += command_lines(line.command, width)
    if line.rank == ALWAYS:
        return _Part(label, line.rank, [whole])
    if line.instead is None and line.command:  # its text says something without the command
        return _Part(label, line.rank, [whole, wrapped(line.text), []])
    return _Part(label, line.rank, [whole, wrapped(line.instead or "")])


def _table(console: Console, grid: Grid) -> _Part:
    header, *rows = grid.cells
    forms = []
    for count in range(min(len(rows), _MOST_ROWS), min(len(rows), _FEWEST_ROWS) - 1, -1):
        caption = grid.caption
        if count < len(rows):
            caption += f" These are {count} of {len(rows)}."
        with console.capture() as captured:
            console.print()
            print_table(console, [header, *rows[:count]], caption)
        forms.append(captured.get().splitlines())
    return _Part(None, USEFUL, forms)


def _about_the_report(report: Path | None, cut_labels: list[str]) -> list[str]:
    lines = [printable(str(report)) if report else "Add --report report.html for the detail."]
    if cut_labels:
        lines.append(f"It has more under {' and '.join(dict.fromkeys(cut_labels))}.")
    return lines


def _print_row(console: Console, heading: str, lines: list[str], style: str) -> None:
    body = ("\n" + " " * _LABEL_WIDTH).join(lines)
    console.print(Text.assemble((heading.ljust(_LABEL_WIDTH), style), body), soft_wrap=True)
