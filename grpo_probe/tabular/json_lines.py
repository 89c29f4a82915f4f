"""Read a JSON Lines file in blocks, so that memory follows the columns kept, not the file."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from grpo_probe.errors import InputError
from grpo_probe.notes import Note, warning
from grpo_probe.tabular.limits import MAX_NESTING, check_nesting, nested_too_deeply
from grpo_probe.tabular.sheet import frame_of_records
from grpo_probe.text import open_text

_BLOCK_CHARACTERS = 1 << 20


def json_line_frames(
    path: Path, schema: dict[str, pl.DataType] | None, warnings: list[Note]
) -> Iterator[pl.DataFrame]:
    """Yield a schema's columns, or all, a block at a time. A cut-off last line is left out.

    Polars' own reader refuses the NaN that Python writes, rounds large seeds and names no line.
    """
    for records in _blocks_of_records(path, warnings):
        if schema is None:
            yield frame_of_records(path, records)
            continue
        try:
            yield pl.DataFrame(records, schema=schema)
        except (pl.exceptions.PolarsError, TypeError, ValueError, OverflowError) as error:
            problem = str(error).splitlines()[0]
            raise InputError(f"{path}: a value has the wrong type ({problem}); mend it.") from None


def _blocks_of_records(path: Path, warnings: list[Note]) -> Iterator[list[dict[str, Any]]]:
    records, characters = [], 0
    with open_text(path) as file:
        for number, line in enumerate(file, start=1):
            if line.isspace():
                continue
            try:
                record = json.loads(line.lstrip("\ufeff"))  # Joined files each bring their BOM.
            except RecursionError:
                raise nested_too_deeply(path) from None
            except ValueError:
                record = None
            if record is None and all(later.isspace() for later in file):
                warnings.append(warning("last-line-cut", path=path, line=number))
                break
            if not isinstance(record, dict):
                raise InputError(f"{path}: line {number} is not a JSON object; mend or delete it.")
            if line.count("[") + line.count("{") > MAX_NESTING:
                check_nesting(path, record)
            records.append(record)
            characters += len(line)
            if characters >= _BLOCK_CHARACTERS:
                yield records
                records, characters = [], 0
    if records:
        yield records
