"""Load a policy by the name that a plan gives it."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import cast

import numpy as np
import torch

from grpo_probe.arrays import Array, Digest
from grpo_probe.errors import InputError, suggest
from grpo_probe.extras import require_extra
from grpo_probe.factories import is_factory, load_callable, users_code
from grpo_probe.live import is_live, object_of
from grpo_probe.loaded_files import file_digests
from grpo_probe.policies.bundled.weights import HEADS, WEIGHTS_FOLDER, load_head
from grpo_probe.policies.devices import check_device, device_of
from grpo_probe.policies.families import checked_kind
from grpo_probe.policies.layouts import Layout, layout_of
from grpo_probe.policies.parameters import as_bytes, overlay, parts_of
from grpo_probe.policies.protocols import Policy
from grpo_probe.policies.server import is_server
from grpo_probe.policies.settings import LoadSettings
from grpo_probe.policies.trained import HEAD_FILE, Base, base_of, first_base

_AS_SAVED = LoadSettings()
_SEARCH_DEPTH = 4


@dataclass(frozen=True)
class LoadedPolicy:
    policy: Policy
    kind: str
    digest: str  # of its weights, and of the file that defines its factory
    device: str
    dtypes: set[str]
    files: dict[str, str]  # the hashes of what else it rests on


def load_policy(reference: str, settings: LoadSettings = _AS_SAVED) -> LoadedPolicy:
    """Load a bundled head, a file of its weights, a factory's policy, a checkpoint or a server."""
    digest = Digest()
    if settings.device is not None:
        check_device(settings.device)
    if reference in HEADS:
        policy = _bundled(WEIGHTS_FOLDER / f"{reference}.safetensors", settings)
    elif is_live(reference):
        policy = object_of(reference, "policy")
    elif is_server(reference):
        policy = _from_server(reference, settings, digest)
    elif base := base_of(reference):
        policy = _trained(Path(reference), base, settings, digest)
    elif layout := layout_of(reference):
        policy = _from_checkpoint(reference, layout, settings, digest)
    elif is_factory(reference):
        policy = _from_factory(reference, settings, digest)
    elif reference.endswith(".safetensors"):
        policy = _bundled(Path(reference), settings)
    elif reference.endswith(".py"):
        raise InputError(
            f"policy: name the factory in {reference} too, as {reference}:make_policy."
        )
    else:
        raise InputError(
            f"policy: {reference!r} is not a folder, hub id, file.py:factory, ws:// address or "
            "bundled head; " + suggest(reference, HEADS)
        )
    kind = checked_kind(policy)
    tensors = [
        tensor
        for module in parts_of(policy).values()
        if isinstance(module, torch.nn.Module)
        for tensor in module.state_dict().values()
        if isinstance(tensor, torch.Tensor)
    ]
    for tensor in tensors:
        digest.add(as_bytes(tensor))
    device = torch.device(tensors[0].device if tensors else device_of(policy))
    return LoadedPolicy(
        policy,
        kind,
        digest.text(),
        device=torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        dtypes={str(t.dtype).removeprefix("torch.") for t in tensors if t.is_floating_point()},
        files=file_digests([first_base(reference)])
        | (_held_arrays(reference, policy) if is_factory(first_base(reference)) else {}),
    )


def _held_arrays(reference: str, policy: Policy) -> dict[str, str]:
    """Weights outside any torch module. Native code may have read them, which Python cannot see."""
    return {
        f"the array {name} of {Path(reference).name}": Digest().add(*arrays).text()
        for name, held in parts_of(policy).items()
        if (arrays := list(_arrays_in(held, _SEARCH_DEPTH)))
    }


def _arrays_in(held: object, depth: int) -> Iterator[Array]:
    if isinstance(held, torch.Tensor):
        yield as_bytes(held)
    elif isinstance(held, np.ndarray):
        yield from [held] * (held.dtype != object)
    elif depth and not isinstance(held, torch.nn.Module | ModuleType | type):
        members = held if isinstance(held, dict) else parts_of(held)
        for each in held if isinstance(held, list | tuple) else members.values():
            yield from _arrays_in(each, depth - 1)


def takes_a_device(reference: str) -> bool:
    """Whether it is built by a factory that has such an argument."""
    base = first_base(reference)
    if is_live(base) or not is_factory(base):
        return False
    return "device" in inspect.signature(load_callable(base, "policy")).parameters


def _from_factory(reference: str, settings: LoadSettings, digest: Digest) -> Policy:
    factory = load_callable(reference, "policy")
    placement = _placement(settings)
    if untaken := [key for key in placement if key not in inspect.signature(factory).parameters]:
        raise InputError(f"{untaken[0]}: give {reference} an argument of that name to take it.")
    with users_code("policy", reference):
        policy: Policy = factory(**placement)
    if file := getattr(inspect.getmodule(factory), "__file__", None):
        digest.add(np.fromfile(file, dtype=np.uint8))
    return policy


def _from_checkpoint(
    reference: str, layout: Layout, settings: LoadSettings, digest: Digest
) -> Policy:
    require_extra(layout.extra, f"policy {reference}")
    policy, files = layout.load(reference, settings)
    for path in files:
        digest.add(np.fromfile(path, dtype=np.uint8))
    return cast(Policy, policy)


def _from_server(address: str, settings: LoadSettings, digest: Digest) -> Policy:
    from grpo_probe.policies.server.policy import ServerPolicy

    policy = ServerPolicy(address, settings)
    digest.add(np.frombuffer(policy.metadata, np.uint8))  # it shows nothing else of its weights
    return policy


def _trained(folder: Path, base: Base, settings: LoadSettings, digest: Digest) -> Policy:
    loaded = load_policy(base.reference, settings)
    if loaded.digest != base.digest:
        raise InputError(
            f"policy: {folder} was trained from {base.reference}, which has changed or is in "
            "another dtype; restore it, and give the --dtype that it was trained in."
        )
    overlay(loaded.policy, folder / HEAD_FILE)
    digest.add(np.array(base.digest), np.fromfile(folder / HEAD_FILE, dtype=np.uint8))
    return loaded.policy


def _bundled(path: Path, settings: LoadSettings) -> Policy:
    if settings.dtype not in (None, "float32"):
        raise InputError("dtype: the bundled heads run only in float32.")
    return load_head(path).to(settings.device or "cpu")


def _placement(settings: LoadSettings) -> dict[str, str]:
    asked = {"device": settings.device, "dtype": settings.dtype}
    return {key: value for key, value in asked.items() if value is not None}
