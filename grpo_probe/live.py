"""Policies, env factories and rewards that were handed over as Python objects, as in a notebook.

A plan names each by a reference such as `<Head 1a2b3c4d>`, which holds only during the call.
"""

import hashlib
import inspect
import os
import pickle
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from types import CodeType
from typing import Any

from grpo_probe.errors import InputError, describe

KEYS = ("policy", "env", "reward", "success", "goal")
LIMITS = (
    "A live Python object cannot be loaded from a shell. To resume its run or train from it, give "
    "the folder and the same object to grpo_probe.run or grpo_probe.train. To replay it, or to "
    "check it in a fresh process, give file.py:factory instead."
)
_SEARCH_DEPTH = 4
_objects: dict[str, Any] = {}


def is_live(reference: object) -> bool:
    """Whether a reference stands for a Python object."""
    return bool(re.fullmatch(r"<\w+ [0-9a-f]{8}>", str(reference)))


def _listed(value: object) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


@contextmanager
def with_references(
    settings: Mapping[str, Any], stored: Mapping[str, Any] = {}
) -> Iterator[dict[str, Any]]:
    """The settings with a reference in place of each object.

    An object takes its reference from `stored`, the plan of the folder that is being resumed. Any
    other is new, so that no folder is ever found by the name of an object that has changed.
    """
    named = dict(settings)
    objects = {}
    for key in (key for key in KEYS if key in settings):
        earlier = iter(_listed(stored.get(key)))
        references = []
        for given in _listed(settings[key]) if key == "policy" else [settings[key]]:
            reference = next(earlier, None)
            if not _is_an_object(key, given):
                references.append(given)
                continue
            if not is_live(reference):
                reference = f"<{_name_of(given)} {secrets.token_hex(4)}>"
            objects[str(reference)] = given
            references.append(reference)
        if any(map(is_live, references)):
            named[key] = references if key == "policy" else references[0]
    if objects and settings.get("ray"):
        raise InputError("ray: a live Python object cannot be sent; give it as file.py:factory.")
    _objects.update(objects)
    try:
        yield named
    finally:
        for name in objects:
            del _objects[name]


def _is_an_object(key: str, value: object) -> bool:
    if isinstance(value, str | os.PathLike | None):
        return False
    if key == "policy" and (inspect.isclass(value) or inspect.isroutine(value)):
        raise InputError(f"policy: call {_name_of(value)}, and give the object that it returns.")
    if key != "policy" and not callable(value):
        wanted = "a function that makes a new env" if key == "env" else "a function"
        raise InputError(f"{key}: give a name or {wanted}, not a {type(value).__name__}.")
    return True


def _name_of(thing: object) -> str:
    is_named = inspect.isclass(thing) or inspect.isfunction(thing)
    return re.sub(r"\W", "", thing.__name__ if is_named else type(thing).__name__)  # type: ignore[attr-defined]


def object_of(reference: str, field: str) -> Any:
    """The object behind a reference. `field` is the plan key that it came from."""
    if reference not in _objects:
        raise InputError(f"{field}: {reference} is not here; give {field}= again. {LIMITS}")
    if isinstance(_objects[reference], bytes):
        _objects[reference] = pickle.loads(_objects[reference])
    return _objects[reference]


def packed(references: Mapping[str, str | None]) -> dict[str, bytes]:
    """The objects behind these references, by their field, for one of our own worker processes."""
    pickled = {}
    for field, reference in references.items():
        if reference is not None and is_live(reference):
            import cloudpickle

            thing = object_of(reference, field)
            try:
                pickled[reference] = cloudpickle.dumps(thing)
            except Exception as error:
                raise InputError(
                    f"{field}: {reference} cannot be sent to a simulator's process "
                    f"({describe(error)}); make such things inside the function."
                ) from None
    return pickled


def receive(pickled: Mapping[str, bytes]) -> None:
    """In a worker process, take in what `packed` gave."""
    _objects.update(pickled)


def code_digest(reference: str, field: str) -> str:
    """A hash of an object's code, and of the numbers and text that the code refers to."""
    thing = object_of(reference, field)
    return hashlib.sha256("\n".join(_code_of(thing, _SEARCH_DEPTH)).encode()).hexdigest()[:24]


def _code_of(thing: object, depth: int) -> Iterator[str]:
    parts: Iterable[object] = ()
    if isinstance(thing, bool | int | float | str | None):
        yield repr(thing)
    elif isinstance(thing, CodeType):
        yield f"{thing.co_code.hex()} {thing.co_names}"
        parts, depth = thing.co_consts, depth + 1
    elif isinstance(thing, tuple):
        parts, depth = thing, depth + 1
    elif isinstance(thing, partial):
        parts = [thing.func, thing.args, *thing.keywords.items()]
    elif inspect.isfunction(thing):
        outer = inspect.getclosurevars(thing)
        used = [value for _, value in sorted({**outer.globals, **outer.nonlocals}.items())]
        ours = [each for each in used if _module_of(each) in (thing.__module__, "builtins")]
        parts = [thing.__code__, thing.__defaults__, *ours]
    else:
        kind = thing if inspect.isclass(thing) else type(thing)
        own = [each for each in kind.__mro__ if each.__module__ == kind.__module__]
        parts = [m for each in own for m in vars(each).values() if inspect.isfunction(m)]
    for part in parts if depth else ():
        yield from _code_of(part, depth - 1)


def _module_of(thing: object) -> str:
    return (
        thing if inspect.isclass(thing) or inspect.isfunction(thing) else type(thing)
    ).__module__
