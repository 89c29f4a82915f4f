"""Tell a policy that carries state from one call to the next from one that draws its own noise."""

import copy
import random
from collections import deque
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch

from grpo_probe.arrays import Array
from grpo_probe.errors import first_few
from grpo_probe.oracles.divergence import gap
from grpo_probe.policies.parameters import as_bytes

_DEPTH = 5
_MOST_BYTES = 1 << 24  # a larger tensor is a weight
_TRIALS, _CALLS_BEFORE = 16, 2
_FALSE_ALARMS = 1e-4
_HOW_TO_DECLARE = (
    "Let the probe keep it for each episode: give the policy initial_state(batch), and have "
    "encode(observations, state) return (context, state), or act(observations, rngs, state) return "
    "(actions, state)"
)


class _Snapshot(NamedTuple):
    """One thing that a policy holds, as it was at some moment."""

    value: object  # for comparing
    restore: Callable[[], object]
    is_a_generator: bool = False


def carried_state(policy: object, act: Callable[[], Array]) -> str | None:
    """Name what it carries, if two calls under the same noise agree only once that is undone."""
    before = dict(_snapshots(policy, "policy", _DEPTH, set())) | global_generators()
    first, after = act(), dict(_snapshots(policy, "policy", _DEPTH, set()))
    held = {name: snapshot for name, snapshot in before.items() if not snapshot.is_a_generator}
    changed = [
        n for n, snapshot in held.items() if n not in after or after[n].value != snapshot.value
    ]

    def repeats(undone: list[str]) -> bool:
        for name, snapshot in before.items():
            if snapshot.is_a_generator or name in undone:
                snapshot.restore()
        return gap(first, act()) is None

    if not changed or repeats([]) or not repeats(changed):
        return None
    needed = [name for name in changed if not repeats([n for n in changed if n != name])]
    names = first_few(needed or changed, 3)
    return (
        f"the policy carries {names} from one call to the next, across episodes. {_HOW_TO_DECLARE}"
    )


def remembered_calls(
    act_here: Callable[[], Array], act_elsewhere: Callable[[], Array]
) -> str | None:
    """For noise that cannot be repeated: whether its actions depend on its earlier calls."""
    from scipy.stats import mannwhitneyu

    after: tuple[list[Array], list[Array]] = [], []
    for _ in range(_TRIALS):
        for actions, earlier in zip(after, (act_here, act_elsewhere), strict=True):
            for _ in range(_CALLS_BEFORE):
                earlier()
            actions.append(act_here()[0])
    p = np.nan_to_num(mannwhitneyu(*after, method="asymptotic").pvalue, nan=1.0)
    if p.min() * p.size >= _FALSE_ALARMS:
        return None
    return f"the policy's actions depend on its earlier calls, so it has a state. {_HOW_TO_DECLARE}"


def _snapshots(held: Any, path: str, depth: int, seen: set[int]) -> Iterator[tuple[str, _Snapshot]]:
    """Whatever can be reached through its attributes and dicts."""
    if not depth or id(held) in seen or isinstance(held, ModuleType | FunctionType | type):
        return
    seen.add(id(held))
    try:
        members = held if isinstance(held, dict) else vars(held)
    except TypeError:
        return
    for key, each in list(members.items()):
        is_a_table = isinstance(held, torch.nn.Module) and key in ("_modules", "_buffers")
        name = path if is_a_table else f"{path}.{key}"
        if isinstance(held, torch.nn.Module) and (key == "_parameters" or "_hooks" in key):
            continue
        generator, value = _generator(each), _value_of(each)
        if generator is not None:
            yield name, generator
        elif value is not None:
            yield name, _Snapshot(value, _restorer(members, key, each))
        else:
            yield from _snapshots(each, name, depth - (not is_a_table), seen)


def _value_of(held: object) -> object:
    """None for what is neither data nor a sequence of data."""
    if isinstance(held, torch.Tensor):
        return as_bytes(held).tobytes() if held.nbytes < _MOST_BYTES else id(held)
    if isinstance(held, np.ndarray | np.generic):
        return held.tobytes() if held.nbytes < _MOST_BYTES else id(held)
    if isinstance(held, list | tuple | deque):
        return [_value_of(each) for each in held]
    return repr(held) if held is None or isinstance(held, int | float | str) else None


def _restorer(members: dict[Any, Any], key: Any, held: Any) -> Callable[[], object]:
    def copied(value: Any) -> Any:
        if isinstance(value, torch.Tensor | np.ndarray):
            if value.nbytes >= _MOST_BYTES:
                return value
            return copy.deepcopy(value.data if torch.is_tensor(value) else value)
        if type(value) in (list, tuple):
            return type(value)(map(copied, value))
        return deque(map(copied, value), value.maxlen) if isinstance(value, deque) else value

    saved = copied(held)
    return lambda: members.__setitem__(key, copied(saved))


def _generator(held: Any) -> _Snapshot | None:
    if isinstance(held, np.random.Generator):
        bits = held.bit_generator
        return _rewinding(lambda: bits.state, lambda state: setattr(bits, "state", state))
    if isinstance(held, np.random.RandomState | torch.Generator):
        return _rewinding(held.get_state, held.set_state)
    return _rewinding(held.getstate, held.setstate) if isinstance(held, random.Random) else None


def _rewinding(get_state: Callable[[], Any], set_state: Callable[[Any], object]) -> _Snapshot:
    state = get_state()
    return _Snapshot(_value_of(state), lambda: set_state(state), is_a_generator=True)


def global_generators() -> dict[str, _Snapshot]:
    """Each library's global generator, as it is now."""
    found = {
        "NumPy": _rewinding(np.random.get_state, np.random.set_state),
        "torch": _rewinding(torch.get_rng_state, torch.set_rng_state),
        "Python": _rewinding(random.getstate, random.setstate),
    }
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        found["CUDA"] = _rewinding(torch.cuda.get_rng_state_all, torch.cuda.set_rng_state_all)
    return found
