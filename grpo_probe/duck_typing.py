"""Tell whether someone else's object has every member of one of our protocols."""

from typing import Protocol, TypeVar

from typing_extensions import TypeIs, get_protocol_members

Followed = TypeVar("Followed")


class HasFile(Protocol):
    __file__: str | None  # a module that is built in has none


def follows(value: object, protocol: type[Followed]) -> TypeIs[Followed]:
    return all(hasattr(value, name) for name in get_protocol_members(protocol))
