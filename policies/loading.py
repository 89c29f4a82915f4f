"""Load a policy by the name that a plan gives it."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from grpo_probe.arrays import Digest
from grpo_probe.errors import InputError, suggest
from grpo_probe.factories import is_factory, load_callable, users_code
from grpo_probe.policies.bundled import HEADS, WEIGHTS_FOLDER, load_head
from grpo_probe.policies.protocols import Kind, Policy, kind_of


@dataclass(frozen=True)
class LoadedPolicy:
    policy: Policy
    kind: Kind
    digest: str  # of its weights, and of the file that defines its factory
    device: str
    dtypes: set[str]


def load_policy(reference: str) -> LoadedPolicy:
    """Load a bundled head, a file of one's weights, or what a factory returns."""
    digest = Digest()
    policy: Policy
    if reference in HEADS:
        policy = load_head(WEIGHTS_FOLDER / f"{reference}.safetensors")
    elif is_factory(reference):
        factory = load_callable(reference, "policy")
        with users_code(f"policy {reference}"):
            policy = factory()
        if source := getattr(inspect.getmodule(factory), "__file__", None):
            digest.add(np.fromfile(source, dtype=np.uint8))
    elif reference.endswith(".safetensors"):
        policy = load_head(Path(reference))
    elif reference.endswith(".py"):
        raise InputError(
            f"policy: name the factory in {reference} too, as {reference}:make_policy."
        )
    else:
        raise InputError(
            f"policy: {reference!r} is neither a file.py:factory nor a bundled head; "
            + suggest(reference, HEADS)
        )
    kind = kind_of(policy)
    tensors = [
        tensor
        for module in torch_modules(policy)
        for tensor in module.state_dict().values()
        if isinstance(tensor, torch.Tensor)
    ]
    for tensor in tensors:
        digest.add(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy())
    device = torch.device(tensors[0].device if tensors else getattr(policy, "device", "cpu"))
    return LoadedPolicy(
        policy,
        kind,
        digest.text(),
        device=torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        dtypes={str(t.dtype).removeprefix("torch.") for t in tensors if t.is_floating_point()},
    )


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Fix torch's thread count, which decides how its sums are split and so their last bits."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def torch_modules(policy: object) -> list[torch.nn.Module]:
    """The policy, if it is a torch module, or else the modules that it holds."""
    if isinstance(policy, torch.nn.Module):
        return [policy]
    held = getattr(policy, "__dict__", {}).values()
    return [value for value in held if isinstance(value, torch.nn.Module)]
