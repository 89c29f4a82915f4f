"""Text on its way in from people's files, and out to files and terminals."""

import json
import math
import os
from collections.abc import Callable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import TypeAlias

Content: TypeAlias = (
    str | bytes | Callable[[Path], None]
)  # the last writes a file too large to copy

# Given every encoding to choose from, a detector reads one accent in a table as another alphabet.
_ENCODINGS = (
    *("ascii", "cp1252", "utf-8", "utf-8-sig"),
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
)


def decode_text(raw: bytes) -> str:
    """Decode UTF-8, UTF-16, UTF-32 or Windows-1252, dropping any BOM and unifying line ends."""
    import chardet  # It is imported here so that `--help` does not wait for it.

    # The only accent may be on the last line, so the whole file is examined. Colour codes would
    # pass for binary data, and the zeros that a crash leaves at the end would pass for UTF-16.
    uncoloured, size = raw.replace(b"\x1b", b" "), len(raw.rstrip(b"\0")) or 1
    found = chardet.detect(uncoloured, max_bytes=size, include_encodings=_ENCODINGS)
    # chardet names no encoding for damaged text, which JSON's rule tells by its first bytes.
    text = raw.decode(found["encoding"] or json.detect_encoding(raw), errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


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
    return f"{count} {noun}{'s' * (count != 1)}"


def percent(share: float, sign: str = "") -> str:
    """Halves go away from 0, whatever the last bits of the sum that gave the share."""
    points = round(100 * share, 6)
    return f"{math.copysign(math.floor(abs(points) + 0.5), points):{sign}z.0f}%"


def amount(value: float | None, unit: str, sign: str = "") -> str:
    """An amount of reward, with its unit if it has one."""
    return f"{value:{sign}.3g} {unit}".rstrip()


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))
