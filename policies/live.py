"""Policies that were handed over as Python objects, as in a notebook. Importing this is cheap."""

import inspect
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from grpo_probe.errors import InputError
from grpo_probe.settings import as_tuple

LIMITS = (
    "The policy was a live Python object, so nothing can load it again: this run cannot be "
    "resumed, replayed, trained from or checked in a fresh process. For those, give the policy as "
    "file.py:factory."
)
_objects: dict[str, Any] = {}


def is_live(reference: str) -> bool:
    return bool(re.fullmatch(r"<\w+ [0-9a-f]{8}>", reference))


@contextmanager
def with_references(settings: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The settings with a reference in place of each policy object.

    Each reference is new, so that no stored row is taken for a row of an object that has changed.
    """
    references, objects = [], {}
    for each in as_tuple(settings.get("policy")):
        if inspect.isclass(each) or inspect.isroutine(each):
            raise InputError(f"policy: call {each.__name__}, and give the object that it returns.")
        if not isinstance(each, str | os.PathLike | None):
            objects[name := f"<{type(each).__name__} {secrets.token_hex(4)}>"] = each
            each = name
        references.append(each)
    if objects and settings.get("ray"):
        raise InputError("ray: a live policy object cannot be sent; give it as file.py:factory.")
    _objects.update(objects)
    try:
        yield settings | {"policy": references} if objects else settings
    finally:
        for name in objects:
            del _objects[name]


def live_policy(reference: str) -> Any:
    if reference not in _objects:
        raise InputError(f"policy: {reference}: {LIMITS}")
    return _objects[reference]
