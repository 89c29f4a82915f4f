"""Tell which kind of policy an object is, and check the members of that kind."""

import inspect
import math
import numbers
import operator
from collections.abc import Iterable
from typing import Any

from typing_extensions import get_protocol_members

from grpo_probe.duck_typing import follows, member, missing_members
from grpo_probe.errors import InputError
from grpo_probe.policies.protocols import (
    FlowHead,
    GaussianHead,
    HasHistory,
    Kind,
    OneStepFlow,
    PlainPolicy,
    TokenHead,
    owns_noise,
)
from grpo_probe.text import shorten

_MOST_HISTORY = 1_000
# Each with the member that tells it from the others.
_KINDS: dict[Kind, tuple[type, str]] = {
    "flow": (FlowHead, "velocity"),
    "token": (TokenHead, "next_logits"),
    "gaussian": (GaussianHead, "mean_and_std"),
    "plain": (PlainPolicy, "act"),
}


def kind_of(policy: object) -> Kind:
    name = type(policy).__name__
    for kind, (protocol, telling_member) in _KINDS.items():
        missing = missing_members(policy, protocol)
        if not missing:
            is_student = kind == "flow" and follows(policy, OneStepFlow) and policy.one_step
            return "student" if is_student else kind
        # A plain policy may well have a helper of that name.
        is_plain = kind == "gaussian" and follows(policy, PlainPolicy)
        if telling_member not in missing and not is_plain:
            expected = [_as_written(protocol, each) for each in get_protocol_members(protocol)]
            raise InputError(
                f"policy: the {kind} head {name} lacks {', '.join(missing)}. It needs "
                f"{', '.join(sorted(expected))}."
            )
    raise InputError(
        f"policy: a {name} is not a policy; give it `velocity` (a flow head), `next_logits` (a "
        "token head), `mean_and_std` (a Gaussian head) or `act`."
    )


def check_members(policy: object, kind: Kind) -> None:
    """Refuse a member that could only fail later, and less clearly."""
    protocol = _KINDS["flow" if kind == "student" else kind][0]
    for name in sorted(get_protocol_members(protocol)):
        if inspect.isfunction(vars(protocol)[name]):
            _check_arguments(protocol, name, member(policy, name))
    if kind == "token" and follows(policy, TokenHead):
        _require(_is_count(policy.max_tokens), "max_tokens", policy.max_tokens, "a count")
        is_token = policy.stop_token is None or _is_count(policy.stop_token, least=-math.inf)
        _require(is_token, "stop_token", policy.stop_token, "a token's number, or None")
    if kind in ("flow", "student") and follows(policy, FlowHead):
        shape: object = policy.noise_shape
        is_shape = isinstance(shape, Iterable) and all(map(_is_count, shape))
        _require(is_shape, "noise_shape", shape, "a tuple of counts, such as (50, 7)")
    if (
        follows(policy, HasHistory)
        and isinstance(policy.history, numbers.Number | str)
        and policy.history
    ):
        is_fit = _is_count(policy.history) and policy.history <= _MOST_HISTORY
        _require(is_fit, "history", policy.history, f"a count of ticks up to {_MOST_HISTORY:,}")
    if owns_noise(policy) and kind != "plain":
        raise InputError(
            f"policy: a {kind} head takes its noise from the probe, so it cannot set owns_noise; "
            "remove that, or give the policy only `act`."
        )


def _check_arguments(protocol: type, name: str, method: object) -> None:
    expected = _as_written(protocol, name)
    _require(callable(method), name, method, f"a method, {expected}")
    assert callable(method)
    try:
        signature = inspect.signature(method, follow_wrapped=False)
    except ValueError:  # a compiled method may not state its arguments
        return
    try:
        signature.bind(*_arguments(protocol, name))
    except TypeError:
        takes = ", ".join(signature.parameters)
        raise InputError(f"policy: its {name} takes ({takes}); it must be {expected}.") from None


def _arguments(protocol: type, name: str) -> list[str]:
    return list(inspect.signature(vars(protocol)[name]).parameters)[1:]


def _as_written(protocol: type, name: str) -> str:
    is_method = inspect.isfunction(vars(protocol)[name])
    return f"{name}({', '.join(_arguments(protocol, name))})" if is_method else name


def _is_count(value: Any, least: float = 1) -> bool:
    try:
        return operator.index(value) >= least
    except TypeError:
        return False


def _require(holds: bool, name: str, value: object, expected: str) -> None:
    if not holds:
        raise InputError(f"policy: its {name} is {shorten(repr(value))}; it must be {expected}.")
