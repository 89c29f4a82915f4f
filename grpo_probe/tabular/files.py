"""Open a file by what it holds, whatever its name says. Nothing here runs or unpickles it."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl

from grpo_probe.errors import InputError, describe
from grpo_probe.notes import Note
from grpo_probe.tabular.delimited import read_delimited
from grpo_probe.tabular.json_lines import json_line_frames
from grpo_probe.tabular.limits import (
    MAX_JSON_BYTES,
    check_nesting,
    check_shape,
    nested_too_deeply,
    read_at_most,
)
from grpo_probe.tabular.sheet import Sheet, frame_of_records, join_blocks
from grpo_probe.text import decode_text

_TWO_JSON_LINES = re.compile(r"\{.*\}[^\S\n]*\n\s*\{")
_JSON_UNDER_A_COMMENT = re.compile(r'(```|//|#).*\n\s*(\[\s*)?\{\s*"')


def open_file(
    path: Path, is_known: Callable[[str], bool], warnings: list[Note], may_be_growing: bool = False
) -> Sheet | dict[str, Any]:
    """Open a table. A JSON object is returned as it is, since the caller may know its layout.

    `is_known` tells a heading from a title. A CSV that `may_be_growing` loses a half-written row.
    """
    try:
        with path.open("rb") as file:
            head = file.read(1 << 22)
        if head.startswith(b"PAR1"):
            return _read_parquet(path)
        text = decode_text(head).lstrip()
        if "\0" in text[:1000]:
            raise InputError(
                f"{path} is not text, since it holds NUL bytes; if it is a pickle, a workbook or "
                "an archive, save its table as CSV, JSON or Parquet."
            )
        if _JSON_UNDER_A_COMMENT.match(text):
            raise InputError(f"{path}: JSON allows no comment or code fence; delete those lines.")
        if _TWO_JSON_LINES.match(text):
            return Sheet(path, join_blocks(path, json_line_frames(path, None, warnings)))
        if text.startswith(("{", "[")):
            return _read_json(path)
        return read_delimited(path, is_known, warnings, may_be_growing)
    except OSError as error:
        raise unreadable(path, error) from None


def unreadable(path: Path | str, error: OSError) -> InputError:
    """The error for a file that the system will not open."""
    problem = error.strerror or describe(error)
    return InputError(f"{error.filename or path}: {problem}; check the file.")


def sheet_of_records(path: Path, records: Any) -> Sheet:
    """The table in a JSON list of rows."""
    if not isinstance(records, list) or not all(isinstance(each, dict) for each in records):
        raise InputError(f"{path}: expected a list of objects, one for each row.")
    return Sheet(path, join_blocks(path, [frame_of_records(path, records)]))


def sheet_of_object(path: Path, document: dict[str, Any]) -> Sheet:
    """The table in a JSON object: its one list of rows, or its columns."""
    values = list(document.values())
    tables = [each for each in values if isinstance(each, list) and each and type(each[0]) is dict]
    try:
        if len(tables) == 1:
            return sheet_of_records(path, tables[0])
        if {"columns", "data"} <= document.keys():  # pandas writes this for orient="split".
            names, rows = document["columns"], document["data"]
        elif values and all(isinstance(each, dict) for each in values):  # This is pandas' default.
            names, rows = document, [[each.get(row) for each in values] for row in values[0]]
        elif not tables and all(isinstance(each, list) for each in values):
            names, rows = document, zip(*values, strict=True)
        elif not tables:  # The object is itself the only row.
            names, rows = document, [values]
        else:
            raise ValueError
        return sheet_of_records(path, [dict(zip(names, row, strict=True)) for row in rows])
    except (TypeError, ValueError):
        raise InputError(f"{path} holds no single table; save one list of rows.") from None


def _read_json(path: Path) -> Sheet | dict[str, Any]:
    raw = read_at_most(path, MAX_JSON_BYTES, "one JSON document, though not for JSON Lines")
    try:
        document = json.loads(decode_text(raw))
    except RecursionError:
        raise nested_too_deeply(path) from None
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error}); mend it.") from None
    check_nesting(path, document)
    return document if isinstance(document, dict) else sheet_of_records(path, document)


def _read_parquet(path: Path) -> Sheet:
    try:
        scan = pl.scan_parquet(path.resolve(), glob=False)
        check_shape(path, scan.select(pl.len()).collect().item(), len(scan.collect_schema()))
        return Sheet(path, join_blocks(path, [scan.drop("completion", strict=False).collect()]))
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{path} is damaged ({describe(error)}); write it again.") from None
