"""Tell whether someone else's object follows one of our protocols."""

from functools import cache
from typing import TypeVar

from typing_extensions import TypeIs, get_protocol_members

Followed = TypeVar("Followed")
_ABSENT = object()
_members_of = cache(get_protocol_members)


def missing_members(value: object, protocol: type) -> list[str]:
    # `isinstance` would miss members that come through `__getattr__`, as a torch module's do.
    members = _members_of(protocol)
    return sorted(name for name in members if getattr(value, name, _ABSENT) is _ABSENT)


def member(value: object, name: str) -> object:
    return getattr(value, name)


def follows(value: object, protocol: type[Followed]) -> TypeIs[Followed]:
    return not missing_members(value, protocol)
