"""Find the table in a CSV or similar file, among its titles, notes and repeated headers."""

import csv
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import polars as pl

from grpo_probe.errors import InputError
from grpo_probe.notes import Note, warning
from grpo_probe.tabular.limits import check_shape
from grpo_probe.tabular.sheet import Sheet, column_key, join_blocks
from grpo_probe.text import open_text

_SEPARATORS = ",;\t| "
_HEADER_WITHIN_LINES = 100
_VALUES_PER_BLOCK = 1_000_000
_LINE_COLUMN = "line_in_the_file"
_WITH_DECIMALS = re.compile(r".*\d[.,]\d+(?:e[-+]?\d\d+)?\)?", re.IGNORECASE)
_CUT_NUMBER = re.compile(r"(?:.*[:(])?[-+]?(?:\d*[.,]?|[\d.,]+e[-+]?\d?)", re.IGNORECASE)


def read_delimited(
    path: Path, is_known: Callable[[str], bool], warnings: list[Note], may_be_growing: bool
) -> Sheet:
    """Read the table under the line with the most headings for which `is_known` holds."""
    csv.field_size_limit(1 << 30)  # A prompt or a completion may be very long.
    with open_text(path) as file:
        top = list(itertools.islice(file, _HEADER_WITHIN_LINES))
        skipped, separator = _find_header(top, is_known)
        lines: Iterator[str] = itertools.chain(top, file)
        if may_be_growing:
            lines = _without_a_cut_row(path, lines, separator, warnings)
        rows = _table_rows(path, lines, skipped, separator, warnings)
        frame = join_blocks(path, _blocks_of_columns(path, rows))
    # Spreadsheets separate values with semicolons in the countries that write decimal commas.
    return Sheet(
        path, frame.drop(_LINE_COLUMN), frame[_LINE_COLUMN], "comma" if separator == ";" else None
    )


def _blocks_of_columns(
    path: Path, rows: Iterator[Sequence[str | int]]
) -> Iterator[Iterator[pl.Series]]:
    header = [str(name).strip() for name in next(rows)]
    check_shape(path, 1, len(header))
    block_rows = _VALUES_PER_BLOCK // max(len(header), 20)
    while block := list(itertools.islice(rows, block_rows)):
        yield map(pl.Series, header, zip(*block, strict=True))


def _find_header(lines: list[str], is_known: Callable[[str], bool]) -> tuple[int, str]:
    """The line and separator that give the most known headings, or else the most headings.

    Sniffers go by the shape of the rows, so a title or a column of task sentences misleads them.
    """

    def score(candidate: tuple[int, str]) -> tuple[int, int]:
        index, separator = candidate
        fields = next(csv.reader([lines[index]], delimiter=separator, skipinitialspace=True), [])
        names = {column_key(field) for field in fields} - {""}
        known = sum(map(is_known, names))
        if separator == " ":  # A title has spaces too, so most of the words must be known.
            return (known if 2 * known > len(names) else -1), 0
        return known, 0 if known else len(names)

    candidates = itertools.product(range(len(lines)), _SEPARATORS)
    return max(candidates, key=score, default=(0, ","))


def _table_rows(
    path: Path, lines: Iterator[str], skipped: int, separator: str, warnings: list[Note]
) -> Iterator[Sequence[str | int]]:
    """Yield the header, then each row of data with its line number as one more value."""
    lines = itertools.islice(lines, skipped, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    short_line = None
    try:
        header = next(reader, [])
        while header and not header[-1].strip():
            header.pop()
        yield *header, _LINE_COLUMN
        width = len(header)
        for row in reader:
            number = skipped + reader.line_num
            filled = len(row) - row.count("")
            if row[:width] == header or (filled <= 1 and not "".join(row).strip()):
                continue
            if filled == 1 < width and (row[0].startswith(("#", "```")) or " " in row[0].strip()):
                warnings.append(warning("line-is-a-note", path=path, line=number))
                continue
            if len(row) > width and "".join(row[width:]).strip():
                raise InputError(
                    f"{path}, line {number} has {len(row)} values under {width} headings; put "
                    f"quotes around any value that holds {separator!r}."
                )
            short_line = number if len(row) < width else None
            if len(row) != width:
                row = (row + [""] * width)[:width]
            yield *row, number
    except csv.Error as error:
        raise InputError(
            f"{path}, line {skipped + reader.line_num}: {error}; check its quotes."
        ) from None
    if short_line is not None:
        warnings.append(warning("last-line-short", path=path, line=short_line))


def looks_cut(fields: list[str], above: list[str]) -> bool:
    """Whether a line has fewer values than the one above, or its last has lost its decimals."""
    if len(fields) != len(above):
        return len(fields) < len(above)
    return bool(_CUT_NUMBER.fullmatch(fields[-1]) and _WITH_DECIMALS.fullmatch(above[-1]))


def _without_a_cut_row(
    path: Path, lines: Iterator[str], separator: str, warnings: list[Note]
) -> Iterator[str]:
    """Many finished files lack a last line break too, so that line must also look cut."""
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
