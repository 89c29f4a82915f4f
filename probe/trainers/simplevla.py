"""SimpleVLA-RL, as of its commit 7c51662, with examples/run_openvla_oft_rl_libero.sh."""

from types import MappingProxyType
from typing import Any

from grpo_probe.policies.layouts import OPENVLA
from grpo_probe.policies.model_settings import PATH_KEYS, ModelSettings
from grpo_probe.probe.trainers.rlinf import Rlinf
from grpo_probe.probe.trainers.trainer import (
    SUCCESS_BAND,
    LiberoSetup,
    MetricNames,
    Preset,
    Sampled,
    Trainer,
    hydra_value,
)
from grpo_probe.sim.libero import ALL_SUITES


class SimpleVla(Trainer):
    name, title = "simplevla", "SimpleVLA-RL"
    plan = MappingProxyType({"draws": 8, "temperatures": (1.6,)})
    ticks = MappingProxyType({"token": 8})
    checkpoints = (OPENVLA,)
    preset, filters_on, resamples = Preset(1e-6, success_band=True), "success", True
    pace, borrows_pace_of = Rlinf.pace, Rlinf.title
    metrics = MetricNames(evaluation=("val/test_score/all",))  # its other names are verl's
    where_to_paste = (
        "Add the overrides to the end of the command in SimpleVLA-RL's "
        "run_openvla_oft_rl_libero.sh. It trains OpenVLA and OpenVLA-OFT models."
    )
    own_reward = "SimpleVLA-RL rewards success alone"

    def update_settings(self, family: str | None) -> dict[str, Any]:
        return {"normaliser": "episode-mean", "clip_low": 0.2, "clip_high": 0.28}

    def on_libero(self, kind: str, suite: str) -> LiberoSetup:
        return LiberoSetup(suite, episode_length=512, furniture_seed=0)  # it has no keys for these

    def why_not_as_sampled(self, sampled: Sampled) -> str | None:
        if sampled.model and any(map(sampled.model.settings.get, PATH_KEYS)):
            return "SimpleVLA-RL takes only a whole checkpoint, with no weights or adapter on top"
        if sampled.decoder and sampled.decoder.top_k:
            return "SimpleVLA-RL draws among all the tokens, with no top-k"
        if sampled.libero and sampled.libero.suite == ALL_SUITES:
            return f"SimpleVLA-RL has no suite {ALL_SUITES}"
        return super().why_not_as_sampled(sampled)

    def overrides(self, sampled: Sampled) -> list[str]:
        decoder, draws, ticks, *_ = sampled
        lines = [f"data.n_samples={draws}"] * bool(draws)
        if decoder is not None:
            lines.append(f"actor_rollout_ref.rollout.temperature={decoder.temperature}")
        lines += [f"actor_rollout_ref.model.action_chunks_len={ticks}"] * bool(ticks)
        if sampled.libero is not None:
            lines.append(f"data.task_suite_name={sampled.libero.suite}")
            lines.append(f"actor_rollout_ref.rollout.task_suite_name={sampled.libero.suite}")
            lines.append(
                f"actor_rollout_ref.rollout.num_steps_wait={sampled.libero.settling_ticks}"
            )
        if sampled.model is not None:
            wanted = _model_keys(sampled.model.folder, ModelSettings(**sampled.model.settings))
            lines += [
                f"actor_rollout_ref.{k}={hydra_value(v)}"
                for k, v in wanted.items()
                if v is not None
            ]
        return [
            *lines,
            "data.filter_accuracy=True",  # its loop fails if the filter is turned off
            f"data.accuracy_lower_bound={SUCCESS_BAND[0]}",
            f"data.accuracy_upper_bound={SUCCESS_BAND[1]}",
        ]


def _model_keys(folder: str, settings: ModelSettings) -> dict[str, object]:
    return {
        "model.path": folder,
        "model.lora_rank": settings.lora_rank * settings.is_lora,
        "actor.num_images_in_input": settings.num_images_in_input,
        "rollout.pretrained_checkpoint": folder,
        "rollout.unnorm_key": settings.unnorm_key,
        "rollout.num_images_in_input": settings.num_images_in_input,
        "rollout.center_crop": settings.center_crop,
    }
