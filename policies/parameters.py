"""The weights that training changes, and putting trained ones back on their head."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from grpo_probe.errors import InputError, describe


def trainable_parameters(policy: object) -> dict[str, nn.Parameter]:
    """What the head's `trainable_parameters()` gives, or else all of its unfrozen ones."""
    if own := getattr(policy, "trainable_parameters", None):
        return dict(own())
    found: dict[str, nn.Parameter] = {}
    holders = {"": policy} if isinstance(policy, nn.Module) else getattr(policy, "__dict__", {})
    for name, held in holders.items():
        if isinstance(held, nn.Module):
            found |= dict(held.named_parameters(name))
        elif isinstance(held, nn.Parameter):
            found[name] = held
    unique = {id(each): name for name, each in found.items() if each.requires_grad}
    return {name: found[name] for name in unique.values()}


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
