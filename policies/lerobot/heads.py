"""LeRobot's flow policies as flow heads, and its other policies as plain ones."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from grpo_probe.arrays import Observation, combine, leaves
from grpo_probe.policies.devices import remarks_on_tf32
from grpo_probe.policies.lerobot import internals
from grpo_probe.policies.lerobot.checkpoints import has_adapter
from grpo_probe.policies.lerobot.processing import Processing
from grpo_probe.policies.lerobot.saving import save_checkpoint
from grpo_probe.policies.protocols import SavedCheckpoint

_NO_AUTOCAST = (
    "sets use_amp, which lerobot-eval honours and the probe does not; --dtype comes near."
)
_OTHER_PRECISION = (
    "LeRobot loads this policy in its own precision and not in that of --dtype, so the exported "
    "checkpoint's actions differ a little there, and 16 bits may round a small gain away. Train "
    "without --dtype for the very same actions."
)


class LeRobotWrapper:
    """What every LeRobot policy needs in order to follow one of our protocols."""

    reads_instruction = True
    was_cast = False  # to a precision that its config cannot ask LeRobot for

    def __init__(self, policy: Any, processing: Processing) -> None:
        self.policy, self.processing = policy, processing
        self.device = torch.device(policy.config.device)
        self.fit_env, self.use_processors_of = processing.fit, processing.use_processors_of
        self._action_dim: int = policy.config.action_feature.shape[0]

    @property
    def setup_remarks(self) -> list[str]:
        remarks = self.processing.remarks + remarks_on_tf32(self.device, "lerobot-eval")
        if self.policy.config.use_amp:
            remarks.append(_NO_AUTOCAST)
        return remarks

    def save_own_checkpoint(self, folder: Path) -> SavedCheckpoint:
        save_checkpoint(self.policy, self.processing.folder, folder)
        caveat = _OTHER_PRECISION if self.was_cast else None
        return SavedCheckpoint("lerobot-eval", "--policy.path={path}", caveat)

    def _predict(self, observations: Observation, **keywords: Any) -> Tensor:
        """LeRobot's own chunk, in the env's units."""
        self.policy.reset()
        batch = self.processing.batch(observations)
        return self.processing.actions(self.policy.predict_action_chunk(batch, **keywords))

    @contextmanager
    def _configured(self, **settings: Any) -> Iterator[None]:
        config = vars(self.policy.config)
        before = config.copy()
        config.update(settings)
        try:
            yield
        finally:
            config.update(before)


class FlowWrapper(LeRobotWrapper):
    """smolvla, pi0 and pi05."""

    context_is_reusable = True

    def __init__(self, policy: Any, processing: Processing) -> None:
        super().__init__(policy, processing)
        self.noise_shape = policy.config.chunk_size, policy.config.max_action_dim
        config, is_smolvla = policy.config, policy.config.type == "smolvla"
        self._steps_key = "num_steps" if is_smolvla else "num_inference_steps"
        self.own_steps: int = config.num_steps if is_smolvla else config.num_inference_steps

    def encode(self, observations: Observation) -> dict[str, Any]:
        batch = self.processing.batch(observations)
        noise = torch.zeros((len(batch["observation.state"]), *self.noise_shape))
        with_gradient = torch.is_grad_enabled() and self._trains_its_encoder
        return internals.first_denoising_arguments(self.policy, batch, noise, with_gradient)

    def context_row(self, context: dict[str, Any], row: int) -> dict[str, Any] | None:
        if self._trains_its_encoder:
            return None
        return internals.combine_arguments(lambda one: one[0][row : row + 1].clone(), [context])

    def joined_context(
        self, rows: Sequence[dict[str, Any]], observations: Observation
    ) -> dict[str, Any]:
        if len({row["prefix_pad_masks"].shape for row in rows}) > 1:  # their texts' padding differs
            return self.encode(observations)
        self.processing.batch(observations)  # relative actions follow the last batch's state
        return internals.combine_arguments(lambda parts: torch.cat(list(parts)), rows)

    def velocity(self, context: dict[str, Any], x: Tensor, t: float) -> Tensor:
        times = torch.full((len(x),), t, dtype=torch.float32, device=x.device)
        # SmolVLA writes into its cache, which would chain each step's graph to the one before.
        arguments = internals.combine_arguments(lambda one: one[0], [context])
        v: Tensor = self.policy.model.denoise_step(**arguments | {"x_t": x, "timestep": times})
        return v

    def to_actions(self, context: dict[str, Any], x: Tensor) -> Tensor:
        chunk = x[:, :, : self._action_dim].clone()
        if self.policy.config.type == "smolvla" and self.policy.config.adapt_to_pi_aloha:
            chunk = internals.to_aloha_actions(self.policy, chunk)
        return self.processing.actions(chunk)

    def trainable_parameters(self) -> dict[str, torch.nn.Parameter]:
        """A PEFT checkpoint's adapter. Otherwise the action expert, with its projections."""
        named = self.policy.named_parameters()
        if has_adapter(self.processing.folder):
            return {name: each for name, each in named if each.requires_grad}
        return {name: each.requires_grad_() for name, each in named if self._is_in_expert(name)}

    def _is_in_expert(self, name: str) -> bool:
        parts = ["lm_expert.", "gemma_expert.model.", "model.action_", "model.time_mlp_"]
        if self.policy.config.type == "pi0":  # its state goes to the expert, not to the backbone
            parts.append("model.state_proj.")
        return any(part in name for part in parts)

    @cached_property
    def _trains_its_encoder(self) -> bool:
        return not all(map(self._is_in_expert, self.trainable_parameters()))

    def own_actions(self, observations: Observation, noise: Tensor, steps: int) -> Tensor:
        with self._configured(**{self._steps_key: steps}):
            return self._predict(observations, noise=noise)


class PlainWrapper(LeRobotWrapper):
    """Any other policy. If it draws from torch's generator, each row runs alone and seeds that."""

    _draws_noise = False

    def act(self, observations: Observation, rngs: Sequence[np.random.Generator]) -> Tensor:
        devices = [self.device] if self.device.type == "cuda" else []
        with torch.random.fork_rng(devices):
            if not self._draws_noise:
                before = _generator_states(devices)
                actions = self._predict(observations)
                if all(map(torch.equal, before, _generator_states(devices))):
                    return actions
                self._draws_noise = True
            return torch.cat([self._act_alone(observations, *row) for row in enumerate(rngs)])

    def _act_alone(self, observations: Observation, row: int, rng: np.random.Generator) -> Tensor:
        torch.manual_seed(int(rng.integers(2**63)))
        return self._predict(combine(lambda leaf: leaf[0][row : row + 1], [observations]))


class DiffusionWrapper(LeRobotWrapper):
    """Diffusion Policy with history. Each row denoises with a generator of its own."""

    def __init__(self, policy: Any, processing: Processing) -> None:
        super().__init__(policy, processing)
        self.history: int = policy.config.n_obs_steps

    def inputs(self, observations: Observation) -> dict[str, Tensor]:
        """(batch, history, ...) features. As in lerobot-eval, each tick is processed alone."""
        ticks = [
            self.processing.batch(
                {n: x if x.ndim == 1 else x[:, tick] for n, x in leaves(observations)}
            )
            for tick in range(self.history)
        ]
        names = [name for name in self.policy.config.input_features if name in ticks[0]]
        return {name: torch.stack([each[name] for each in ticks], dim=1) for name in names}

    def act(self, observations: Observation, rngs: Sequence[np.random.Generator]) -> Tensor:
        generators = [torch.Generator().manual_seed(int(rng.integers(2**63))) for rng in rngs]
        shape = self.policy.config.horizon, self._action_dim
        noise = torch.stack([torch.randn(shape, generator=each) for each in generators])
        self.policy.reset()
        with internals.denoising_with(self.policy, generators):
            chunk = self.policy.predict_action_chunk(self.inputs(observations), noise=noise)
        return self.processing.actions(chunk)


class QueueWrapper(PlainWrapper):
    """A policy that gives its chunk only through `select_action`, one tick at a time."""

    def _predict(self, observations: Observation, **keywords: Any) -> Tensor:
        self.policy.reset()
        batch = self.processing.batch(observations)
        ticks = [self.policy.select_action(dict(batch)) for _ in range(self.processing.ticks)]
        return self.processing.actions(torch.stack(ticks, dim=1))


def _generator_states(devices: list[torch.device]) -> list[Tensor]:
    return [torch.get_rng_state(), *map(torch.cuda.get_rng_state, devices)]
