"""Text on its way in from people's files, and out to files and terminals."""

import codecs
import io
import json
import math
import os
from collections.abc import Callable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any, TextIO, TypeAlias

# A function writes a file that is too large to copy.
Content: TypeAlias = str | bytes | Callable[[Path], None]


def _as_windows_1252(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


# A detector would pick one encoding for a whole file, so one stray byte would change the others.
codecs.register_error("as-windows-1252", _as_windows_1252)


def _as_text(file: io.BufferedReader) -> TextIO:
    return io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), errors="as-windows-1252")


def open_text(path: Path) -> TextIO:
    """Open a user's file: UTF-8, UTF-16, UTF-32 or Windows-1252, with any BOM and line ends."""
    return _as_text(path.open("rb"))


def decode_text(raw: bytes) -> str:
    """A user's bytes as text, as `open_text` would read them."""
    return _as_text(io.BufferedReader(io.BytesIO(raw))).read()


def printable(text: str) -> str:
    """Spell out control characters, so that a name from a file cannot steer the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def printable_lines(text: str) -> str:
    """As `printable`, but line breaks stay."""
    return "\n".join(map(printable, text.split("\n")))


def write_atomically(path: Path, content: Content) -> None:
    """Replace a file, so that a crash leaves either the old content or the new."""
    write_together({path: content})


def write_together(contents: Mapping[Path, Content]) -> None:
    """Replace several files, none of them until the new content of all is on the disk."""
    partials = {path: path.with_name(f".{path.name}.partial") for path in contents}
    try:
        for path, each in contents.items():
            if callable(each):
                each(partials[path])
            else:
                data = each if isinstance(each, bytes) else f"{each.rstrip()}\n".encode()
                partials[path].write_bytes(data)
            with partials[path].open("rb+") as file:
                os.fsync(file.fileno())
        for path, partial in partials.items():
            partial.replace(path)
    finally:
        for partial in partials.values():
            partial.unlink(missing_ok=True)


def shorten(value: object, most: int = 60) -> str:
    """A value as printable text that fits in a message or a label."""
    text = printable(str(value))
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-most // 2 :]}"


def counted(count: int, noun: str) -> str:
    """A count with its noun, as in "1 seed" and "2 seeds"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def percent(share: float, sign: str = "") -> str:
    """Halves go away from 0. A share that would pass for 0% or 100% keeps a digit that differs."""
    points = round(100 * share, 6)
    whole = math.copysign(math.floor(abs(points) + 0.5), points)
    if whole == 0 and abs(points) >= 0.01:
        return f"{points:{sign}.2g}%"
    if whole == 100 and points < 100:
        return f"{math.floor(10 * points) / 10:{sign}.1f}%"
    return f"{whole:{sign}z.0f}%"


def amount(value: float | None, unit: str, sign: str = "") -> str:
    """An amount of reward, with its unit if it has one."""
    digits = ",.0f" if value is not None and 1000 <= abs(value) < 1e9 else ".3g"
    return f"{value:{sign}{digits}} {unit}".rstrip()


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))
