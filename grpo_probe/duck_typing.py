"""Tell whether someone else's object follows one of our protocols."""

from functools import cache
from typing import Protocol, TypeVar

from typing_extensions import TypeIs, get_protocol_members

Followed = TypeVar("Followed")
_ABSENT = object()
_names_in = cache(get_protocol_members)


class HasFile(Protocol):
    __file__: str | None  # a module that is built in has none


def members_of(value: object, protocol: type) -> dict[str, object]:
    """Those of a protocol's members that a value has, in the order of their names."""
    # `isinstance` would miss members that come through `__getattr__`, as a torch module's do.
    found = {name: getattr(value, name, _ABSENT) for name in sorted(_names_in(protocol))}
    return {name: each for name, each in found.items() if each is not _ABSENT}


def missing_members(value: object, protocol: type) -> list[str]:
    return sorted(_names_in(protocol) - members_of(value, protocol).keys())


def follows(value: object, protocol: type[Followed]) -> TypeIs[Followed]:
    return not missing_members(value, protocol)
