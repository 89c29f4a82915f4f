"""OpenVLA-OFT as a token head. One pass gives the logits of a whole chunk, and is the context."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from grpo_probe.arrays import Array, Observation
from grpo_probe.errors import InputError
from grpo_probe.policies.checkpoint_weights import read_weights, save_like
from grpo_probe.policies.devices import DTYPES, device_for
from grpo_probe.policies.model_settings import ModelSettings
from grpo_probe.policies.openvla import checkpoint, images
from grpo_probe.policies.openvla.lora import LoraAdapter, adapter_size, split_off_adapter
from grpo_probe.policies.openvla.model import load_model
from grpo_probe.policies.protocols import (
    RLINF_MODEL_PATHS,
    RLINF_WITHOUT_RESUMING,
    LighterTraining,
    SavedCheckpoint,
)
from grpo_probe.policies.settings import LoadSettings
from grpo_probe.policies.vla_inputs import VlaInputs

_BEGIN_TOKEN, _STOP_TOKEN, _SPACE_TOKEN = 1, 2, 29871
_WITH_ADAPTER = "actor.model.is_lora=True actor.model.lora_path={path}"
_PROMPT = "In: What action should the robot take to {}?\nOut:"


class OpenVlaHead:
    """Its token j is the jth of the last ids in the vocabulary, which stand for actions."""

    reads_instruction = context_is_reusable = True
    stop_token = None

    def __init__(self, folder: Path, settings: LoadSettings) -> None:
        own = ModelSettings(**settings.model_settings)
        self._folder, self._settings = folder, own
        checkpoint.refuse_continuous_actions(folder)
        self._config = checkpoint.parse(checkpoint.Config, folder / checkpoint.CONFIG_FILE)
        self._images = checkpoint.parse(checkpoint.ImageConfig, folder / checkpoint.IMAGES_FILE)
        key, self._stats = checkpoint.action_stats(folder, self._config, own.unnorm_key)
        self._tokenizer = _tokenizer_in(folder)
        names = checkpoint.CONFIG_FILE, checkpoint.IMAGES_FILE, checkpoint.STATS_FILE
        paths = [folder / name for name in (*names, checkpoint.TOKENIZER_FILE)]
        self.files = [path for path in paths if path.exists()]
        source, self._dtype = Path(own.weights or folder), DTYPES[settings.dtype or "bfloat16"]
        weights, tuned = split_off_adapter(read_weights(source))
        self.model = load_model(self._config, weights, source, self._dtype)
        self._adapter = None
        if own.is_lora or own.lora_path or tuned:
            stored = Path(own.lora_path) if own.lora_path else None
            self._adapter = LoraAdapter(self.model, own.lora_rank, stored)
            if tuned:
                self._adapter.load(tuned, source)
        self.device = device_for(settings.device)
        self.model.to(self.device)
        self.max_tokens = own.num_action_chunks * len(self._stats.q01)
        self._inputs = VlaInputs(folder, settings, own.num_images_in_input, has_state=False)
        self.setup_remarks: list[str] = []
        self.found_model_settings = {
            "unnorm_key": key,
            "num_images_in_input": own.num_images_in_input,
        }

    def fit_env(
        self, shapes: Mapping[str, tuple[int, ...]], action_dim: int, instruction: str | None
    ) -> None:
        self.setup_remarks += self._inputs.fit(shapes)
        is_square = all(shapes[path][0] == shapes[path][1] for path in self._inputs.paths)
        strategy = self._images.image_resize_strategy
        if not is_square and strategy != "resize-naive":
            raise InputError(
                f"policy: {self._folder} fits its pictures by {strategy}, which the probe does "
                "only for square ones; make the env's pictures square."
            )

    def encode(self, observations: Observation) -> Tensor:
        """(batch, max_tokens, bins) logits."""
        is_simplevla = self._settings.inputs_as_in == "simplevla"
        cameras = self._inputs.arrays(observations)
        if is_simplevla:
            cameras = [
                images.as_simplevla_shows_them(x, self._settings.center_crop) for x in cameras
            ]
        pixels = [images.tower_inputs(x, self._images, self._config.image_sizes) for x in cameras]
        prompts = list(map(self._prompt, self._inputs.instructions(observations)))
        logits: Tensor = self.model(
            [[x.to(self.device, self._dtype) for x in camera] for camera in pixels],
            torch.tensor(prompts, device=self.device),
            self.max_tokens,
            _STOP_TOKEN if is_simplevla else None,
        )
        last = logits.shape[2] - self._config.pad_to_multiple_of
        return logits[..., last - self._config.n_action_bins : last].float()

    def _prompt(self, instruction: str) -> list[int]:
        """Every prompt is padded to one length, so that no row depends on its neighbours."""
        text = _PROMPT.format(instruction.lower())
        tokens = [*self._tokenizer.encode(text, add_special_tokens=False).ids, _SPACE_TOKEN]
        spare = self._settings.max_prompt_length - 1 - len(tokens)
        if spare < 0:
            raise InputError(
                f"model-settings: the prompt for {instruction!r} has {len(tokens) + 1} tokens; "
                "give a max_prompt_length of at least that."
            )
        return [_BEGIN_TOKEN, *[-1] * spare, *tokens]

    def next_logits(self, logits: Tensor, tokens: Tensor) -> Tensor:
        return logits[:, tokens.shape[1]]

    def chunk_logits(self, logits: Tensor) -> Tensor:
        return logits

    def all_logits(self, logits: Tensor, tokens: Tensor) -> Tensor:
        return logits[:, : tokens.shape[1]]

    def to_actions(self, logits: Tensor, tokens: Tensor) -> tuple[Array, Array]:
        bins = self._config.n_action_bins
        edges = np.linspace(-1, 1, bins)
        centres = (edges[:-1] + edges[1:]) / 2
        # The last id is the lowest bin, and the first two ids share the highest.
        scaled = centres[np.minimum(bins - 1 - tokens.cpu().numpy(), bins - 2)]
        low, high = np.array(self._stats.q01), np.array(self._stats.q99)
        scaled = scaled.reshape(len(tokens), -1, len(low))
        actions = (scaled + 1) / 2 * (high - low + 1e-8) + low
        actions = np.where(self._stats.mask or True, actions, scaled)
        if self._settings.libero_gripper:
            # The data has 1 for open and 0 for shut, and LIBERO has -1 and 1.
            actions[..., -1] = np.sign(0.5 - actions[..., -1])
        return actions, np.ones(len(tokens), bool)

    def trainable_parameters(self) -> dict[str, nn.Parameter]:
        """The adapter's if there is one, and otherwise all."""
        unused, named = self.model.unused_parts(), self.model.named_parameters()
        return {n: each for n, each in named if each.requires_grad and not n.startswith(unused)}

    def lighter_training(self) -> LighterTraining | None:
        if self._adapter is not None:
            return None
        return LighterTraining(
            {"is_lora": True}, adapter_size(self.model, self._settings.lora_rank)
        )

    def save_own_checkpoint(self, folder: Path) -> SavedCheckpoint:
        if self._adapter is not None:
            self._adapter.save(folder)
            return SavedCheckpoint("RLinf", f"{_WITH_ADAPTER} {RLINF_WITHOUT_RESUMING}")
        save_like(self._folder, self.model.stored_weights(), folder)
        if self._settings.inputs_as_in == "simplevla":
            return SavedCheckpoint(
                "SimpleVLA-RL",
                "actor_rollout_ref.model.path={path} "
                "actor_rollout_ref.rollout.pretrained_checkpoint={path}",
            )
        return SavedCheckpoint("RLinf", RLINF_MODEL_PATHS)


def _tokenizer_in(folder: Path) -> Tokenizer:
    path = folder / checkpoint.TOKENIZER_FILE
    if not path.is_file():
        raise InputError(f"policy: {folder} holds no {path.name}; copy it from openvla/openvla-7b.")
    tokenizer = Tokenizer.from_file(str(path))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer
