"""The vectors behind the learnability reads, in a run's `vectors` folder.

There is a file for each cell and method. Its first line is JSON, with the format and the vectors'
size. Records follow: the task's number, the seed and the draw as int64, then bfloat16 values.
"""

import re
import zlib
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ValidationError

from grpo_probe.arrays import Array, to_bfloat16
from grpo_probe.errors import InputError
from grpo_probe.probe.methods import Method
from grpo_probe.probe.run_folder.files import VECTORS_FOLDER
from grpo_probe.probe.table import VectorKey, Vectors
from grpo_probe.text import write_atomically


class _Header(BaseModel):
    format: Literal[1] = 1
    cell: str
    method: Method
    size: int


def _path(folder: Path, cell: str, method: Method) -> Path:
    name = re.sub(r"[^A-Za-z0-9.-]", "_", cell)[-80:]
    return folder / VECTORS_FOLDER / f"{name}.{zlib.crc32(cell.encode()):08x}.{method}.bin"


def _record_type(size: int) -> np.dtype[np.void]:
    return np.dtype([("key", "<i8", (3,)), ("values", "<u2", (size,))])


def _layout(path: Path) -> tuple[int, np.dtype[np.void], int]:
    """Where the records begin, their type, and how many of them are whole."""
    try:
        with path.open("rb") as file:
            line = file.readline(1 << 16)
        record = _record_type(_Header.model_validate_json(line).size)
    except (OSError, ValidationError, ValueError):
        raise InputError(f"{path} cannot be read; upgrade grpo-probe, or delete it.") from None
    return len(line), record, (path.stat().st_size - len(line)) // record.itemsize


def load_vectors(folder: Path, cell: str, method: Method) -> Vectors:
    """The values stay on disk until they are used. Of an episode's records, the last counts."""
    if not (path := _path(folder, cell, method)).exists():
        return {}
    offset, record, count = _layout(path)
    if not count:
        return {}
    records = np.asarray(np.memmap(path, record, "r", offset, (count,)))
    return dict(zip(map(tuple, records["key"].tolist()), records["values"], strict=True))


def append_vector(folder: Path, cell: str, method: Method, key: VectorKey, vector: Array) -> None:
    if not (path := _path(folder, cell, method)).exists():
        path.parent.mkdir(exist_ok=True)
        write_atomically(
            path, _Header(cell=cell, method=method, size=len(vector)).model_dump_json()
        )
    offset, record, count = _layout(path)
    if record != _record_type(len(vector)):
        raise InputError(f"{path} holds vectors of another size; choose another folder.")
    with path.open("r+b") as file:
        file.seek(offset + count * record.itemsize)  # this overwrites a record that a kill cut off
        file.write(np.array((key, to_bfloat16(vector)), record).tobytes())
