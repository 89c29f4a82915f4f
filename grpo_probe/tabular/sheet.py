"""A file's contents as named columns, before anything is known of their meaning."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

import polars as pl

from grpo_probe.errors import InputError, suggest
from grpo_probe.tabular.limits import check_shape

DecimalMark: TypeAlias = Literal["point", "comma"]


def column_key(name: str) -> str:
    """A column's name without its case, spacing or quotes."""
    return re.sub(r"[\s_-]+", "_", name.strip(" \t\ufeff\xa0\"'").casefold())


@dataclass(frozen=True)
class Sheet:
    path: Path
    frame: pl.DataFrame  # Its columns are named by `column_key`.
    lines: pl.Series | None = None  # Each row's line number, which only a delimited file has.
    likely_decimal: DecimalMark | None = None  # It settles values such as 1,250.

    def has(self, *names: str) -> bool:
        return all(name in self.frame.columns for name in names)

    def named(self, name: str, flag: str) -> str:
        """The key of the column that the user named with `flag`, which must exist."""
        if not self.has(column_key(name)):
            fix = suggest(name, self.frame.columns)
            raise InputError(f"{self.path}: {flag}: there is no column {name!r}; {fix}")
        return column_key(name)

    def place(self, row: int) -> str:
        where = f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"
        return f"{self.path}, {where}"


def join_blocks(path: Path, blocks: Iterable[Iterable[pl.Series]]) -> pl.DataFrame:
    """Stack blocks of rows, whose columns and types may differ, keeping the scalar columns."""
    frames, names, rows = [], set[str](), 0
    for block in blocks:
        frames.append(_named_by_key(path, _scalar_columns(block)))
        names.update(frames[-1].columns)
        check_shape(path, rows := rows + frames[-1].height, len(names))
    if not rows:
        raise InputError(f"{path} holds no rows; check that it was saved whole.")
    return pl.concat(frames, how="diagonal_relaxed", rechunk=False)


def frame_of_records(path: Path, records: Sequence[Mapping[str, Any]]) -> pl.DataFrame:
    """JSON objects as text columns, so that a value of the wrong type is reported with its row.

    `pl.json_normalize` would round large seeds, and fails on a column that holds a stray list.
    """
    flat = [dict(_scalar_fields(record)) for record in records]
    names = dict.fromkeys(name for record in flat for name in record)
    check_shape(path, len(flat), len(names))
    return pl.DataFrame(
        [pl.Series(name, [record.get(name) for record in flat], pl.String) for name in names]
    )


def _scalar_fields(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str | None]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _scalar_fields(value, f"{prefix}{name}.")
        elif not isinstance(value, list):
            # Polars refuses half of a surrogate pair, which a truncated completion may end with.
            text = None if value is None else str(value).encode(errors="replace").decode()
            yield f"{prefix}{name}", text


def is_beyond_floats(column: pl.Series) -> bool:
    """Whether it holds numbers so large that a float cannot tell one whole number from the next."""
    # Polars would read a name such as ^x$ as a pattern.
    return bool((column.alias("number").cast(pl.Float64).abs() >= 2**53).any())


def _scalar_columns(columns: Iterable[pl.Series], prefix: str = "") -> Iterator[pl.Series]:
    for column in columns:
        if column.dtype == pl.Struct:
            yield from _scalar_columns(column.struct.unnest(), f"{prefix}{column.name}.")
        elif column.dtype.is_integer() and is_beyond_floats(column):  # or a join may round them
            yield column.cast(pl.String).alias(prefix + column.name)
        elif not column.dtype.is_nested() and column.dtype != pl.Binary:
            yield column.alias(prefix + column.name)


def _named_by_key(path: Path, columns: Iterable[pl.Series]) -> pl.DataFrame:
    """Rename columns by `column_key`. Two with the same key are merged if they agree."""
    keyed: dict[str, pl.Series] = {}
    for column in columns:
        # Polars reads ^...$ and * as patterns wherever a name is expected.
        key = column_key(column.name).lstrip("^*")
        if key in keyed:
            earlier, later = keyed[key].cast(pl.String), column.cast(pl.String)
            if (earlier != later).any():
                raise InputError(f"{path}: two different columns are named {key!r}; rename one.")
            column = earlier.fill_null(later)
        if key:
            keyed[key] = column
    return pl.DataFrame(keyed)
