"""CSV and its kin, as spreadsheets and people save them."""

import csv
import io
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import polars as pl

from grpo_probe.errors import InputError
from grpo_probe.tabular.sheet import Sheet, column_key, gather
from grpo_probe.text import decode_text

_SEPARATORS = ",;\t| "
_HEADER_WITHIN_LINES = 100
_BLOCK_ROWS = 50_000
_LINE = "line in the file"


def read_delimited(path: Path, is_known: Callable[[str], bool], warnings: list[str]) -> Sheet:
    """The header is the row with the most names for which `is_known` holds."""
    csv.field_size_limit(1 << 30)  # a prompt or a completion may be long
    stream = io.TextIOWrapper(io.BytesIO(decode_text(path.read_bytes()).encode()), "utf-8")
    top = list(itertools.islice(stream, _HEADER_WITHIN_LINES))
    skipped, separator = _find_header(top, is_known)
    blocks = _blocks(path, itertools.chain(top[skipped:], stream), skipped, separator, warnings)
    frame = gather(path, blocks)
    lines = frame[column_key(_LINE)]
    return Sheet(path, frame.drop(lines.name), lines, "comma" if separator == ";" else None)


def _find_header(lines: list[str], is_known: Callable[[str], bool]) -> tuple[int, str]:
    def merit(candidate: tuple[int, str]) -> tuple[int, int]:
        index, separator = candidate
        fields = next(csv.reader([lines[index]], delimiter=separator, skipinitialspace=True), [])
        names = {column_key(field) for field in fields} - {""}
        known = sum(map(is_known, names))
        if separator == " ":  # a title has spaces too, so most of its words must be names
            return (known if 2 * known > len(names) else -1), 0
        return known, 0 if known else len(names)

    candidates = itertools.product(range(len(lines)), _SEPARATORS)
    return max(candidates, key=merit, default=(0, ","))


def _blocks(
    path: Path, lines: Iterator[str], skipped: int, separator: str, warnings: list[str]
) -> Iterator[pl.DataFrame]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    rows: list[list[str]] = []
    numbers: list[int] = []
    short_line = None
    try:
        header = next(reader, [])
        while header and not header[-1].strip():
            header.pop()
        width = len(header)
        for row in reader:
            number = skipped + reader.line_num
            filled = len(row) - row.count("")
            if not filled or row[:width] == header or (filled == 1 and not "".join(row).strip()):
                continue
            if filled == 1 < width and (row[0].startswith("#") or " " in row[0].strip()):
                warnings.append(f"{path}, line {number} was taken for a note, and left out.")
                continue
            if len(row) > width and "".join(row[width:]).strip():
                raise InputError(
                    f"{path}, line {number} has {len(row)} values under {width} headings; put "
                    f"quotes around any value that holds {separator!r}."
                )
            short_line = number if len(row) < width else None
            if len(rows) == _BLOCK_ROWS:
                yield _frame(header, rows, numbers)
                rows, numbers = [], []
            rows.append(row if len(row) == width else (row + [""] * width)[:width])
            numbers.append(number)
    except csv.Error as error:
        raise InputError(
            f"{path}, line {skipped + reader.line_num}: {error}; check its quotes."
        ) from None
    if short_line is not None:
        warnings.append(f"{path}: the last line ({short_line}) is short, and may be cut off.")
    if rows:
        yield _frame(header, rows, numbers)


def _frame(header: list[str], rows: list[list[str]], lines: list[int]) -> pl.DataFrame:
    # Spaces keep repeated headings apart until `gather` has compared their columns.
    columns = [
        pl.Series(name.strip() + " " * place, values, pl.String)
        for place, (name, values) in enumerate(zip(header, zip(*rows, strict=True), strict=True))
        if name.strip()
    ]
    return pl.DataFrame([*columns, pl.Series(_LINE, lines)])
