"""Results, as a terminal shows them."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from grpo_probe.charts.summary import (
    COMPARISON_CAPTION,
    SAMPLING_CAPTION,
    cell_table,
    comparison_table,
    learnability_caption,
    learnability_table,
    next_command,
    sampling_table,
    settings_lines,
    table_caption,
    task_caption,
    task_table,
)
from grpo_probe.errors import first_few
from grpo_probe.probe.analysis.results import Reads
from grpo_probe.probe.budget import duration
from grpo_probe.probe.run_folder.files import Verification
from grpo_probe.text import printable

if TYPE_CHECKING:
    from grpo_probe.probe.rollout.estimate import Estimate
    from grpo_probe.training.audit.checks import Audit

_COLOURS = {"train": "green", "park": "yellow", "unsure": "yellow", "invalid": "red"}
_COLOURS |= {"passed": "green", "skipped": "yellow", "failed": "red"}
_WIDTH_IN_A_FILE = 200
_MOST_TASKS = 20


def new_console() -> Console:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = _WIDTH_IN_A_FILE
    return console


def say(console: Console, text: str, label: str = "", style: str = "") -> None:
    # In a file, a sentence stays on one line, where grep can find it.
    console.print(Text.assemble((label, style), printable(text)), soft_wrap=not console.is_terminal)


def print_verification(verification: Verification) -> None:
    console = new_console()
    for oracle in verification.oracles:
        say(
            console,
            f"{oracle.name}: {oracle.detail}",
            f"{oracle.status:8}",
            _COLOURS[oracle.status],
        )
    console.print()
    if verification.noise_floor:
        spreads = ", ".join(
            f"{cell} {spread:.3g}" for cell, spread in verification.noise_floor.items()
        )
        say(console, f"With identical policy noise, rewards still spread by: {spreads}.")
        if not verification.passed:
            say(console, "If that cannot be mended, set accept-noise-floor = true in the plan.")
    counts = Counter(oracle.status for oracle in verification.oracles)
    say(
        console,
        ", ".join(f"{counts[status]} {status}" for status in ("passed", "failed", "skipped")),
    )


def print_table(console: Console, cells: list[list[str]], caption: str) -> None:
    header, *rows = cells
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    for index, title in enumerate(header):
        table.add_column(title, justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(value)) for value in row))
    if rows and len(header) > 1:
        console.print(table)
        say(console, caption)
        console.print()


def print_reads(reads: Reads, folder: Path | None, report: Path | None) -> None:
    """The advice comes first. `folder` is the run folder, which the next command names."""
    console, advice, verdict = new_console(), reads.advice, reads.verdict
    assert advice is not None
    colour = f"bold {_COLOURS[advice.decision]}"
    for warning in (first := [each for each in advice.reasons if each in reads.warnings]):
        say(console, warning, "Warning: ", "yellow")
    say(console, " ".join(advice.reasons[len(first) :]), f"Advice: {advice.decision}. ", colour)
    if advice.decision != "invalid" or verdict.decision != "invalid":
        say(console, " ".join(verdict.reasons), f"Verdict: {verdict.decision}. ")
    if command := next_command(advice, folder):  # unwrapped, so that it can be pasted
        console.print(Text.assemble(("Next: ", "bold"), printable(command)), soft_wrap=True)
    console.print()
    tasks = task_table(reads)
    more = len(reads.tasks) > _MOST_TASKS
    caption = (
        task_caption(reads)
        + f" These are {_MOST_TASKS} of {len(reads.tasks)}; --json gives all." * more
    )
    print_table(console, tasks[: 1 + _MOST_TASKS], caption)
    print_table(console, learnability_table(reads), learnability_caption(reads))
    print_table(console, comparison_table(reads), COMPARISON_CAPTION)
    print_table(console, cell_table(reads), table_caption(reads))
    print_table(console, sampling_table(reads), SAMPLING_CAPTION)
    for warning in (each for each in reads.warnings if each not in first):
        say(console, warning, "Warning: ", "yellow")
    for caution in verdict.cautions:
        say(console, f"{caution.code}, {caution.cell}: {caution.text}", "Caution: ", "yellow")
    if report is not None:
        console.print(Text(printable(f"Report: {report}")), soft_wrap=True)
    if lines := settings_lines(reads):
        console.print()
        for line in lines:
            console.print(Text(printable(line)), soft_wrap=True)


def print_estimate(estimate: "Estimate") -> None:
    rows = [
        [
            name + " (only if due)" * cell.is_hedge,
            str(cell.episodes),
            f"{cell.bound} {duration(cell.seconds)}",
        ]
        for name, cell in estimate.cells.items()
    ]
    caption = (
        f"In all: {duration(estimate.total_seconds)}, with {duration(estimate.start_up_seconds)} "
        "of start-up, and the report."
    )
    if any(cell.bound != "about" for cell in estimate.cells.values()):
        caption += " Some timed episodes had not ended, so their length is a bound."
    print_table(new_console(), [["cell", "episodes", "time"], *rows], caption)


def print_audit(audit: "Audit") -> None:
    console, colours = new_console(), {"found": "red", "clear": "green", "cannot tell": "yellow"}
    for warning in audit.warnings:
        say(console, warning, "Warning: ", "yellow")
    for check in sorted(audit.checks, key=lambda check: check.status != "found"):
        text = f"{check.name}, {first_few(check.arms)}: {check.detail}"
        say(console, text, f"{check.status:12}", colours[check.status])
