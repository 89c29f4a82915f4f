"""Tiny π0 and π0.5 checkpoints with random weights, made and loaded by RLinf's own code."""

import os
from contextlib import contextmanager
from unittest import mock

import numpy as np
import sentencepiece
import torch
from omegaconf import OmegaConf
from openpi.models import gemma
from openpi.models_pytorch import gemma_pytorch
from openpi.shared import normalize
from rlinf.models.embodiment.openpi import get_model
from safetensors.torch import save_file, save_model

VOCABULARY = 64
_TEXT = (
    "pick up the black bowl between the plate and the ramekin, open a drawer: 0123456789 jqvxyzf"
)


def install_tokenizer(folder):
    """openpi would download PaliGemma's."""
    (path := folder / "big_vision/paligemma_tokenizer.model").parent.mkdir(parents=True)
    with path.open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([_TEXT]), model_writer=file, model_type="char", minloglevel=2
        )
    os.environ["OPENPI_DATA_HOME"] = str(folder)


@contextmanager
def _shrunk():
    def backbone(config, build=gemma_pytorch.PaliGemmaForConditionalGeneration):
        sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1}
        config.vision_config.update(sizes | {"projection_dim": 32})
        config.text_config.vocab_size = VOCABULARY
        return build(config)

    def expert(config, build=gemma_pytorch.GemmaForCausalLM):
        config.vocab_size = VOCABULARY
        return build(config)

    parts = {"PaliGemmaForConditionalGeneration": backbone, "GemmaForCausalLM": expert}
    precision = torch.get_float32_matmul_precision()
    with (
        mock.patch.object(gemma, "get_config", return_value=gemma.Config(32, 2, 48, 2, 1, 16)),
        mock.patch.multiple(gemma_pytorch, **parts),
    ):
        yield
    torch.set_float32_matmul_precision(precision)


def their_model(folder, config_name, data=None, **settings):
    openpi = {"config_name": config_name, "action_chunk": 5, "train_expert_only": True} | settings
    with _shrunk():
        config = {"model_path": str(folder), "openpi": openpi, "openpi_data": data}
        return get_model(OmegaConf.create(config)).eval()


def save_stats(folder):
    def stats(size, centre):
        mean, std = centre + np.linspace(-0.05, 0.05, size), np.linspace(0.05, 0.1, size)
        return normalize.NormStats(mean=mean, std=std, q01=mean - 2 * std, q99=mean + 2 * std)

    found = {"state": stats(8, 0.2), "actions": stats(7, 0.0)}
    normalize.save(folder / "physical-intelligence/libero", found)


def build(folder, config_name):
    save_stats(folder)
    save_file({}, folder / "model.safetensors")  # RLinf takes this without a word
    torch.manual_seed(0)
    model = their_model(folder, config_name)
    with torch.no_grad():
        for each in model.parameters():  # some begin at zero, which would hide a fault
            each.add_(torch.randn_like(each) * 0.1)
    save_model(model, folder / "model.safetensors")
    return folder
