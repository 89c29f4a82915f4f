"""A file's contents as named columns, before anything is known of their meaning."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import NoneType
from typing import Any, Literal, TypeAlias

import polars as pl

from grpo_probe.errors import InputError, suggest
from grpo_probe.tabular.limits import check_shape

DecimalMark: TypeAlias = Literal["point", "comma"]
_BEYOND_FLOATS = 2**53  # From here on, a float cannot tell one whole number from the next.


def column_key(name: str) -> str:
    """A column's name without its case, spacing or quotes."""
    return re.sub(r"[\s_-]+", "_", name.strip(" \t\ufeff\xa0\"'").casefold())


@dataclass(frozen=True)
class Sheet:
    path: Path
    frame: pl.DataFrame  # Its columns are named by `column_key`.
    lines: pl.Series | None = None  # Each row's line number, which only a delimited file has.
    likely_decimal: DecimalMark | None = None  # It settles values such as 1,250.
    given_decimal: DecimalMark | None = None  # by the user

    def has(self, *names: str) -> bool:
        return all(name in self.frame.columns for name in names)

    def first_of(self, names: Iterable[str]) -> str | None:
        return next(filter(self.has, names), None)

    def with_columns(self, **columns: pl.Series) -> "Sheet":
        return replace(self, frame=self.frame.with_columns(**columns))

    def named(self, name: str, flag: str) -> str:
        """The key of the column that the user named with `flag`, which must exist."""
        if not self.has(column_key(name)):
            fix = suggest(name, self.frame.columns)
            raise InputError(f"{self.path}: {flag}: there is no column {name!r}; {fix}")
        return column_key(name)

    def filter(self, kept: pl.Series) -> "Sheet":
        """The rows for which `kept` is true, with their line numbers."""
        lines = None if self.lines is None else self.lines.filter(kept)
        return replace(self, frame=self.frame.filter(kept), lines=lines)

    def place(self, row: int) -> str:
        """The file and line of a row, for a message."""
        where = f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"
        return f"{self.path}, {where}"


def join_blocks(path: Path, blocks: Iterable[Iterable[pl.Series]]) -> pl.DataFrame:
    """Stack blocks of rows, whose columns and types may differ, keeping the scalar columns."""
    frames = []
    names: set[str] = set()
    rows = 0
    for block in blocks:
        frames.append(_named_by_key(path, _scalar_columns(block)))
        names.update(frames[-1].columns)
        rows += frames[-1].height
        check_shape(path, rows, len(names))
    if not rows:
        raise InputError(f"{path} holds no rows; check that it was saved whole.")
    return pl.concat(frames, how="diagonal_relaxed", rechunk=False)


def frame_of_records(path: Path, records: Sequence[Mapping[str, Any]]) -> pl.DataFrame:
    """JSON objects as columns, with names such as info.success for the members of inner objects.

    `pl.json_normalize` would round large seeds, and fails on a column that holds a stray list.
    """
    columns: dict[str, pl.Series] = {}
    for name, values in _json_columns(path, records):
        check_shape(path, len(records), len(columns) + 1)
        if name in columns:  # One row says info.success, and another nests it.
            earlier = columns[name].to_list()
            values = [a if b is None else b for a, b in zip(earlier, values, strict=True)]
        columns[name] = _typed(values)
    return pl.DataFrame(columns)


def _json_columns(
    path: Path, records: Sequence[Mapping[str, Any]], prefix: str = ""
) -> Iterator[tuple[str, list[Any]]]:
    """Yield each name with its values, in which an object or a list counts as missing."""
    names = dict.fromkeys(itertools.chain.from_iterable(records))
    check_shape(path, len(records), len(names))
    for name in names:
        values = [record.get(name) for record in records]
        types = set(map(type, values))
        if types.isdisjoint((dict, list)):
            yield f"{prefix}{name}", values
        elif not types <= {dict, list, NoneType}:
            yield f"{prefix}{name}", [None if type(x) in (dict, list) else x for x in values]
        if dict in types:
            inner = [each if isinstance(each, dict) else {} for each in values]
            yield from _json_columns(path, inner, f"{prefix}{name}.")


def _typed(values: list[Any]) -> pl.Series:
    """A column of mixed types is text, so that a wrong value can be reported with its row."""
    types = set(map(type, values)) - {NoneType}
    if types <= {bool}:
        return pl.Series(values)
    if types <= {int, float} and not any(x and abs(x) >= _BEYOND_FLOATS for x in values):
        return pl.Series(values, dtype=pl.Float64 if float in types else pl.Int64)
    # Polars refuses half of a surrogate pair, which a truncated completion may end with.
    texts = [None if x is None else str(x).encode(errors="replace").decode() for x in values]
    return pl.Series(texts, dtype=pl.String)


def _is_beyond_floats(column: pl.Series) -> bool:
    # Polars would read a name such as ^x$ as a pattern.
    return bool((column.alias("number").cast(pl.Float64).abs() >= _BEYOND_FLOATS).any())


def _scalar_columns(columns: Iterable[pl.Series], prefix: str = "") -> Iterator[pl.Series]:
    for column in columns:
        if column.dtype == pl.Struct:
            yield from _scalar_columns(column.struct.unnest(), f"{prefix}{column.name}.")
        elif column.dtype.is_integer() and _is_beyond_floats(column):  # or a join may round them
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
