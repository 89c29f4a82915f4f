"""The LoRA adapter that RLinf would train."""

from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from torch import nn

from grpo_probe.errors import InputError, first_few
from grpo_probe.policies.checkpoint_weights import misfit, read_weights
from grpo_probe.policies.parameters import save_weights

_CONFIG_FILE, _WEIGHTS_FILE = "adapter_config.json", "adapter_model.safetensors"
_VISION = ["proj", "qkv", "q", "kv", "fc1", "fc2", "fc3", "out_proj"]
_LANGUAGE = [*(f"{each}_proj" for each in ("q", "k", "v", "o", "gate", "up", "down")), "lm_head"]
_Weights = dict[str, torch.Tensor]


def split_off_adapter(weights: _Weights) -> tuple[_Weights, _Weights]:
    """The model's own weights and its adapter's, which RLinf's training saves in one file."""
    own = {
        name.removeprefix("base_model.model.").replace(".base_layer.", "."): each
        for name, each in weights.items()
        if ".lora_" not in name and not name.startswith("base_model.model.value_head.")
    }
    return own, {n.replace(".default.", "."): each for n, each in weights.items() if ".lora_" in n}


def adapter_size(model: nn.Module, rank: int) -> int:
    """The values that a new adapter would have."""
    weights = [
        module.weight
        for name, module in model.named_modules()
        if name.rpartition(".")[2] in _VISION + _LANGUAGE
        and isinstance(module, nn.Linear | nn.Conv2d)
    ]
    return rank * sum(len(each) + each[0].numel() for each in weights)


class LoraAdapter:
    """It is added to the model in place. A new one changes no action until it is trained."""

    def __init__(self, model: nn.Module, rank: int, folder: Path | None) -> None:
        if folder is None:
            targets = {"target_modules": _VISION + _LANGUAGE}
            config = LoraConfig(r=rank, lora_alpha=rank, init_lora_weights="gaussian", **targets)
        elif (folder / _CONFIG_FILE).is_file():
            config = LoraConfig.from_pretrained(str(folder), inference_mode=False)
        else:
            raise InputError(f"model-settings: lora_path: {folder} holds no {_CONFIG_FILE}.")
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            self._wrapped: Any = get_peft_model(model, config).eval()
        if folder is not None:
            self.load(read_weights(folder / _WEIGHTS_FILE), folder / _WEIGHTS_FILE)

    def _weights(self) -> _Weights:
        return dict(get_peft_model_state_dict(self._wrapped, save_embedding_layers=False))

    def load(self, weights: _Weights, path: Path) -> None:
        # PEFT may store the base of the output layer too, which the checkpoint has already.
        stored = {k: v for k, v in weights.items() if ".base_layer." not in k}
        if odd := sorted(stored.keys() ^ self._weights().keys()):
            raise misfit(path, f"only one of the two has {first_few(odd, 3)}")
        set_peft_model_state_dict(self._wrapped, stored)

    def save(self, folder: Path) -> None:
        self._wrapped.peft_config["default"].save_pretrained(folder)
        save_weights(self._weights(), {"format": "pt"}, folder / _WEIGHTS_FILE)
