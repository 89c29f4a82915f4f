"""Every sentence that a result prints. Each file here words the codes of one topic."""

import importlib
import pkgutil

from grpo_probe.charts.words.wording import WORDINGS
from grpo_probe.errors import first_few
from grpo_probe.notes import Note

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")


def say(note: Note) -> str:
    wording = WORDINGS[note.code]
    if isinstance(wording, str):
        return wording.format(cells=first_few(note.cells), **note.figures)
    return wording(note.cells, **note.figures)
