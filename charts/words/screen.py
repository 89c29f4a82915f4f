"""The shape that every answer has, in a terminal and at the top of its report."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, TypeAlias

from grpo_probe.notes import Note

Label: TypeAlias = Literal[
    "Goal", "Now", "After", "Train", "Why", "Seen", "Risk", "Checks", "Cost", "Config", "Load"
]
ALWAYS, URGENT, USEFUL, DETAIL = range(4)


class Line(NamedTuple):
    """One statement. A terminal that lacks the room leaves out those of the highest rank."""

    text: str = ""
    rank: int = ALWAYS
    command: str | None = None  # it follows the text, and is broken only where a shell allows
    code: Sequence[str] = ()  # these follow it too, and are never broken
    instead: str | None = None  # a shorter text to stand in, if it is left out


class Grid(NamedTuple):
    cells: list[list[str]]  # the header comes first
    caption: str


class Screen(NamedTuple):
    decision: str
    title: str
    rows: dict[Label, list[Line]]
    next_step: Line
    grids: Sequence[Grid] = ()  # of cells, tasks or runs, where there are several


def ranked(notes: Iterable[Note], first: int, others: int) -> list[Line]:
    return [Line(note.text, others if number else first) for number, note in enumerate(notes)]
