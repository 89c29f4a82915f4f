"""Where a policy runs, and the torch settings that a row's last bits depend on."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from grpo_probe.errors import InputError
from grpo_probe.policies.parameters import parts_of

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}


def device_for(name: str | None) -> torch.device:
    """A checkpoint takes the GPU if there is one."""
    return torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))


def device_of(policy: object) -> Any:
    """The one that a policy names, or else that of its first parameter, or else the CPU."""
    named = getattr(policy, "device", None)
    if named is not None:
        return named
    for part in parts_of(policy).values():
        first = next(part.parameters(), None) if isinstance(part, nn.Module) else part
        if isinstance(first, nn.Parameter):
            return first.device
    return "cpu"


def remarks_on_tf32(device: torch.device, program: str) -> list[str]:
    """The line to log for a checkpoint whose own program would round otherwise on this device."""
    if device.type != "cuda":
        return []
    return [f"runs its float32 layers in full precision, where {program} allows TF32."]


def check_device(name: str) -> None:
    try:
        torch.zeros(1, device=name)
    except (RuntimeError, AssertionError, ImportError):
        here = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
        raise InputError(f"device: torch has no {name} here; use {' or '.join(here)}.") from None


@contextmanager
def torch_settings(threads: int) -> Iterator[None]:
    """Fix the thread count, which decides how sums are split, and ask CUDA to repeat itself."""
    threads_before, has_gpu = torch.get_num_threads(), torch.cuda.is_available()
    strict = torch.are_deterministic_algorithms_enabled()
    only_warns = torch.is_deterministic_algorithms_warn_only_enabled()
    tuning = torch.backends.cudnn.benchmark
    torch.set_num_threads(threads)
    if has_gpu:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        # An operation with no deterministic kernel only warns; the oracles show if it matters.
        torch.use_deterministic_algorithms(True, warn_only=True)
        torch.backends.cudnn.benchmark = False
    try:
        yield
    finally:
        torch.set_num_threads(threads_before)
        if has_gpu:
            torch.use_deterministic_algorithms(strict, warn_only=only_warns)
            torch.backends.cudnn.benchmark = tuning


def is_out_of_memory(error: Exception) -> bool:
    text = str(error).lower()
    return isinstance(error, MemoryError) or "out of memory" in text or "allocate memory" in text
