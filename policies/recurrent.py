"""Recurrent policies. Their state travels with each observation, so a call stays a pure function.

That makes a row the same in any batch, and lets a read or an update repeat any one call. A gradient
so flows through that call alone, and takes the state that it began with as given.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from grpo_probe.arrays import Observation, batch_size, on_device
from grpo_probe.errors import InputError
from grpo_probe.policies.devices import device_of
from grpo_probe.remembering import split_memory

_ONLY = ""  # the name of a state that is one tensor


def memory_bytes(policy: object) -> int:
    """The size of one episode's memory: a byte that says whether it has a state, and that state."""
    if not hasattr(policy, "initial_state"):
        return 0
    with torch.no_grad():
        return 1 + sum(each.nbytes for each in _named(policy.initial_state(1), 1).values())


def context_of(head: Any, observations: Observation) -> Any:
    """What a head's `encode` gives, without any next state."""
    return call_with_state(head, "encode", observations)[0]


def call_with_state(
    policy: object, name: str, observations: Observation, *others: Any
) -> tuple[Any, Tensor | None]:
    """What the method of this name gives, and a recurrent policy's (batch, bytes) next memories."""
    method, observations = getattr(policy, name), on_device(observations, device_of(policy))
    if not hasattr(policy, "initial_state"):
        return method(observations, *others), None
    seen, memories = split_memory(observations)
    batch = batch_size(seen)
    initial = policy.initial_state(batch)
    before = _restored(_named(initial, batch), torch.as_tensor(memories))
    result = method(seen, *others, before if isinstance(initial, Mapping) else before[_ONLY])
    if not isinstance(result, tuple) or len(result) != 2:
        raise InputError(
            f"policy: it has initial_state, so {name} must return a pair, with the state last."
        )
    after = _named(result[1], batch)
    if _described(after) != _described(before):
        raise InputError(
            f"policy: {name} gave the state {_described(after)}; it must be like that of "
            f"initial_state, {_described(before)}."
        )
    parts = [_as_bytes(each).to(device_of(policy)) for each in after.values()]
    return result[0], torch.hstack([parts[0].new_ones((batch, 1)), *parts])


def _named(state: object, batch: int) -> dict[str, Tensor]:
    named: Mapping[str, Any] = state if isinstance(state, Mapping) else {_ONLY: state}
    if not named or not all(
        isinstance(x, Tensor) and x.shape[:1] == (batch,) for x in named.values()
    ):
        raise InputError(
            "policy: its state must be a tensor or a dict of tensors, each with the batch as its "
            "first axis. torch's LSTM has the layers first, so transpose its h and c."
        )
    return dict(sorted(named.items()))


def _restored(initial: dict[str, Tensor], memories: Tensor) -> dict[str, Tensor]:
    """Each row's stored state, or else the initial one, which may be a weight that is trained."""
    has_state = memories[:, 0] == 1
    state = {}
    first = 1
    for name, fresh in initial.items():
        last = first + fresh.nbytes // len(fresh)
        stored = memories[:, first:last].flatten().clone().view(fresh.dtype).view(fresh.shape)
        of_rows = has_state.view(-1, *[1] * (fresh.ndim - 1))
        state[name] = stored.to(fresh.device).where(of_rows.to(fresh.device), fresh)
        first = last
    return state


def _as_bytes(state: Tensor) -> Tensor:
    return state.detach().contiguous().flatten().view(torch.uint8).view(len(state), -1)


def _described(state: dict[str, Tensor]) -> str:
    return ", ".join(f"{name} {x.dtype} {list(x.shape)}".strip() for name, x in state.items())
