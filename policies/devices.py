"""Where a policy runs, and the torch settings that a row's last bits depend on."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import torch
from torch import nn

from grpo_probe.errors import InputError
from grpo_probe.policies.parameters import parts_of

Returned = TypeVar("Returned")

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


def repeatably(differentiate: Callable[[], Returned]) -> Returned:
    """Take a backward pass with CUDA's deterministic kernels. It must do no harm to begin twice.

    Attention takes its own only if torch is told to raise where there is none. If it then does,
    the pass runs again with a warning that names the operation.
    """
    if torch.is_deterministic_algorithms_warn_only_enabled():
        torch.use_deterministic_algorithms(True)
        try:
            return differentiate()
        except RuntimeError as error:
            if "deterministic" not in str(error):
                raise
        finally:
            torch.use_deterministic_algorithms(True, warn_only=True)
    return differentiate()


@contextmanager
def differentiable_rnns(policy: object) -> Iterator[None]:
    """cuDNN has no backward pass for an LSTM or a GRU in eval mode, so gradients go without it."""
    is_enabled = torch.backends.cudnn.enabled

    def before(*_: object) -> None:
        torch.backends.cudnn.enabled = is_enabled and not torch.is_grad_enabled()

    def after(*_: object) -> None:
        torch.backends.cudnn.enabled = is_enabled

    modules = [each for each in parts_of(policy).values() if isinstance(each, nn.Module)]
    with ExitStack() as hooks:
        for layer in (each for module in modules for each in module.modules()):
            if isinstance(layer, nn.RNNBase):
                hooks.enter_context(layer.register_forward_pre_hook(before))
                hooks.enter_context(layer.register_forward_hook(after, always_call=True))
        yield


def is_out_of_memory(error: Exception) -> bool:
    text = str(error).lower()
    return isinstance(error, MemoryError) or "out of memory" in text or "allocate memory" in text
