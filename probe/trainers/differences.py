"""Where the sampling of a cell departs from what a trainer would run."""

from typing import Any

from grpo_probe.policies.layouts import OPENVLA
from grpo_probe.probe.trainers.trainer import Sampled, Trainer
from grpo_probe.settings import as_tuple

_PLAN_KEYS = {"steps": "flow_steps", "noise_level": "noise_levels", "temperature": "temperatures"}
_SAMPLER_SETTINGS = ("solver", "steps", "noise_level", "temperature")


def differences_from(trainer: Trainer, sampled: Sampled, kind: str) -> dict[str, tuple[Any, Any]]:
    """By setting: the probe's value, and that of the user's config or the trainer's usual one."""
    usual = {"ticks_per_replan": trainer.ticks.get(kind)} | dict(trainer.plan)
    pairs: dict[str, tuple[Any, Any]] = {}
    setup = trainer.on_libero(kind, sampled.libero.suite) if sampled.libero else None
    if sampled.libero and setup:
        usual["ticks_per_replan"] = setup.ticks_per_replan or usual["ticks_per_replan"]
        usual["max_ticks"] = setup.episode_length
        pairs["settling_ticks"] = sampled.libero.settling_ticks, setup.settling_ticks
    if sampled.config is not None:
        usual |= sampled.config.plan
        length = sampled.config.plan.get("env_kwargs", {}).get("episode_length")
        usual["max_ticks"] = length or usual["max_ticks"]
    if sampled.model and sampled.model.type == OPENVLA:
        pairs["inputs_as_in"] = sampled.model.settings.get("inputs_as_in", "rlinf"), trainer.name
    pairs["draws"] = sampled.draws, usual["draws"]
    for key, value in (sampled.decoder.settings() if sampled.decoder else {}).items():
        if key in _SAMPLER_SETTINGS:
            theirs = usual.get(_PLAN_KEYS.get(key, key))
            pairs[key] = value, as_tuple(theirs)[0]
    if sampled.decoder and sampled.decoder.draws_tokens:
        pairs["top_k"] = sampled.decoder.top_k, usual.get("top_k", 0)
    pairs["ticks_per_replan"] = sampled.ticks, usual["ticks_per_replan"]
    pairs["max_ticks"] = sampled.episode_ticks, usual.get("max_ticks")
    return {key: pair for key, pair in pairs.items() if None not in pair and pair[0] != pair[1]}
