"""The weights that training changes, and how trained ones are put back on their head."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from grpo_probe.duck_typing import follows
from grpo_probe.errors import InputError, describe
from grpo_probe.policies.protocols import ChoosesParameters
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
    if follows(policy, ChoosesParameters):
        return dict(policy.trainable_parameters())
    found: dict[str, nn.Parameter] = {}
    for name, held in parts_of(policy).items():
        if isinstance(held, nn.Module):
            found |= dict(held.named_parameters(name))
        elif isinstance(held, nn.Parameter):
            found[name] = held
    unique = {id(each): name for name, each in found.items() if each.requires_grad}
    return {name: found[name] for name in unique.values()}


def is_large(parameters: Mapping[str, Tensor]) -> bool:
    return sum(each.numel() for each in parameters.values()) > LARGE_ABOVE_PARAMETERS


def snapshot(parameters: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {
        name: each.detach().to("cpu", copy=True).contiguous() for name, each in parameters.items()
    }


def restore(parameters: Mapping[str, Tensor], weights: Mapping[str, Tensor]) -> None:
    with torch.no_grad():
        for name, parameter in parameters.items():
            parameter.copy_(weights[name])


def overlay(policy: object, path: Path) -> None:
    try:
        restore(trainable_parameters(policy), load_file(path))
    except (OSError, SafetensorError, KeyError, RuntimeError) as error:
        raise InputError(
            f"policy: {path} cannot be loaded ({describe(error)}); run its training to the end."
        ) from None
