"""The overrides that make RLinf train what was probed, and that keep to its rules on sizes."""

import math
import re
from typing import Any, NamedTuple

from grpo_probe.decoders.settings import Decoder
from grpo_probe.policies.layouts import OPENPI, OPENVLA
from grpo_probe.policies.model_settings import PI0_CONFIG_KEYS, ModelSettings
from grpo_probe.probe.trainers.config import TrainerConfig
from grpo_probe.probe.trainers.rlinf.keys import KEY_OF, Keys
from grpo_probe.probe.trainers.trainer import SUCCESS_BAND, Sampled, hydra_value
from grpo_probe.sim import libero

_Wanted = dict[str, Any]  # by the names in `Keys`
_NOT_IN_USUAL_CONFIGS = ("joint_logprob", "task_ids", "openpi_data", *PI0_CONFIG_KEYS)
_NULL = "null"  # which clears a key, where None leaves it alone
_MODEL_SETTINGS = {
    OPENPI: ("config_name", "train_expert_only", *sorted(PI0_CONFIG_KEYS)),
    OPENVLA: ("unnorm_key", "num_images_in_input", "is_lora", "lora_rank", "lora_path"),
}


class _Sizes(NamedTuple):
    group_size: int
    envs: int
    rollout_epochs: int
    batch: int


# Those of its GRPO configs for LIBERO.
_USUAL_FOR_A_FLOW, _USUAL_FOR_TOKENS = _Sizes(8, 64, 8, 2048), _Sizes(8, 64, 16, 16384)


def overrides_for(sampled: Sampled) -> list[str]:
    """With the user's own config, only what differs from it."""
    keys = Keys(**sampled.config.values) if sampled.config else None
    wanted: _Wanted = {}
    if keys is None or keys.adv_type.startswith("grpo"):
        # The env's key makes a group share its start, and not every config ties it to the first.
        wanted = {"group_size": sampled.draws, "env_group_size": sampled.draws}
    draws = wanted.get("group_size")
    wanted |= _sampler(sampled.decoder) | {"chunk": sampled.ticks} | _filter(sampled, keys)
    wanted |= _sizes(sampled, draws, keys) | _env(sampled, keys) | _model(sampled)
    wanted |= _switched_off(sampled, keys) if keys else {}
    wanted = {name: value for name, value in wanted.items() if value is not None}
    if sampled.config is None:
        wanted = {name: value for name, value in wanted.items() if value is not _NULL}
        return [_line(KEY_OF[n], v, n in _NOT_IN_USUAL_CONFIGS) for n, v in wanted.items()]
    return _changes(wanted, sampled.config)


def _changes(wanted: _Wanted, config: TrainerConfig) -> list[str]:
    keys = Keys(**config.values)
    present = keys.model_dump() | {"top_k": max(keys.top_k, 0)}
    for name, copy in ("flow_steps", "own_flow_steps"), ("chunk", "own_chunk"):
        if present[copy] not in (None, present[name]) and name in wanted:  # they are not tied
            wanted = wanted | {copy: wanted[name]}
    return [
        _line(config.older_keys.get(key := KEY_OF[name], key), value, key not in config.values)
        for name, value in wanted.items()
        if (None if value is _NULL else value) != present[name]
    ]


def _line(key: str, value: Any, is_new: bool) -> str:
    return f"{'+' * is_new}{key}={hydra_value(value)}"


def _sampler(decoder: Decoder | None) -> _Wanted:
    if decoder is None or decoder.method == "gaussian":
        return {}
    if decoder.method == "temperature":
        cut_off = {"top_k": decoder.top_k, "top_p": 1.0}
        return {"do_sample": True, "temperature": decoder.temperature, **cut_off}
    return {
        "noise_method": "flow_cps" if decoder.method == "cps" else "flow_sde",
        "joint_logprob": decoder.method != "onestep",
        "noise_level": decoder.noise_level,
        "flow_steps": decoder.steps,
    }


def _switched_off(sampled: Sampled, keys: Keys) -> _Wanted:
    """What the config has on that would overrule the probed sampler, policy or tasks."""
    wanted: _Wanted = {"libero_variant": "standard"} if sampled.libero else {}
    if sampled.decoder and sampled.decoder.steps:
        wanted["noise_anneal"] = False
        wanted["ignore_last"] = keys.ignore_last and sampled.decoder.method != "onestep"
    if sampled.model and sampled.model.type == OPENPI:
        wanted |= {"use_dsrl": False, "lora_path": _NULL}
    return wanted


