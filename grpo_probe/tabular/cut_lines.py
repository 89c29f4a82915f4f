"""Tell the line that a trainer is in the middle of writing.

Many finished files lack a last line break too, so a line must also look cut beside the one above.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from grpo_probe.notes import Note, warning

_WITH_DECIMALS = re.compile(r".*\d[.,]\d+(?:e[-+]?\d\d+)?\)?", re.IGNORECASE)
_CUT_NUMBER = re.compile(r"(?:.*[:(])?[-+]?(?:\d*[.,]?|[\d.,]+e[-+]?\d?)", re.IGNORECASE)


def looks_cut(fields: list[str], above: list[str]) -> bool:
    """Whether a line has fewer values than the one above, or its last has lost its decimals."""
    if len(fields) != len(above):
        return len(fields) < len(above)
    return bool(_CUT_NUMBER.fullmatch(fields[-1]) and _WITH_DECIMALS.fullmatch(above[-1]))


def without_a_cut_row(
    path: Path, lines: Iterable[str], separator: str, warnings: list[Note]
) -> Iterator[str]:
    """The lines of a CSV file, less a last one that looks cut."""
    above, quotes = "", 0
    for number, line in enumerate(lines, start=1):
        # After an odd count of quotes, the last line is the end of a quoted value.
        may_be_cut = not line.endswith("\n") and number > 2 and quotes % 2 == 0
        text = line.rstrip("\0")  # A crash may leave zeros at the end.
        if may_be_cut and text.strip() and _is_cut_row(text, above, separator):
            warnings.append(warning("last-line-cut", path=path, line=number))
            return
        yield text
        quotes += line.count('"')
        if line.strip():
            above = line


def _is_cut_row(line: str, above: str, separator: str) -> bool:
    try:
        fields, fields_above = csv.reader([line, above], delimiter=separator, strict=True)
    except (csv.Error, ValueError):  # A quote is still open.
        return line.count('"') % 2 == 1
    is_closed = line.endswith('"') and len(fields) >= len(fields_above)
    return not is_closed and looks_cut(fields, fields_above)
