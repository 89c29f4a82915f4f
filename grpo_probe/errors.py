"""Errors that reach the user as a short message and an exit status."""

import difflib
from collections.abc import Iterable


class ProbeError(Exception):
    """A check failed, or the run cannot go on."""

    exit_status = 1


class InputError(ProbeError):
    """A plan, flag or file is wrong. The message says which, and how to fix it."""

    exit_status = 2


class StoppedError(ProbeError):
    """The run stopped early. The same command resumes it."""

    exit_status = 3


def suggest(name: str, known: Iterable[str]) -> str:
    """Word the fix for an unknown name: the nearest known one, or else the first few."""
    names = {each.lower(): each for each in known}
    if nearest := difflib.get_close_matches(name.lower(), names, n=1, cutoff=0.6):
        return f"did you mean {names[nearest[0]]!r}?"
    return f"choose from {first_few(names.values(), most=12)}."


def first_few(items: Iterable[object], most: int = 5) -> str:
    """List things in a message without flooding it."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def describe(error: BaseException) -> str:
    """Put an exception from other people's code on one line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())}"
