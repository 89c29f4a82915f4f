"""Read a JSON Lines file in blocks, so that memory follows the columns kept, not the file."""

import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from grpo_probe.errors import InputError
from grpo_probe.tabular.limits import check_nesting_of_lines, check_shape
from grpo_probe.tabular.sheet import frame_of_records, is_beyond_floats
from grpo_probe.text import decode_text

_BLOCK_BYTES = 16 << 20


def read_json_lines(
    path: Path, schema: dict[str, pl.DataType] | None, warnings: list[str]
) -> Iterator[pl.DataFrame]:
    """Yield a schema's columns, or all, a block at a time. A cut-off last line is left out."""
    lines_before = 0
    with _open_lines(path) as file:
        while block := file.read(_BLOCK_BYTES) + file.readline():
            check_nesting_of_lines(path, block)
            whole, _, last = block.rstrip().rpartition(b"\n")
            if last and not file.peek(1) and _parse_or_none(last.decode(errors="replace")) is None:
                number = lines_before + block.rstrip().count(b"\n") + 1
                warnings.append(f"{path}: the last line ({number}) is cut off, and was left out.")
                block = whole
            if block.strip():
                frame = _read_with_polars(path, block, schema)
                yield (
                    _read_line_by_line(path, block, lines_before, schema)
                    if frame is None
                    else frame
                )
            lines_before += block.count(b"\n")


def _read_with_polars(
    path: Path, block: bytes, schema: dict[str, pl.DataType] | None
) -> pl.DataFrame | None:
    """None if polars refuses the block, or would round large seeds by reading them as floats."""
    try:
        if schema is not None:
            return pl.read_ndjson(block, schema=schema)
        found = pl.scan_ndjson(block, infer_schema_length=None).collect_schema()
        check_shape(path, block.count(b"\n"), len(found))
        frame = pl.read_ndjson(block, schema=found)
    except pl.exceptions.PolarsError:
        return None
    return None if any(c.dtype.is_float() and is_beyond_floats(c) for c in frame) else frame


def _open_lines(path: Path) -> io.BufferedReader:
    """Stream a file if its lines can be split as they are, or else decode it whole in memory."""
    with path.open("rb") as file:
        head = file.read(1 << 16)
    has_bom_or_wide_characters = not head[:1].isascii() or b"\0" in head
    if not has_bom_or_wide_characters and (b"\n" in head or b"\r" not in head):
        return path.open("rb")
    return io.BufferedReader(io.BytesIO(decode_text(path.read_bytes()).encode()))


def _parse_or_none(line: str) -> Any:
    try:
        return json.loads(line.lstrip("\ufeff"))
    except (ValueError, RecursionError):
        return None


def _read_line_by_line(
    path: Path, block: bytes, lines_before: int, schema: dict[str, pl.DataType] | None
) -> pl.DataFrame:
    """Read what polars refuses, such as the NaN that Python writes, or else name the bad line."""
    records = []
    for number, line in enumerate(decode_text(block).split("\n"), start=lines_before + 1):
        if line.strip():
            records.append(_parse_or_none(line))
            if not isinstance(records[-1], dict):
                raise InputError(f"{path}: line {number} is not a JSON object; mend or delete it.")
    if schema is None:
        return frame_of_records(path, records)
    try:
        return pl.DataFrame(records, schema=schema)
    except (pl.exceptions.PolarsError, TypeError, OverflowError) as error:
        problem = str(error).splitlines()[0]
        raise InputError(f"{path}: a value has the wrong type ({problem}); mend it.") from None
