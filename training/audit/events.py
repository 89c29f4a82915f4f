"""Read the scalars in TensorBoard's event files, with TensorBoard's own loader."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from grpo_probe.errors import InputError, describe
from grpo_probe.notes import Note, warning

_MAX_BYTES = 1 << 28  # The loader sums each record in Python, which is slow.
_FRAME_BYTES = 16  # around each record: its length and two checksums
_FIRST_RECORD = b"brain.Event:"


def is_event_file(path: Path) -> bool:
    """A renamed file is known by its first record. An export may keep the name, but is text."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(64)
    is_framed = head[4:8] in (b"", bytes(4))  # A record's length takes eight bytes.
    return is_framed and (_FIRST_RECORD in head or "tfevents" in path.name)


def check_sizes(paths: Sequence[Path]) -> None:
    if sum(path.stat().st_size for path in paths) > _MAX_BYTES:
        raise InputError(
            f"{paths[-1]}: the event files pass the limit of {_MAX_BYTES >> 20} MiB; give fewer "
            "runs, or download the score from TensorBoard as CSV."
        )


def read_scalars(
    paths: Sequence[Path], warnings: list[Note]
) -> Iterator[tuple[int, str, float, float]]:
    """Yield each step, tag, value and wall time, in the order of their writing."""
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
    from tensorboard.backend.event_processing import (  # type: ignore[import-untyped]
        event_file_loader,
    )
    from tensorboard.compat.proto.event_pb2 import Event  # type: ignore[import-untyped]

    for path in paths:
        size = lost = path.stat().st_size
        step = 0
        try:
            for record in event_file_loader.RawEventFileLoader(str(path.absolute())).Load():
                lost -= len(record) + _FRAME_BYTES
                event = Event.FromString(record)
                for value in event.summary.value:
                    number = _scalar(value)
                    if number is not None:
                        step = event.step
                        yield step, value.tag, number, event.wall_time
        except (DecodeError, OSError, ValueError, TypeError, OverflowError, MemoryError) as error:
            raise _unreadable(path, describe(error)) from None
        if 0 < lost == size and len(paths) == 1:
            raise _unreadable(path, "it has no whole record")
        if lost > 0:  # The loader stops at a bad record without a word.
            sizes = {"lost_bytes": lost, "size_bytes": size}
            warnings.append(warning("log-events-cut", path=path, step=step, **sizes))


def _scalar(value: Any) -> float | None:
    """PyTorch writes a plain number. TensorFlow 2, Flax and `new_style` write a tensor."""
    if value.HasField("simple_value"):
        return float(value.simple_value)
    if not value.HasField("tensor") or value.tensor.tensor_shape.dim:
        return None
    from tensorboard.util.tensor_util import make_ndarray  # type: ignore[import-untyped]

    array = make_ndarray(value.tensor)
    return float(array) if array.dtype.kind in "fiub" else None


def _unreadable(path: Path, problem: str) -> InputError:
    return InputError(
        f"{path} cannot be read as a TensorBoard event file ({problem}); copy it again, or "
        "export its scalars as CSV."
    )
