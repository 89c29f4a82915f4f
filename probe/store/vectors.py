"""The vectors behind the learnability reads, in a run's `vectors` folder.

There is a file for each cell and read. Its first line is JSON, and says how its vectors were made.
Records follow: the task's number, the seed and the draw as int64, then bfloat16 values, then a
CRC-32 of that first line and the record. Format 1 has no checksum, and is only ever read.
"""

import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, ValidationError

from grpo_probe.arrays import Array, to_bfloat16
from grpo_probe.errors import InputError
from grpo_probe.probe.plan.collection import Coverage
from grpo_probe.probe.store.files import VECTORS_FOLDER, refuse_newer_format
from grpo_probe.probe.table import VectorKey, Vectors
from grpo_probe.text import write_atomically

_FORMAT = 2
_LONGEST_HEADER = 1 << 16


class Header(BaseModel, extra="forbid", frozen=True):
    """Vectors may be read together only if their headers are equal."""

    format: Literal[1, 2] = 2
    cell: str
    method: str
    size: int
    coverage: Coverage = Coverage()
    coordinates: str | None = None  # a hash, if a gradient was sampled


class VectorFile(NamedTuple):
    header: Header | None  # None if there is no file, or its first line is damaged
    vectors: Vectors  # the values stay on disk until they are used
    is_damaged: bool = False

    @property
    def is_outdated(self) -> bool:
        return self.header is not None and self.header.format < _FORMAT


def _path(folder: Path, cell: str, method: str) -> Path:
    name = re.sub(r"[^A-Za-z0-9.-]", "_", cell)[-80:]
    return folder / VECTORS_FOLDER / f"{name}.{zlib.crc32(cell.encode()):08x}.{method}.bin"


def _record_type(header: Header) -> np.dtype[np.void]:
    fields = [("key", "<i8", (3,)), ("values", "<u2", (header.size,)), ("checksum", "<u4", ())]
    return np.dtype(fields if header.format == _FORMAT else fields[:2])


def _first_line(path: Path) -> tuple[bytes, Header | None]:
    try:
        with path.open("rb") as file:
            line = file.readline(_LONGEST_HEADER)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; make it readable, or delete it.") from None
    refuse_newer_format(path, line, _FORMAT)
    try:
        header = Header.model_validate_json(line)
    except ValidationError:
        return line, None
    # A damaged digit must not turn a file that has checksums into one that has none.
    is_sound = (header.format == _FORMAT) == ("coverage" in header.model_fields_set)
    return line, header if is_sound and 0 < header.size < _LONGEST_HEADER else None


def load_vectors(folder: Path, cell: str, method: str) -> VectorFile:
    """Of an episode's sound records, the last counts. One that a kill cut off is no damage."""
    if not (path := _path(folder, cell, method)).exists():
        return VectorFile(None, {})
    line, header = _first_line(path)
    if header is None or (header.cell, header.method) != (cell, method):
        return VectorFile(None, {}, is_damaged=True)
    record = _record_type(header)
    if not (count := (path.stat().st_size - len(line)) // record.itemsize):
        return VectorFile(header, {})
    records = np.asarray(np.memmap(path, record, "r", len(line), (count,)))
    raw = records.view(np.uint8).reshape(count, -1)
    if header.format == _FORMAT:
        checksums = [zlib.crc32(each[:-4].data, zlib.crc32(line)) for each in raw]
        is_sound = records["checksum"] == checksums
    else:  # the zeros that a crash leaves would pass for seed 0's first draw, over again
        is_sound = raw.any(axis=1) | (np.cumsum(~records["key"].any(axis=1)) == 1)
    rows = zip(records["key"].tolist(), records["values"], is_sound, strict=True)
    vectors = {tuple(key): values for key, values, sound in rows if sound}
    return VectorFile(header, vectors, is_damaged=not is_sound.all())


def stored_headers(folder: Path) -> Iterator[Header]:
    for path in sorted((folder / VECTORS_FOLDER).glob("*.bin")):
        if header := _first_line(path)[1]:
            yield header


def rewrite_vectors(folder: Path, header: Header, vectors: Vectors) -> None:
    path, line = _path(folder, header.cell, header.method), _line_of(header)
    path.parent.mkdir(exist_ok=True)
    write_atomically(path, b"".join([line, *(_record(line, *each) for each in vectors.items())]))


def delete_vectors(folder: Path, cell: str, method: str) -> None:
    _path(folder, cell, method).unlink(missing_ok=True)


def append_vector(folder: Path, header: Header, key: VectorKey, vector: Array) -> None:
    if not (path := _path(folder, header.cell, header.method)).exists():
        rewrite_vectors(folder, header, {})
    line, stored = _first_line(path)
    if stored != header:
        raise InputError(f"{path} holds vectors that were made in another way; delete it.")
    record = _record(line, key, to_bfloat16(vector))
    with path.open("r+b") as file:
        whole_records = (file.seek(0, os.SEEK_END) - len(line)) // len(record)
        file.seek(len(line) + whole_records * len(record))  # over a record that a kill cut off
        file.write(record)


def _line_of(header: Header) -> bytes:
    return f"{header.model_dump_json()}\n".encode()


def _record(line: bytes, key: VectorKey, values: Array) -> bytes:
    body = np.array(key, "<i8").tobytes() + values.astype("<u2").tobytes()
    return body + zlib.crc32(body, zlib.crc32(line)).to_bytes(4, "little")
