"""A note is one thing that a result tells the user: a code, and the figures behind it.

Code decides by `code` and `figures`. Only `charts/words` turns them into sentences.
"""

from collections.abc import Iterable
from typing import Any, Literal, Self, TypeAlias

from pydantic import BaseModel, Field, computed_field
from pydantic_core import to_jsonable_python

# reason:  a ground of the decision
# caution: something about the policy or the reward to know before acting; it decides nothing
# warning: something about the inputs or the set-up that may make the figures wrong
# hint:    something else that was seen, or that could be tried
Level: TypeAlias = Literal["reason", "caution", "warning", "hint"]


class Note(BaseModel, frozen=True, defer_build=True):
    code: str
    level: Level
    cells: list[str] = []  # or the runs of an audit, or the evaluations of a comparison
    figures: dict[str, Any] = {}  # plain JSON values
    # A note that is read from a file keeps its sentence, so later figures need not fit old notes.
    stored_text: str | None = Field(None, validation_alias="text", exclude=True)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def text(self) -> str:
        """The note in words, for people. It may be reworded in any release."""
        from grpo_probe.charts.words import say

        return self.stored_text or say(self)

    def __eq__(self, other: object) -> bool:
        """A note is the same whether its sentence was stored or is made anew."""
        if not isinstance(other, Note):
            return NotImplemented
        return self.model_dump(exclude={"text"}) == other.model_dump(exclude={"text"})

    @classmethod
    def of(cls, code: str, level: Level, cells: Iterable[str], figures: dict[str, Any]) -> Self:
        return cls(code=code, level=level, cells=list(cells), figures=to_jsonable_python(figures))


def reason(code: str, /, *cells: str, **figures: Any) -> Note:
    return Note.of(code, "reason", cells, figures)


def caution(code: str, /, *cells: str, **figures: Any) -> Note:
    return Note.of(code, "caution", cells, figures)


def warning(code: str, /, *cells: str, **figures: Any) -> Note:
    return Note.of(code, "warning", cells, figures)


def hint(code: str, /, *cells: str, **figures: Any) -> Note:
    return Note.of(code, "hint", cells, figures)


def merged(notes: Iterable[Note]) -> list[Note]:
    """The notes in their order, with those that differ only in their cells made into one."""
    alike: dict[str, list[Note]] = {}
    for note in notes:
        alike.setdefault(repr((note.code, note.figures)), []).append(note)
    result = []
    for same in alike.values():
        cells = dict.fromkeys(cell for note in same for cell in note.cells)
        result.append(same[0].model_copy(update={"cells": list(cells)}))
    return result
