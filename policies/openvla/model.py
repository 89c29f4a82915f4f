"""The network: vision towers, a projector, and a Llama in which every token sees every other."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import timm
import torch
from accelerate import init_empty_weights
from torch import Tensor, nn
from transformers import LlamaConfig, LlamaForCausalLM

from grpo_probe.policies.checkpoint_weights import layer_count, load_strictly, shape_of
from grpo_probe.policies.openvla.checkpoint import Config

_TOWERS = ("featurizer", "fused_featurizer")
_PUBLISHED_WIDTHS = (1024, 1152)
_TIMMS_NAME, _STORED_NAME = ".gamma", ".scale_factor"  # of a layer scale


class OpenVla(nn.Module):
    """Its parts have the names that they have in a checkpoint."""

    def __init__(self, config: Config, tower_sizes: list[dict[str, int]]) -> None:
        super().__init__()
        described = config.timm_model_ids, config.image_sizes, config.timm_override_act_layers
        towers = [
            timm.create_model(name, num_classes=0, img_size=side, act_layer=activation, **sizes)
            for name, side, activation, sizes in zip(*described, tower_sizes, strict=True)
        ]
        self.vision_backbone = nn.ModuleDict(zip(_TOWERS, towers, strict=False))  # type: ignore[arg-type]
        text = LlamaConfig(**config.text_config | {"attn_implementation": "sdpa"})
        self.language_model: Any = LlamaForCausalLM(text)
        seen = sum(tower.embed_dim for tower in towers)
        widths = [seen, text.hidden_size, text.hidden_size]
        if len(towers) > 1:
            widths.insert(1, 4 * seen)
        layers = (nn.Linear(*pair) for pair in itertools.pairwise(widths))
        self.projector = nn.ModuleDict({f"fc{n}": each for n, each in enumerate(layers, 1)})

    def _patches(self, pixels: list[Tensor]) -> Tensor:
        """(batch, patches, width) of one camera, from the second to last block of each tower."""
        towers: list[Any] = list(self.vision_backbone.values())
        features = [
            tower.get_intermediate_layers(x, n=[len(tower.blocks) - 2])[0]
            for tower, x in zip(towers, pixels, strict=True)
        ]
        first, *others = self.projector.values()
        projected: Tensor = first(torch.cat(features, dim=2))
        for layer in others:
            projected = layer(nn.functional.gelu(projected))
        return projected

    def forward(
        self, cameras: list[list[Tensor]], prompts: Tensor, count: int, stop_token: int | None
    ) -> Tensor:
        """(batch, count, vocabulary): the logits of a chunk's tokens.

        `prompts` is (batch, n). Each begins with its first token, and is then padded with -1.
        """
        embed = self.language_model.get_input_embeddings()
        text, patches = embed(prompts.clamp(min=0)), list(map(self._patches, cameras))
        blanks = text.new_zeros((len(text), count, text.shape[2]))
        stop = [] if stop_token is None else [embed(torch.full_like(prompts[:, :1], stop_token))]
        sequence = torch.cat([text[:, :1], *patches, text[:, 1:], blanks, *stop], dim=1)
        text_begins = 1 + sum(each.shape[1] for each in patches)
        text_ends = text_begins + prompts.shape[1] - 1
        is_there = torch.ones(sequence.shape[:2], dtype=torch.bool, device=sequence.device)
        is_there[:, text_begins:text_ends] = prompts[:, 1:] >= 0
        # Given any mask but one of four axes, transformers would attend causally, without a word.
        mask = torch.zeros_like(is_there, dtype=sequence.dtype)
        mask = mask.masked_fill(~is_there, torch.finfo(mask.dtype).min)
        hidden = self.language_model.model(
            inputs_embeds=sequence,
            attention_mask=mask[:, None, None].expand(-1, 1, sequence.shape[1], -1),
            position_ids=is_there.cumsum(dim=1) - 1,
            use_cache=False,
        ).last_hidden_state
        logits: Tensor = self.language_model.lm_head(hidden[:, text_ends - 1 :][:, :count])
        return logits

    def unused_parts(self) -> tuple[str, ...]:
        """How the names of the parameters begin that no action depends on."""
        towers: dict[str, Any] = dict(self.vision_backbone.items())
        return tuple(
            f"vision_backbone.{name}.{part}."
            for name, tower in towers.items()
            for part in (f"blocks.{len(tower.blocks) - 1}", "norm", "fc_norm", "attn_pool")
        )

    def stored_weights(self) -> dict[str, Tensor]:
        return _renamed(self.state_dict(), _TIMMS_NAME, _STORED_NAME)


def load_model(
    config: Config, weights: Mapping[str, Tensor], source: Path, dtype: torch.dtype
) -> OpenVla:
    towers = (f"vision_backbone.{name}" for name in _TOWERS[: len(config.timm_model_ids)])
    with init_empty_weights():
        model = OpenVla(config, [_size_of(tower, weights, source) for tower in towers])
    # As in the trainers, this rounds the rotary embedding's frequencies too.
    load_strictly(model.to(dtype), _renamed(weights, _STORED_NAME, _TIMMS_NAME), source)
    return model.eval()


def _size_of(tower: str, weights: Mapping[str, Tensor], source: Path) -> dict[str, int]:
    """A tower of another width than the published ones, as in a test, takes its weights' size."""
    width = shape_of(weights, f"{tower}.patch_embed.proj.weight", source)[0]
    if width in _PUBLISHED_WIDTHS:
        return {}
    return {"embed_dim": width, "depth": layer_count(weights, f"{tower}.blocks")}


def _renamed(weights: Mapping[str, Tensor], old: str, new: str) -> dict[str, Tensor]:
    return {name.replace(old, new): each for name, each in weights.items()}
