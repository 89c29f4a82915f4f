"""π0 and π0.5 as a flow head."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import DynamicCache

from grpo_probe.arrays import Array, Observation
from grpo_probe.errors import InputError
from grpo_probe.policies.checkpoint_weights import read_weights, save_like
from grpo_probe.policies.devices import device_for, remarks_on_tf32
from grpo_probe.policies.model_settings import PI0_CONFIG_KEYS, ModelSettings
from grpo_probe.policies.openpi import internals
from grpo_probe.policies.openpi.model import BACKBONE, load_model
from grpo_probe.policies.openpi.transforms import Transforms
from grpo_probe.policies.protocols import RLINF_MODEL_PATHS, LighterTraining, SavedCheckpoint
from grpo_probe.policies.settings import LoadSettings
from grpo_probe.policies.vla_inputs import VlaInputs

_Context = list[Tensor]  # the state, the prefix's mask, and each layer's keys and values


class OpenPiHead:
    reads_instruction = context_is_reusable = True

    def __init__(self, folder: Path, settings: LoadSettings) -> None:
        self._folder, own = folder, ModelSettings(**settings.model_settings)
        source = Path(own.weights or folder)
        weights, self.device = read_weights(source), device_for(settings.device)
        is_pi05 = "time_mlp_in.weight" in weights
        config_name = own.config_name or ("pi05_libero" if is_pi05 else "pi0_libero")
        changes = own.model_dump(include=PI0_CONFIG_KEYS, exclude_none=True)
        self.transforms = Transforms(folder, config_name, changes, own.openpi_data or {})
        self.found_model_settings = {"config_name": config_name}
        config = self.transforms.model_config
        if config.pi05 != is_pi05 and "action_in_proj.weight" in weights:
            raise InputError(
                f"policy: {source} holds {'π0.5' if is_pi05 else 'π0'}, and the config_name "
                f"{config_name} is for the other model; use a config that fits it."
            )
        self.model = load_model(config, weights, source, settings.dtype or "bfloat16")
        self.model.to(self.device)
        self.noise_shape = config.action_horizon, config.action_dim
        self._trains_its_encoder = not own.train_expert_only
        for name, each in self.model.named_parameters():
            is_frozen = name.startswith(BACKBONE) and own.train_expert_only
            each.requires_grad_(not is_frozen and ".lm_head." not in name)
        self._inputs = VlaInputs(folder, settings, cameras=2, has_state=True)
        self.setup_remarks = remarks_on_tf32(self.device, "RLinf")
        if self.transforms.stats_file.is_relative_to(folder / "assets"):
            self.setup_remarks.append(
                "has its norm stats under assets/, where RLinf does not look. Before you train, "
                "copy what is in that folder up beside the weights."
            )

    def fit_env(
        self, shapes: Mapping[str, tuple[int, ...]], action_dim: int, instruction: str | None
    ) -> None:
        self.setup_remarks += self._inputs.fit(shapes)
        (size,), most = shapes[self._inputs.paths[-1]], self.transforms.state_dim
        if size > most or size < most < self.noise_shape[1]:  # the stats may be padded
            raise InputError(
                f"policy: {self.transforms.stats_file} is for a state of {most} values, and the "
                f"env's has {size}; use the env that it was trained on."
            )

    def _observation(self, observations: Observation) -> Any:
        parts = [*self._inputs.arrays(observations), self._inputs.instructions(observations)]
        return self.transforms.observation(parts, self.device)

    def encode(self, observations: Observation) -> _Context:
        observation = self._observation(observations)
        mask, cache = internals.encode_prefix(self.model, observation)
        return [observation.state, mask, *cache]

    def context_row(self, context: _Context, row: int) -> _Context | None:
        return None if self._trains_its_encoder else [x[row : row + 1].clone() for x in context]

    def joined_context(self, rows: Sequence[_Context], observations: Observation) -> _Context:
        return [torch.cat(parts) for parts in zip(*rows, strict=True)]

    def velocity(self, context: _Context, x: Tensor, t: float) -> Tensor:
        state, mask, *cached = context
        cache = DynamicCache.from_legacy_cache(list(zip(cached[::2], cached[1::2], strict=True)))
        times = torch.full((len(x),), t, dtype=torch.float32, device=x.device)
        v: Tensor = self.model.denoise_step(state, mask, cache, x, times)
        return v

    def own_times(self, steps: int) -> list[float]:
        """RLinf's. One may differ from ours in its last bit, which bfloat16 magnifies."""
        return torch.linspace(1, 1 / steps, steps).tolist()

    def lighter_training(self) -> LighterTraining | None:
        if not self._trains_its_encoder:
            return None
        trained = self.trainable_parameters()
        backbone = tuple(name for name in trained if name.startswith(BACKBONE))
        values = sum(each.numel() for name, each in trained.items() if name not in backbone)
        return LighterTraining({"train_expert_only": True}, values, backbone)

    def to_actions(self, context: _Context, x: Tensor) -> Array:
        return self.transforms.actions(context[0], x)

    def trainable_parameters(self) -> dict[str, nn.Parameter]:
        return {name: each for name, each in self.model.named_parameters() if each.requires_grad}

    def own_actions(self, observations: Observation, noise: Tensor, steps: int) -> Array:
        """openpi adds up its time in float32, so each is rounded here to the step that it means."""
        observation, denoise = self._observation(observations), self.model.denoise_step

        def on_the_grid(*arguments: Any) -> Any:
            *others, times = arguments
            t = self.own_times(steps)[round((1 - times[0].item()) * steps)]
            return denoise(*others, torch.full_like(times, t))

        with internals.denoising_by(self.model, on_the_grid):
            chunks = self.model.sample_actions(self.device, observation, noise, steps)
        return self.transforms.actions(observation.state, chunks)

    def save_own_checkpoint(self, folder: Path) -> SavedCheckpoint:
        save_like(self._folder, self.model.state_dict(), folder)
        return SavedCheckpoint("RLinf", RLINF_MODEL_PATHS)
