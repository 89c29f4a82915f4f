"""How the words of a note's code are written down."""

from collections.abc import Callable
from typing import TypeAlias, TypeVar

# A template for `str.format`, or a function of the note's cells and, as keywords, its figures.
Wording: TypeAlias = str | Callable[..., str]
Function = TypeVar("Function", bound=Callable[..., str])

WORDINGS: dict[str, Wording] = {}
# An env's own cautions have codes that only it knows. They share the wording under this key, and
# are told by having it among their figures.
DECLARED_BY_ENV = "declared"


def templates(by_code: dict[str, str]) -> None:
    """Word some codes by templates, whose fields are `cells` and the note's figures."""
    for code, template in by_code.items():
        _add(code, template)


def words(code: str) -> Callable[[Function], Function]:
    """Word a code by the decorated function, where a template cannot say it."""

    def register(function: Function) -> Function:
        _add(code, function)
        return function

    return register


def _add(code: str, wording: Wording) -> None:
    if code in WORDINGS:
        raise ValueError(f"the code {code!r} is worded twice")
    WORDINGS[code] = wording
