"""What all terminal output shares, and the short results: oracles, estimates and audits."""

import re
import textwrap
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from grpo_probe.errors import first_few
from grpo_probe.probe.store.files import Verification
from grpo_probe.text import duration, printable

if TYPE_CHECKING:
    from grpo_probe.probe.rollout.estimate import RunEstimate
    from grpo_probe.training.audit.checks import Audit

_COLOURS = {"train": "green", "park": "yellow", "unsure": "yellow", "invalid": "red"}
_COLOURS |= {"passed": "green", "skipped": "yellow", "failed": "red"}
# In the order in which they are printed.
_AUDIT_COLOURS = {"found": "red", "remark": "cyan", "clear": "green", "cannot tell": "yellow"}
MOST_LINES = 30  # of an answer
_WIDEST_WORD = 26  # a longer name may be broken across lines
# A word of a command, with its flag if it has one.
_SHELL_WORD = re.compile(r"""(?:--\S+ (?!--))?(?:'[^']*'|"[^"]*"|\S)+""")


def new_console() -> Console:
    """It is as wide as the terminal, or as COLUMNS says, and otherwise has 80 columns."""
    return Console(highlight=False)


def say(console: Console, text: str, label: str = "", style: str = "") -> None:
    console.print(Text.assemble((label, style), printable(text)))


def say_advice(console: Console, decision: str, reasons: list[str]) -> None:
    say(console, " ".join(reasons), f"Advice: {decision}. ", f"bold {_COLOURS[decision]}")


def _say_status(console: Console, status: str, text: str, indent: int, style: str) -> None:
    """The text keeps to the right of a column of statuses."""
    width = max(console.width - indent, _WIDEST_WORD)
    lines = textwrap.wrap(printable(text), width, break_on_hyphens=False)
    body = ("\n" + " " * indent).join(lines)
    console.print(Text.assemble((status.ljust(indent), style), body), soft_wrap=True)


def say_command(console: Console, command: str, label: str = "") -> None:
    """Break it only between words, and with a backslash, so that it can be pasted."""
    lines, is_python = [label], command.startswith("grpo_probe.")  # a backslash would end a string
    words = [printable(command)] if is_python else _SHELL_WORD.findall(printable(command))
    for number, word in enumerate(words):
        if number and len(lines[-1]) + len(word) + 2 > console.width:
            lines[-1] += "\\"
            lines.append("  ")
        lines[-1] += f"{word} "
    text = Text("\n".join(lines).rstrip())
    text.stylize("bold", 0, len(label))
    console.print(text, soft_wrap=True)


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
    print_table(new_console(), rows, caption)


def print_audit(audit: "Audit", report: Path | None = None) -> None:
    from grpo_probe.charts.words import log_forecast

    console = new_console()
    for name in audit.runs:
        if len(audit.runs) > 1:
            say(console, name, "Run: ", "bold")
        if forecast := audit.forecast.get(name):
            advice = f"{log_forecast.title(audit, name)} {log_forecast.advice(forecast)}"
            for label, text in [("Advice", advice), *log_forecast.rows(forecast)]:
                say(console, text, f"{label}: ", "bold")
        else:
            say(console, audit.no_forecast[name].text, "No forecast: ", "bold")
        console.print()
    for warning in audit.warnings:
        say(console, warning.text, "Warning: ", "yellow")
    lines: dict[str, list[str]] = {status: [] for status in _AUDIT_COLOURS}
    for check in audit.checks:
        lines[check.status].append(f"{check.name}, {first_few(check.arms)}: {check.detail}")
    for remark in audit.remarks:
        lines["remark"].append(f"{remark.name}, {first_few(remark.cells)}: {remark.text}")
    for status, colour in _AUDIT_COLOURS.items():
        for text in lines[status]:
            _say_status(console, status, text, 12, colour)
    if report is not None:
        console.print(Text(printable(f"Report: {report}")), soft_wrap=True)
