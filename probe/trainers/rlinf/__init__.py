"""RLinf, as of its commit a3816b5, with examples/embodiment/config/libero_*_grpo_*.yaml."""

from pathlib import Path
from types import MappingProxyType
from typing import Any

from grpo_probe.decoders.settings import Decoder
from grpo_probe.extras import require_extra
from grpo_probe.policies.layouts import OPENPI, OPENVLA, SERVER
from grpo_probe.probe.trainers.config import TrainerConfig
from grpo_probe.probe.trainers.pace import Pace
from grpo_probe.probe.trainers.rlinf.overrides import key_for_weights, overrides_for
from grpo_probe.probe.trainers.trainer import LiberoSetup, MetricNames, Preset, Sampled, Trainer

_SETTLING_TICKS, _LONGEST_EPISODE = 15, 512
_EPISODES_OF_A_FLOW = {
    "libero_spatial": 240,
    "libero_object": 240,
    "libero_goal": 320,
    "libero_10": 480,
}
_BATCH_OF_A_TOKEN_HEAD = 1_024
# Fitted on the published curves of full-size VLAs. None of those was probed, so they do not show
# what a stronger signal is worth.
PACE = Pace(
    iterations=34.0,
    iterations_std=0.62,
    steepness=0.87,
    steepness_std=0.14,
    batch=512,
    by_batch=0.36,
    by_signal=0.0,
)


class Rlinf(Trainer):
    name, title = "rlinf", "RLinf"
    plan = MappingProxyType(
        {
            "draws": 8,
            "temperatures": (1.6,),
            "solver": "onestep",
            "flow_steps": 4,
            "noise_levels": (0.5,),
            "std_scales": (1.0,),
        }
    )
    ticks = MappingProxyType({"token": 8, "flow": 5, "gaussian": None})
    checkpoints = (OPENPI, OPENVLA)
    other_models = ("pi0", "pi05", "groot", "evo1", "molmoact2", SERVER)
    preset, filters_on, resamples = Preset(1e-6, success_band=True), "return", False
    pace = PACE
    metrics = MetricNames(
        clip=("actor/clip_fraction",),
        reward=("env/success_once", "env/return"),
        length=("env/episode_len",),
        evaluation=("eval/success_once",),
    )
    where_to_paste = (
        "Add the overrides to RLinf's train_embodied_agent.py, since its run_embodiment.sh does "
        "not pass them on. A flow head's keys are those of its pi0 and pi0.5 models."
    )
    own_reward = "RLinf's LIBERO env rewards success alone unless you change it"
    task_filter = (
        "The task filter takes the tasks' numbers within the config's own suite, counted from 0. "
        "Only RLinf's LIBERO env reads it, and any other env trains on all of its tasks."
    )
    size_rules = (
        "The sizes in the overrides suit the numbers of envs and the batch of RLinf's own LIBERO "
        "configs. Give --trainer-config to have them suit yours."
    )

    def update_settings(self, family: str | None) -> dict[str, Any]:
        # Its configs say token-mean, but its loss divides each episode by its length regardless.
        if family == "ar":
            return {"normaliser": "episode-mean", "clip_low": 0.2, "clip_high": 0.28}
        return {"normaliser": "episode-mean", "clip_low": 0.2, "clip_high": 0.2, "ratio_of": "call"}

    def usual_batch(self, family: str | None) -> int:
        return _BATCH_OF_A_TOKEN_HEAD if family == "ar" else self.pace.batch

    def why_not_sampler(self, decoder: Decoder) -> str | None:
        if decoder.method == "gaussian" and decoder.noise_level != 1:
            return "RLinf has no key that scales a Gaussian head's std"
        return super().why_not_sampler(decoder)

    def why_not_as_sampled(self, sampled: Sampled) -> str | None:
        weights = sampled.model.settings.get("weights") if sampled.model else None
        if weights and not key_for_weights(weights):
            return f"RLinf takes weights as a .pt file or a global_step_N folder, not {weights}"
        return super().why_not_as_sampled(sampled)

    def on_libero(self, kind: str, suite: str) -> LiberoSetup:
        if kind == "token":
            return LiberoSetup(suite, _LONGEST_EPISODE, _SETTLING_TICKS, opens_gripper=False)
        ticks = 10 if suite == "libero_10" else self.ticks["flow"]
        length = _EPISODES_OF_A_FLOW.get(suite, _LONGEST_EPISODE)
        return LiberoSetup(suite, length, _SETTLING_TICKS, ticks_per_replan=ticks)

    def overrides(self, sampled: Sampled) -> list[str]:
        return overrides_for(sampled)

    def read_config(self, path: Path) -> TrainerConfig:
        require_extra("rlinf", "trainer-config")
        from grpo_probe.probe.trainers.rlinf.reading import read_config

        return read_config(path)
