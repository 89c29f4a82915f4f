"""Read a JSON Lines file in blocks, so that memory follows the columns kept, not the file."""

import json
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from grpo_probe.errors import InputError

_BLOCK_BYTES = 16 << 20


def read_json_lines(
    path: Path, schema: dict[str, pl.DataType], warnings: list[str]
) -> Iterator[pl.DataFrame]:
    """Yield the schema's columns, a block of lines at a time. A cut-off last line is left out."""
    lines_before = 0
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES) + file.readline():
            whole, _, last = block.rpartition(b"\n")
            if last.strip() and not _is_json(last):
                number = lines_before + block.count(b"\n") + 1
                warnings.append(f"{path}: the last line ({number}) is cut off, and was left out.")
                block = whole
            if block.strip():
                try:
                    yield pl.read_ndjson(block, schema=schema)
                except pl.exceptions.PolarsError as error:
                    raise InputError(_find_fault(path, block, lines_before, error)) from None
            lines_before += block.count(b"\n")


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return True


def _find_fault(path: Path, block: bytes, lines_before: int, error: Exception) -> str:
    for number, line in enumerate(block.split(b"\n"), start=lines_before + 1):
        if line.strip() and not _is_json(line):
            return f"{path}: line {number} is not valid JSON; mend or delete it."
    return f"{path}: a value has the wrong type ({str(error).splitlines()[0]}); mend it."
