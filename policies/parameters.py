"""The weights that training changes, and how trained ones are put back on their head."""

import errno
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from grpo_probe.arrays import Array, Digest
from grpo_probe.errors import InputError, describe
from grpo_probe.policies.settings import LARGE_ABOVE_PARAMETERS


def parts_of(policy: object) -> dict[str, object]:
    """The policy itself if it is a torch module, or else its attributes, by name."""
    if isinstance(policy, nn.Module):
        return {"": policy}
    try:
        return vars(policy)
    except TypeError:  # its class has __slots__
        return {}


def trainable_parameters(policy: object) -> dict[str, nn.Parameter]:
    """What the head's `trainable_parameters()` gives, or else all of its unfrozen ones."""
    if hasattr(policy, "trainable_parameters"):
        return dict(policy.trainable_parameters())
    found: dict[str, nn.Parameter] = {}
    for name, held in parts_of(policy).items():
        if isinstance(held, nn.Module):
            found |= dict(held.named_parameters(name))
        elif isinstance(held, nn.Parameter):
            found[name] = held
    unique = {id(each): name for name, each in found.items() if each.requires_grad}
    return {name: found[name] for name in unique.values()}


def parameters_named(policy: object, names: Collection[str]) -> dict[str, nn.Parameter]:
    """The parameters that a stored training changed, though others would be chosen today."""
    trainable = trainable_parameters(policy)
    if trainable.keys() == set(names):
        return trainable
    found = {n: each for module in _modules(policy) for n, each in module.named_parameters()}
    found |= trainable
    if missing := set(names) - found.keys():
        raise KeyError(min(missing))
    chosen = {name: each for name, each in found.items() if name in names}
    for each in chosen.values():
        each.requires_grad_()
    return chosen


def _modules(policy: object) -> list[nn.Module]:
    return [held for held in parts_of(policy).values() if isinstance(held, nn.Module)]


def count_of(parameters: Iterable[Tensor]) -> int:
    return sum(each.numel() for each in set(parameters))


def is_large(parameters: Mapping[str, Tensor]) -> bool:
    return count_of(parameters.values()) > LARGE_ABOVE_PARAMETERS


def is_large_in_all(policy: object) -> bool:
    """Frozen weights count too, since a gradient has to pass through them."""
    every = [each for module in _modules(policy) for each in module.parameters()]
    return count_of([*every, *trainable_parameters(policy).values()]) > LARGE_ABOVE_PARAMETERS


def weight_bytes(policy: object) -> int:
    every = {each for module in _modules(policy) for each in module.parameters()}
    return sum(each.nbytes for each in every | set(trainable_parameters(policy).values()))


def as_bytes(tensor: Tensor) -> Array:
    return tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()


def digest_of(tensors: Iterable[Tensor]) -> str:
    """The same for 16-bit weights as for their copy in float32."""
    digest = Digest()
    for each in tensors:
        digest.add(as_bytes(each.float() if each.itemsize < 4 else each))
    return digest.text()


def snapshot(parameters: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A copy of the parameters on the CPU."""
    return {
        name: each.detach().to("cpu", copy=True).contiguous() for name, each in parameters.items()
    }


def save_weights(tensors: Mapping[str, Tensor], metadata: dict[str, str], path: Path) -> None:
    try:
        save_file(snapshot(tensors), path, metadata)
    except SafetensorError as error:  # so that a full disk is reported as anywhere else
        raise OSError(errno.EIO, str(error), str(path)) from None
    path.chmod(path.parent.stat().st_mode & 0o666)  # safetensors would let only its owner read it


def restore(parameters: Mapping[str, Tensor], weights: Mapping[str, Tensor]) -> None:
    """Copy weights into the parameters of the same names."""
    with torch.no_grad():
        for name, parameter in parameters.items():
            parameter.copy_(weights[name])


@contextmanager
def left_as_it_was(policy: object) -> Iterator[None]:
    """Afterwards a policy has its own weights, gradients and buffers again, however this ends."""
    modules = _modules(policy)
    held = [each for module in modules for each in module.parameters()]
    flags = {each: each.requires_grad for each in held}  # choosing the trainable may change them
    held += trainable_parameters(policy).values()
    before = {p: (p.data, p.grad, flags.get(p, p.requires_grad)) for p in held}
    buffers = {each: each.data for module in modules for each in module.buffers()}
    try:
        for parameter in before:
            parameter.grad = None
        for buffer in buffers:
            buffer.data = buffer.data.clone()
        yield
    finally:
        for parameter, (data, gradient, requires_grad) in before.items():
            parameter.data, parameter.grad, parameter.requires_grad = data, gradient, requires_grad
        for buffer, data in buffers.items():
            buffer.data = data


def overlay(policy: object, path: Path) -> None:
    """Put the weights of a training's file on the policy that it trained."""
    try:
        weights = load_file(path)
        restore(parameters_named(policy, weights.keys()), weights)
    except (OSError, SafetensorError, KeyError, RuntimeError) as error:
        raise InputError(
            f"policy: {path} cannot be loaded ({describe(error)}); run its training to the end."
        ) from None
