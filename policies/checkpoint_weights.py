"""Read a trainer's checkpoint as arrays only, and load it whole or not at all."""

import pickle
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from grpo_probe.errors import InputError, describe, first_few
from grpo_probe.policies.layouts import FULL_WEIGHTS
from grpo_probe.policies.parameters import save_weights

_TRAINERS_OWN = ("value_head.", "noise_head.")  # RLinf adds these for PPO, and no action uses them
_WEIGHTS_FILES = shutil.ignore_patterns(
    *("model*.safetensors*", "pytorch_model*", "adapter_model.*", "*.pt", ".*"),
    *("actor", "model_state_dict", "lora_adapter", "training_state"),
)


def read_weights(source: Path) -> dict[str, Tensor]:
    """From a file, or from the files of a folder that RLinf would read."""
    files = [source] if source.is_file() else _files_in(source)
    weights: dict[str, Tensor] = {}
    for path in files:
        part = _read_file(path)
        if twice := weights.keys() & part:
            raise InputError(
                f"policy: {path} and another file beside it both hold {min(twice)}; remove the "
                "one that does not belong to the checkpoint."
            )
        weights |= part
    return {name: each for name, each in weights.items() if not name.startswith(_TRAINERS_OWN)}


def _files_in(folder: Path) -> list[Path]:
    for pattern in (*FULL_WEIGHTS, "*.safetensors", "pytorch_model*.bin"):
        if files := sorted(folder.glob(pattern)):
            return files
    fix = "name the folder that holds them"
    if (folder / "params").is_dir():
        fix = "convert these JAX weights with openpi's examples/convert_jax_model_to_pytorch.py"
    raise InputError(f"policy: {folder} holds no PyTorch weights; {fix}.")


def _read_file(path: Path) -> dict[str, Tensor]:
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        found = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError:
        found = None
    except (OSError, RuntimeError, SafetensorError) as error:
        raise InputError(
            f"policy: {path} is cut off or damaged ({describe(error)[:200]}); copy it again."
        ) from None
    if not isinstance(found, dict) or not all(isinstance(v, Tensor) for v in found.values()):
        raise InputError(
            f"policy: {path} is a pickle that holds more than named tensors, and loading it could "
            "run its code. If you trust it, load it yourself, and save the model's state_dict with "
            "safetensors.torch.save_file."
        )
    return found


def load_strictly(model: nn.Module, weights: Mapping[str, Tensor], source: Path) -> None:
    """The model's parameters may be empty. They take the weights, each in its own precision."""
    wanted = model.state_dict()
    faults = {
        "it lacks": [name for name in wanted if name not in weights],
        "the model has no": [name for name in weights if name not in wanted],
        "another shape is needed for": [
            f"{name} ({list(each.shape)}, not {list(weights[name].shape)})"
            for name, each in wanted.items()
            if name in weights and weights[name].shape != each.shape
        ],
    }
    if said := [f"{fault} {first_few(names, 3)}" for fault, names in faults.items() if names]:
        raise misfit(source, "; ".join(said))
    # A copy, so that training never writes to a mapped file, and bits do not depend on alignment.
    own = {name: weights[name].to(each.dtype, copy=True) for name, each in wanted.items()}
    model.load_state_dict(own, assign=True)


def shape_of(weights: Mapping[str, Tensor], name: str, source: Path) -> torch.Size:
    if name not in weights:
        raise misfit(source, f"it lacks {name}, and begins with {first_few(weights, 2)}")
    return weights[name].shape


def layer_count(weights: Mapping[str, Tensor], prefix: str) -> int:
    numbers = (re.match(rf"{re.escape(prefix)}\.(\d+)\.", name) for name in weights)
    return 1 + max((int(each[1]) for each in numbers if each), default=0)


def misfit(source: Path, fault: str) -> InputError:
    """The error for weights that do not fit their model."""
    return InputError(
        f"policy: the weights in {source} do not fit its model: {fault}. A trainer may load them "
        "without a word, and leave the rest random. Save or download the checkpoint again."
    )


def save_like(source: Path, weights: Mapping[str, Tensor], folder: Path) -> None:
    """Write a copy of the checkpoint at `source`, with these weights."""
    copy_without_weights(source, folder)
    save_weights(weights, {"format": "pt"}, folder / "model.safetensors")


def copy_without_weights(source: Path, folder: Path) -> None:
    def left_out(parent: str, names: list[str]) -> set[str]:
        # A training folder may lie inside the checkpoint's.
        above = {name for name in names if folder.resolve().is_relative_to(Path(parent, name))}
        return _WEIGHTS_FILES(parent, names) | above

    shutil.copytree(
        source, folder, ignore=left_out, copy_function=shutil.copyfile, dirs_exist_ok=True
    )
