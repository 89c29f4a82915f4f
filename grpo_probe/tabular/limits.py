"""How large and how deeply nested a file may be. Reading stops at the first limit passed."""

from collections.abc import Sequence
from pathlib import Path

from grpo_probe.errors import InputError

MAX_BYTES = 1 << 30
MAX_JSON_BYTES = 1 << 28  # One document is parsed whole, which takes many times its size.
MAX_ROWS = 5_000_000
MAX_COLUMNS = 20_000
MAX_VALUES = 200_000_000
MAX_NESTING = 64


def check_sizes(paths: Sequence[Path]) -> None:
    total = 0
    for path in paths:
        try:
            total += path.stat().st_size
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}; check the path.") from None
        if not path.is_file():
            raise InputError(f"{path} is not a plain file; save its contents to one.")
        if total > MAX_BYTES:
            raise InputError(
                f"{path}: the files pass the limit of {MAX_BYTES >> 30} GiB; "
                "keep fewer rows or columns."
            )


def read_at_most(path: Path, most_bytes: int, what: str) -> bytes:
    with path.open("rb") as file:
        content = file.read(most_bytes + 1)
    if len(content) > most_bytes:
        raise InputError(
            f"{path} passes the limit of {most_bytes >> 20} MiB for {what}; check the file."
        )
    return content


def check_shape(path: Path, rows: int, columns: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{path}: over {MAX_ROWS:,} rows is past the limit; read fewer seeds.")
    if columns > MAX_COLUMNS or rows * columns > MAX_VALUES:
        raise InputError(
            f"{path}: {columns:,} columns pass the limit of {MAX_COLUMNS:,} columns or "
            f"{MAX_VALUES:,} values; keep only those that are needed."
        )


def nested_too_deeply(path: Path) -> InputError:
    return InputError(f"{path} is nested past the limit of {MAX_NESTING} levels; flatten it.")


def check_nesting(path: Path, document: object) -> None:
    level = [document]
    for _ in range(MAX_NESTING):
        level = [
            member
            for each in level
            if isinstance(each, dict | list)
            for member in (each.values() if isinstance(each, dict) else each)
            if isinstance(member, dict | list)
        ]
    if level:
        raise nested_too_deeply(path)
