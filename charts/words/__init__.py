"""Every sentence that a result prints. Each file here words the codes of one topic."""

import importlib
import pkgutil
from functools import cache

from grpo_probe.charts.words.wording import DECLARED_BY_ENV, WORDINGS, Wording
from grpo_probe.errors import first_few
from grpo_probe.notes import Note


def say(note: Note) -> str:
    """A note in words."""
    wording = wordings()[DECLARED_BY_ENV if DECLARED_BY_ENV in note.figures else note.code]
    if isinstance(wording, str):
        return wording.format(cells=first_few(note.cells, most=12), **note.figures)
    return wording(note.cells, **note.figures)


@cache
def wordings() -> dict[str, Wording]:
    """The wording of every code. Each file here adds its own as it is imported."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return WORDINGS
