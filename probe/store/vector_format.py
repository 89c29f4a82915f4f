"""The format of a file of vectors.

Its first line is JSON, and says how its vectors were made. Records follow: the task's number, the
seed and the draw as int64, then bfloat16 values, then a CRC-32 of that first line and the record.
"""

import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from grpo_probe.arrays import Array
from grpo_probe.notes import Note
from grpo_probe.probe.plan.collection import Coverage
from grpo_probe.probe.table import VectorKey, Vectors

VECTOR_FORMAT = 2


class Header(BaseModel, extra="forbid", frozen=True):
    """Vectors may be read together only if their headers are equal."""

    format: int = VECTOR_FORMAT
    cell: str
    method: str
    size: int = Field(gt=0, lt=1 << 16)
    coverage: Coverage = Coverage()
    coordinates: str | None = None  # a hash, if a gradient was sampled

    def line(self) -> bytes:
        return f"{self.model_dump_json()}\n".encode()


class VectorFile(NamedTuple):
    """The sound vectors of one cell and method."""

    header: Header | None  # None if there is no file, or its first line is damaged
    vectors: Vectors  # the values stay on disk until they are used
    is_damaged: bool = False
    is_closed: bool = False  # no more vectors can be made in the same way
    blind_spot: Note | None = None  # why they can show a signal, but not rule one out

    @classmethod
    def of(cls, header: Header, records: Array, is_sound: Array) -> "VectorFile":
        """Of an episode's sound records, the last counts."""
        rows = zip(records["key"].tolist(), records["values"], is_sound, strict=True)
        vectors = {tuple(key): values for key, values, sound in rows if sound}
        return cls(header, vectors, is_damaged=not is_sound.all())


def parse_header(first_line: bytes) -> Header | None:
    """None unless it is a sound header of this format."""
    try:
        header = Header.model_validate_json(first_line)
    except ValidationError:
        return None
    is_sound = header.format == VECTOR_FORMAT and "coverage" in header.model_fields_set
    return header if is_sound else None


def read_records(path: Path, first_line: bytes) -> VectorFile:
    """The vectors that follow a file's first line, without those whose checksum is wrong."""
    header = parse_header(first_line)
    if header is None:
        return VectorFile(None, {}, is_damaged=True)
    fields = [("key", "<i8", (3,)), ("values", "<u2", (header.size,)), ("checksum", "<u4", ())]
    records = mapped_records(path, len(first_line), np.dtype(fields))
    raw = records.view(np.uint8).reshape(len(records), records.itemsize)
    checksums = [zlib.crc32(each[:-4].data, zlib.crc32(first_line)) for each in raw]
    return VectorFile.of(header, records, records["checksum"] == checksums)


def mapped_records(path: Path, offset: int, record: np.dtype[np.void]) -> Array:
    """A file's whole records. One that a kill cut off is no damage."""
    count = (path.stat().st_size - offset) // record.itemsize
    if count == 0:
        return np.empty(0, record)
    return np.asarray(np.memmap(path, record, "r", offset, (count,)))


def encode_record(first_line: bytes, key: VectorKey, values: Array) -> bytes:
    """`values` are bfloat16."""
    body = np.array(key, "<i8").tobytes() + values.astype("<u2").tobytes()
    return body + zlib.crc32(body, zlib.crc32(first_line)).to_bytes(4, "little")
