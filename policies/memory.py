"""Measure what some work takes of a device's memory, and step down if it runs out."""

import gc
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from grpo_probe.policies.devices import is_out_of_memory

Returned = TypeVar("Returned")


def peak_bytes(work: Callable[[], object]) -> int:
    """The most that the tensors which it makes take at once. It counts on any device, meta too."""
    with _CountsBytes() as counter:
        work()
    return int(counter.peak)


class _CountsBytes(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.live = self.peak = 0

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        given = _storages((args, kwargs))
        for key, storage in _storages(result).items():
            if key not in given:  # or else it is a view, or was changed in place
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())
        return result

    def _add(self, size: int) -> None:
        self.live += size
        self.peak = max(self.peak, self.live)


def bytes_of(tree: object) -> int:
    """What the tensors in some lists, tuples and dicts take."""
    return sum(each.nbytes() for each in _storages(tree).values())


def _storages(tree: object) -> dict[int, torch.UntypedStorage]:
    tensors = (each for each in tree_leaves(tree) if isinstance(each, Tensor))
    storages = (each.untyped_storage() for each in tensors if each.layout == torch.strided)
    return {id(each): each for each in storages}


def free_gpu_bytes(device: Any) -> int | None:
    """What this process may still take of a GPU, or None for any other device."""
    if torch.device(device).type != "cuda":
        return None
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


class BatchSize:
    """How many policy calls to take at once. It is halved whenever memory runs out."""

    def __init__(self, size: int, name: str = "batch", warn: Callable[[str], object] = str) -> None:
        self.size, self._name, self._warn = size, name, warn

    def run(self, work: Callable[[int], Returned]) -> Returned:
        """Give `work` the size. It must do no harm to begin it again."""
        while True:
            try:
                return work(self.size)
            except Exception as error:
                if self.size == 1 or not is_out_of_memory(error):
                    raise
            self.size //= 2
            self._warn(f"Memory ran out, so the {self._name} is now {self.size}.")
            gc.collect()
            torch.cuda.empty_cache()