def _filter(sampled: Sampled, keys: Keys | None) -> _Wanted:
    if not sampled.is_filtered:
        return {"filter_rewards": False}
    if keys is not None:
        return {}
    # The bounds are on the return. Some configs pay 5 for a success, so the pay is set too.
    low, high = SUCCESS_BAND
    return {"filter_rewards": True, "lower_bound": low, "upper_bound": high, "reward_coef": 1.0}


def _sizes(sampled: Sampled, draws: int | None, keys: Keys | None) -> _Wanted:
    """The actor needs its batch to divide envs × rollout epochs × the chunks of an epoch."""
    is_flow = sampled.decoder is not None and sampled.decoder.method != "temperature"
    sizes = keys or (_USUAL_FOR_A_FLOW if is_flow else _USUAL_FOR_TOKENS)
    wanted: _Wanted = {}
    if draws and draws != sizes.group_size:  # as many groups as before, so each GPU has whole ones
        wanted["envs"] = max(1, sizes.envs // sizes.group_size) * draws
    ticks = sampled.episode_ticks or (keys and keys.episode_ticks)
    if not (ticks and (chunk := sampled.ticks or (keys and keys.chunk))):
        return wanted
    episodes = wanted.get("envs", sizes.envs) * sizes.rollout_epochs
    unit = chunk * (sizes.batch // math.gcd(sizes.batch, episodes))
    if keys is None or ticks != min(keys.episode_ticks, keys.epoch_ticks):
        wanted |= {"episode_ticks": ticks, "epoch_ticks": _rounded_up(ticks, unit)}
    elif keys.epoch_ticks % unit:
        wanted |= {"episode_ticks": ticks, "epoch_ticks": _rounded_up(keys.epoch_ticks, unit)}
    if keys is None:
        wanted["eval_episode_ticks"] = ticks
    if evaluated := keys.eval_epoch_ticks if keys else ticks:
        wanted["eval_epoch_ticks"] = _rounded_up(evaluated, chunk)
    return wanted


def _rounded_up(count: int, unit: int) -> int:
    return math.ceil(count / unit) * unit


def _env(sampled: Sampled, keys: Keys | None) -> _Wanted:
    wanted: _Wanted = {"task_ids": list(sampled.task_ids) or None}
    if (setup := sampled.libero) is None:
        return wanted
    wanted |= {"suite": setup.suite, "opens_gripper": setup.opens_gripper}
    if keys is None or keys.suite != setup.suite:
        wanted["eval_suite"] = setup.suite if keys is None or keys.eval_suite else None
    if keys is None:
        return wanted
    tasks = wanted["task_ids"] or list(setup.task_ids)
    if keys.only_start is not None and tasks == [keys.only_start // libero.STORED_STARTS]:
        return wanted | {"task_ids": None}
    is_whole = len(tasks) == libero.task_count(setup.suite)
    wanted |= {"task_ids": _NULL if is_whole else tasks or None, "only_start": _NULL}
    return wanted | {"shares_starts": keys.adv_type.startswith("grpo") or None}


def _model(sampled: Sampled) -> _Wanted:
    if (model := sampled.model) is None:
        return {}
    settings = ModelSettings(**model.settings).model_dump(exclude_unset=sampled.config is None)
    wanted = {name: settings.get(name) for name in _MODEL_SETTINGS[model.type]}
    if model.type == OPENPI:
        wanted["openpi_data"] = settings.get("openpi_data") or None
    if model.type == OPENVLA:
        wanted["lora_path"] = wanted["lora_path"] or _NULL
        wanted["is_lora"] = wanted["lora_path"] is not _NULL or wanted["is_lora"]
        wanted["lora_rank"] = wanted["lora_rank"] if wanted["is_lora"] else None
    wanted |= {"ckpt_path": _NULL, "resume_dir": _NULL}
    if weights := settings.get("weights"):
        wanted[str(key_for_weights(weights))] = weights
    return {"model_path": model.folder, "rollout_model_path": model.folder} | wanted


def key_for_weights(path: str) -> str | None:
    """How RLinf takes weights on top of a checkpoint, if it can take these."""
    if re.search(r"global_step_\d+$", path):
        return "resume_dir"
    return "ckpt_path" if path.endswith(".pt") else None
