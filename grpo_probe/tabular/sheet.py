"""A file's contents as named columns, before anything is known of their meaning."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

import polars as pl

from grpo_probe.errors import InputError, suggest

MAX_ROWS = 5_000_000
DecimalMark: TypeAlias = Literal["point", "comma"]


def column_key(name: str) -> str:
    """A column's name without its case, spacing or quotes."""
    return re.sub(r"[\s_-]+", "_", name.strip(" \t\ufeff\xa0\"'").casefold())


@dataclass(frozen=True)
class Sheet:
    path: Path
    frame: pl.DataFrame  # its columns are named by `column_key`
    lines: pl.Series | None = None  # where each row is in the file, if that is not its number
    likely_decimal: DecimalMark | None = None

    def has(self, *names: str) -> bool:
        return all(name in self.frame.columns for name in names)

    def named(self, name: str, flag: str) -> str:
        """The column that a flag names."""
        if not self.has(column_key(name)):
            fix = suggest(name, self.frame.columns)
            raise InputError(f"{self.path}: {flag}: there is no column {name!r}; {fix}")
        return column_key(name)

    def place(self, row: int) -> str:
        where = f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"
        return f"{self.path}, {where}"


def gather(path: Path, blocks: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Join a file's blocks, whose columns and types may differ, into its scalar columns."""
    frames, rows = [], 0
    for block in blocks:
        check_row_count(path, rows := rows + block.height)
        frames.append(_keyed(path, _flat(block)))
    if not rows:
        raise InputError(f"{path} holds no rows; give a table with a row for each episode.")
    return pl.concat(frames, how="diagonal_relaxed", rechunk=False)


def check_row_count(path: Path, rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{path}: over {MAX_ROWS:,} rows is past the limit; read fewer seeds.")


def frame_of_records(records: Sequence[Mapping[str, Any]]) -> pl.DataFrame:
    """JSON objects as text columns, so that a stray type is reported with its row."""
    flat = [dict(_scalars(record)) for record in records]
    names = dict.fromkeys(name for record in flat for name in record)
    return pl.DataFrame(
        [pl.Series(name, [record.get(name) for record in flat], pl.String) for name in names]
    )


def _scalars(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str | None]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _scalars(value, f"{prefix}{name}.")
        elif not isinstance(value, list):
            text = None if value is None else str(value).encode(errors="replace").decode()
            yield f"{prefix}{name}", text


def _flat(frame: pl.DataFrame) -> list[pl.Series]:
    columns = []
    for column in frame:
        if column.dtype == pl.Struct:
            inner = _flat(column.struct.unnest())
            columns += [each.alias(f"{column.name}.{each.name}") for each in inner]
        elif not column.dtype.is_nested() and column.dtype != pl.Binary:
            columns.append(column)
    return columns


def _keyed(path: Path, columns: list[pl.Series]) -> pl.DataFrame:
    keyed: dict[str, pl.Series] = {}
    for column in columns:
        # Polars reads ^...$ and * as patterns wherever a name is expected.
        key = column_key(column.name).lstrip("^*")
        if key in keyed:
            ours, theirs = keyed[key].cast(pl.String), column.cast(pl.String)
            if (ours != theirs).any():
                raise InputError(f"{path}: two different columns are named {key!r}; rename one.")
            column = ours.fill_null(theirs)
        if key:
            keyed[key] = column
    return pl.DataFrame(keyed)
