"""The table of cells and the verdict, for a terminal."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from grpo_probe.charts.summary import cell_table, table_caption
from grpo_probe.probe.reading.results import Reads
from grpo_probe.text import printable

_COLOURS = {"train": "green", "park": "yellow", "undecided": "yellow", "invalid": "red"}
_WIDTH_IN_A_FILE = 100


def print_reads(reads: Reads) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = _WIDTH_IN_A_FILE

    def say(text: str, label: str = "", style: str = "") -> None:
        console.print(Text.assemble((label, style), printable(text)), soft_wrap=False)

    header, *rows = cell_table(reads)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    for index, title in enumerate(header):
        table.add_column(title, justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(value)) for value in row))
    if rows:
        console.print(table)
        say(table_caption(reads))
        console.print()
    for warning in reads.warnings:
        say(warning, "Warning: ", "yellow")
    verdict = reads.verdict
    label = f"Verdict: {verdict.decision}. "
    say(" ".join(verdict.reasons), label, f"bold {_COLOURS[verdict.decision]}")
