"""The vectors behind the learnability reads: a file in `vectors/` for each cell and method."""

import os
import re
import zlib
from pathlib import Path

from grpo_probe.arrays import Array, to_bfloat16
from grpo_probe.errors import InputError
from grpo_probe.probe.store import vector_format
from grpo_probe.probe.store.files import VECTORS_FOLDER, refuse_newer_format
from grpo_probe.probe.store.migrations import migrated_vectors
from grpo_probe.probe.store.vector_format import Header, VectorFile, encode_record
from grpo_probe.probe.table import VectorKey, Vectors
from grpo_probe.text import write_atomically

_LONGEST_HEADER_BYTES = 1 << 16


def load_vectors(folder: Path, cell: str, method: str) -> VectorFile:
    """A cell's stored vectors for one method, of which there may be none."""
    path = _path(folder, cell, method)
    if not path.exists():
        return VectorFile(None, {})
    return _load(path)


def stored_headers(folder: Path) -> list[Header]:
    """The headers of the vector files that a run wrote here. A user's own files have none."""
    paths = sorted((folder / VECTORS_FOLDER).glob(f"*.{'[0-9a-f]' * 8}.*.bin"))
    headers = [_load(path).header for path in paths]
    return [header for header in headers if header is not None]


def rewrite_vectors(folder: Path, header: Header, vectors: Vectors) -> None:
    """Replace a file by one that holds exactly these bfloat16 vectors."""
    path = _path(folder, header.cell, header.method)
    path.parent.mkdir(exist_ok=True)
    line = header.line()
    records = [encode_record(line, key, values) for key, values in vectors.items()]
    write_atomically(path, b"".join([line, *records]))


def delete_vectors(folder: Path, cell: str, method: str) -> None:
    _path(folder, cell, method).unlink(missing_ok=True)


def append_vector(folder: Path, header: Header, key: VectorKey, vector: Array) -> None:
    """Add one episode's vector to its file, which is begun if need be."""
    path = _path(folder, header.cell, header.method)
    if not path.exists():
        rewrite_vectors(folder, header, {})
    with path.open("r+b") as file:
        line = file.readline(_LONGEST_HEADER_BYTES)
        if vector_format.parse_header(line) != header:
            raise InputError(f"{path} holds vectors that were made in another way; delete it.")
        record = encode_record(line, key, to_bfloat16(vector))
        whole_records = (file.seek(0, os.SEEK_END) - len(line)) // len(record)
        file.seek(len(line) + whole_records * len(record))  # over a record that a kill cut off
        file.write(record)


def _path(folder: Path, cell: str, method: str) -> Path:
    name = re.sub(r"[^A-Za-z0-9.-]", "_", cell)[-80:]
    return folder / VECTORS_FOLDER / f"{name}.{zlib.crc32(cell.encode()):08x}.{method}.bin"


def _load(path: Path) -> VectorFile:
    try:
        with path.open("rb") as opened:
            line = opened.readline(_LONGEST_HEADER_BYTES)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; make it readable, or delete it.") from None
    refuse_newer_format(path, line, vector_format.VECTOR_FORMAT)
    file = migrated_vectors(path, line, vector_format.read_records(path, line))
    if file.header and path != _path(path.parents[1], file.header.cell, file.header.method):
        return VectorFile(None, {}, is_damaged=True)
    return file
