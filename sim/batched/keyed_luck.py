"""Make a simulator that draws from torch's global generator draw from each slot's seed instead.

Inside a scope, each random number follows from its slot's seed, the tick, the scope's name and its
place among that scope's draws. So the slots that share a seed share all of its luck, whatever the
others do, and thousands of them are still served in one batch.
"""

import random
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

Returned = TypeVar("Returned")

# The constants of SplitMix64, as signed integers.
_GOLDEN, _FIRST_FACTOR, _SECOND_FACTOR = (
    each - 2**64 for each in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)
_UNIFORM_BITS = 23  # so that the middle of each interval is a float32 between 0 and 1


class _NotBySlotError(Exception):
    """A draw did not have one row for each slot of its scope."""


@dataclass
class _Scope:
    name: str
    slots: Tensor
    is_alone: bool  # it has one slot, which owns every draw, of any shape
    may_split: bool  # it can run again slot by slot
    counts: Counter[str] = field(default_factory=Counter)


class KeyedLuck(TorchDispatchMode):
    """Set `seeds` at each reset and `tick` at each step, and wrap whatever draws."""

    def __init__(self, count: int, device: str) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.all_slots = torch.arange(count, device=device)
        self.seeds, self.tick = torch.zeros_like(self.all_slots), 0
        self._scopes: list[_Scope] = []

    def for_slots(self, name: str, slots: Tensor, draw: Callable[[Tensor], object]) -> None:
        """Call `draw` on these slots: together if its draws allow that, and else one by one.

        Both ways give the same numbers. It must do no harm to begin it twice.
        """
        if not len(slots):
            return
        if not (self._scopes and self._scopes[-1].is_alone):
            before = _host_generators()
            try:
                with self._scope(_Scope(name, slots, is_alone=False, may_split=True)):
                    draw(slots)
                if _host_generators() == before:
                    return
            except _NotBySlotError:
                pass
        for slot in slots[:, None]:
            with self._scope(_Scope(name, slot, is_alone=True, may_split=False)):
                _seed_generators(int(self._keys(name, slot)) % 2**32)
                draw(slot)

    def for_all(self, name: str, draw: Callable[[], Returned]) -> Returned:
        """Call something that serves every slot at once. What cannot be keyed is drawn as usual."""
        with self._scope(_Scope(name, self.all_slots, is_alone=False, may_split=False)):
            return draw()

    @contextmanager
    def _scope(self, scope: _Scope) -> Iterator[None]:
        self._scopes.append(scope)
        try:
            if len(self._scopes) > 1:
                yield
            else:
                with self:
                    yield
        finally:
            self._scopes.pop()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if torch.Tag.nondeterministic_seeded not in func.tags:
            return func(*args, **kwargs or {})
        scope, operation = self._scopes[-1], func.overloadpacket.__name__
        from_uniform = _FROM_UNIFORM.get(operation.removesuffix("_like").rstrip("_"))
        # The usual draw gives the shape, type and device. It is undone, and its values replaced.
        with torch.random.fork_rng([self.seeds.device] if self.seeds.is_cuda else []):
            drawn = func(*args, **kwargs or {})
        if from_uniform is None or not (scope.is_alone or drawn.shape[:1] == scope.slots.shape):
            if scope.may_split:
                raise _NotBySlotError
            return func(*args, **kwargs or {})
        names = (each.name for each in func._schema.arguments)
        arguments = dict(zip(names, args, strict=False)) | (kwargs or {})
        uniform = self._uniform(scope, operation, drawn.numel() // len(scope.slots))
        return drawn.copy_(from_uniform(uniform.view(drawn.shape).to(drawn.device), arguments))

    def _uniform(self, scope: _Scope, operation: str, size: int) -> Tensor:
        """(slots, size) numbers between 0 and 1."""
        # Each kind of draw is counted apart, so one that only sometimes happens shifts few others.
        kind = f"{scope.name} {operation} {size}"
        scope.counts[kind] += 1
        keys = self._keys(f"{kind} {scope.counts[kind]}", scope.slots)
        bits = _mixed(keys[:, None] + _GOLDEN * torch.arange(1, size + 1, device=keys.device))
        return (_shifted(bits, 64 - _UNIFORM_BITS).double() + 0.5) / (1 << _UNIFORM_BITS)

    def _keys(self, purpose: str, slots: Tensor) -> Tensor:
        when_and_why = (self.tick << 32) + zlib.crc32(purpose.encode())
        return _mixed(_mixed(self.seeds[slots] + _GOLDEN) ^ when_and_why)


def _mixed(bits: Tensor) -> Tensor:
    """SplitMix64's hash of each int64."""
    bits = (bits ^ _shifted(bits, 30)) * _FIRST_FACTOR
    bits = (bits ^ _shifted(bits, 27)) * _SECOND_FACTOR
    return bits ^ _shifted(bits, 31)


def _shifted(bits: Tensor, places: int) -> Tensor:
    """A shift to the right that brings in zeros, where torch's would copy the sign."""
    return (bits >> places) & ((1 << 64 - places) - 1)


def _between(uniform: Tensor, low: Any, high: Any) -> Tensor:
    scaled: Tensor = low + (high - low) * uniform
    return scaled


def _normal(uniform: Tensor, given: dict[str, Any]) -> Tensor:
    scaled: Tensor = given.get("mean", 0) + given.get("std", 1) * torch.special.ndtri(uniform)
    return scaled


# By torch's name for a draw: its inverse distribution function, given the draw's own arguments.
_FROM_UNIFORM: dict[str, Callable[[Tensor, dict[str, Any]], Tensor]] = {
    "rand": lambda uniform, _: uniform,
    "uniform": lambda uniform, given: _between(uniform, given.get("from", 0), given.get("to", 1)),
    "randint": lambda uniform, given: _between(uniform, given.get("low", 0), given["high"]).floor(),
    "randn": _normal,
    "normal": _normal,
}


def _host_generators() -> Sequence[object]:
    _, words, *position = np.random.get_state()  # noqa: NPY002
    return np.asarray(words).tobytes(), position, random.getstate()


def generator_states(device: str) -> Sequence[object]:
    """They change only if something has drawn that is not keyed."""
    states = [torch.get_rng_state()]
    if torch.device(device).type == "cuda":
        states.append(torch.cuda.get_rng_state(device))
    return *(each.numpy().tobytes() for each in states), *_host_generators()


def _seed_generators(seed: int) -> None:
    for seed_with in torch.manual_seed, np.random.seed, random.seed:
        seed_with(seed)
