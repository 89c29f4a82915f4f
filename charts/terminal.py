"""What all terminal output shares, and the short results: oracles and estimates."""

import re
import textwrap
from collections import Counter
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from grpo_probe.probe.store.files import Verification
from grpo_probe.text import duration, printable

if TYPE_CHECKING:
    from grpo_probe.probe.rollout.estimate import RunEstimate

_COLOURS = {"passed": "green", "skipped": "yellow", "failed": "red"}
MOST_LINES = 30  # of an answer
_WIDEST_WORD = 26  # a longer name may be broken across lines
# A word of a command, with its flag if it has one.
_SHELL_WORD = re.compile(r"""(?:--\S+ (?!--))?(?:'[^']*'|"[^"]*"|\S)+""")


def new_console() -> Console:
    """It is as wide as the terminal, or as COLUMNS says, and otherwise has 80 columns."""
    return Console(highlight=False)


def say(console: Console, text: str, label: str = "", style: str = "") -> None:
    console.print(Text.assemble((label, style), printable(text)))


def _say_status(console: Console, status: str, text: str, indent: int, style: str) -> None:
    """The text keeps to the right of a column of statuses."""
    width = max(console.width - indent, _WIDEST_WORD)
    lines = textwrap.wrap(printable(text), width, break_on_hyphens=False)
    body = ("\n" + " " * indent).join(lines)
    console.print(Text.assemble((status.ljust(indent), style), body), soft_wrap=True)


def command_lines(command: str, width: int) -> list[str]:
    """Break a command only between words, and with a backslash, so that it can be pasted."""
    if command.startswith("grpo_probe."):  # in Python, a backslash would end a string
        return [printable(command)]
    lines = [""]
    for number, word in enumerate(_SHELL_WORD.findall(printable(command))):
        if number and len(lines[-1]) + len(word) + 2 > width:
            lines[-1] += "\\"
            lines.append("  ")
        lines[-1] += f"{word} "
    return [*lines[:-1], lines[-1].rstrip()]


def say_command(console: Console, command: str, label: str) -> None:
    lines = command_lines(command, console.width - len(label))
    console.print(Text.assemble((label, "bold"), "\n".join(lines)), soft_wrap=True)


def print_verification(verification: Verification) -> None:
    console = new_console()
    for oracle in verification.oracles:
        text = f"{oracle.name}: {oracle.detail}"
        _say_status(console, oracle.status, text, 8, _COLOURS[oracle.status])
    console.print()
    if verification.noise_floor:
        spreads = ", ".join(
            f"{cell} {spread:.3g}" for cell, spread in verification.noise_floor.items()
        )
        say(console, f"With identical policy noise, rewards still spread by: {spreads}.")
        if not verification.passed:
            say(console, "If that cannot be mended, give --accept-noise-floor.")
    counts = Counter(oracle.status for oracle in verification.oracles)
    totals = (f"{counts[status]} {status}" for status in ("passed", "failed", "skipped"))
    say(console, ", ".join(totals))


def print_table(console: Console, cells: list[list[str]], caption: str) -> None:
    header, *rows = cells
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    for index, title in enumerate(header):
        # A column of short names keeps its width, and the others wrap between their words.
        is_whole = all(" " not in row[index] and len(row[index]) <= _WIDEST_WORD for row in rows)
        justify: JustifyMethod = "right" if index else "left"
        table.add_column(title, justify=justify, overflow="fold", no_wrap=is_whole)
    for row in rows:
        table.add_row(*(Text(printable(value)) for value in row))
    if rows and len(header) > 1:
        console.print(table)
        if caption:
            say(console, caption)
        console.print()


def print_estimate(estimate: "RunEstimate") -> None:
    rows = [["cell", "episodes", "time"]]
    for name, cell in estimate.cells.items():
        label = f"{name} (only if due)" if cell.is_hedge else name
        rows.append([label, str(cell.episodes), f"{cell.bound} {duration(cell.seconds)}"])
    caption = (
        f"In all: {duration(estimate.total_seconds)}, with {duration(estimate.start_up_seconds)} "
        "of start-up, and the report."
    )
    if any(cell.bound != "about" for cell in estimate.cells.values()):
        caption += " Some timed episodes had not ended, so their length is a bound."
    if estimate.until_sure_seconds:
        caption += f" --until-sure may add up to {duration(estimate.until_sure_seconds)}."
    print_table(new_console(), rows, caption)
