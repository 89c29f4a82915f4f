"""Check a policy's members against its family's protocol, before any of them is called."""

import inspect
import numbers
import operator
from typing import Any

from typing_extensions import get_protocol_members

from grpo_probe.errors import InputError
from grpo_probe.text import shorten

_MOST_HISTORY = 1_000


def missing_members(policy: object, protocol: type) -> list[str]:
    """The names of a protocol's members that a policy lacks."""
    return sorted(name for name in get_protocol_members(protocol) if not hasattr(policy, name))


def lacks_members(policy: object, kind: str, protocol: type) -> InputError:
    """The error for a policy that is meant to be of this kind, and is not."""
    expected = sorted(_as_written(protocol, each) for each in get_protocol_members(protocol))
    missing = ", ".join(missing_members(policy, protocol))
    return InputError(
        f"policy: the {kind} head {type(policy).__name__} lacks {missing}. It needs "
        f"{', '.join(expected)}."
    )


def check_members(policy: object, protocol: type) -> None:
    """Refuse a method that takes other arguments, or a history that is no count."""
    for name in sorted(get_protocol_members(protocol)):
        if inspect.isfunction(getattr(protocol, name)):
            arguments = _arguments(protocol, name)
            if name in ("encode", "act") and hasattr(policy, "initial_state"):
                arguments.append("state")
            _check_arguments(name, getattr(policy, name), arguments)
    history = getattr(policy, "history", None)
    if isinstance(history, numbers.Number | str) and history:
        is_fit = is_count(history) and not is_count(history, least=_MOST_HISTORY + 1)
        require(is_fit, "history", history, f"a count of ticks up to {_MOST_HISTORY:,}")


def _check_arguments(name: str, method: object, arguments: list[str]) -> None:
    expected = f"{name}({', '.join(arguments)})"
    require(callable(method), name, method, f"a method, {expected}")
    assert callable(method)
    try:
        signature = inspect.signature(method, follow_wrapped=False)
    except ValueError:  # a compiled method may not state its arguments
        return
    try:
        signature.bind(*arguments)
    except TypeError:
        takes = ", ".join(signature.parameters)
        raise InputError(f"policy: its {name} takes ({takes}); it must be {expected}.") from None


def _arguments(protocol: type, name: str) -> list[str]:
    return list(inspect.signature(getattr(protocol, name)).parameters)[1:]


def _as_written(protocol: type, name: str) -> str:
    is_method = inspect.isfunction(getattr(protocol, name))
    return f"{name}({', '.join(_arguments(protocol, name))})" if is_method else name


def is_count(value: Any, least: float = 1) -> bool:
    try:
        return operator.index(value) >= least
    except TypeError:
        return False


def require(holds: bool, name: str, value: object, expected: str) -> None:
    """Refuse a policy whose member `name` has a value that is not as expected."""
    if not holds:
        raise InputError(f"policy: its {name} is {shorten(repr(value))}; it must be {expected}.")
