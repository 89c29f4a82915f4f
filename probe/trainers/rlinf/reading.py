"""From the user's RLinf config to the plan that probes what it would train."""

import difflib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from pydantic import ValidationError

from grpo_probe.errors import InputError
from grpo_probe.notes import Note, warning
from grpo_probe.policies.layouts import OPENPI, OPENVLA
from grpo_probe.policies.model_settings import PI0_CONFIG_KEYS
from grpo_probe.probe.trainers.config import TrainerConfig
from grpo_probe.probe.trainers.rlinf.composing import CONFIG_ERRORS, composed, refusal
from grpo_probe.probe.trainers.rlinf.early_layout import refuse_early_layout
from grpo_probe.probe.trainers.rlinf.keys import KEY_OF, Keys
from grpo_probe.sim import libero

_NEAR_MISS = 0.88  # how alike two keys are, from 0 to 1
_ABSENT = object()
_SAMPLING = "rollout.sampling_params"
_SUCCESS_EFFECT = 0.1


def read_config(path: Path) -> TrainerConfig:
    config = composed(path)
    try:
        refuse_early_layout(path, config)
        older = _older_keys(config)
        found = {
            key: OmegaConf.select(config, older.get(key, key), default=_ABSENT)
            for key in KEY_OF.values()
        }
        values = {key: _plain(value) for key, value in found.items() if value is not _ABSENT}
        keys = Keys(**values)
    except ValidationError as error:
        first = error.errors()[0]
        problem = "is missing" if first["type"] == "missing" else f"is {first['input']!r}"
        raise InputError(
            f"trainer-config: {path}: {first['loc'][0]} {problem} ({first['msg']}); name the "
            "config that you would give to RLinf's train_embodied_agent.py."
        ) from None
    except CONFIG_ERRORS as error:
        raise refusal(path, error) from None
    band = keys.lower_bound / keys.reward_coef, keys.upper_bound / keys.reward_coef
    return TrainerConfig(
        trainer="rlinf",
        file=str(path.resolve()),
        values=values,
        older_keys=older,
        model_type=keys.model_type,
        plan=_sampling(keys) | _env(keys) | _model(keys),
        missing={key: f"{path}: {why}" for key, why in (*_missing(keys), *_not_followed(keys))},
        train_episodes=(keys.steps_left or 0) * keys.envs * keys.rollout_epochs or None,
        train_batch=keys.envs * keys.rollout_epochs or None,
        update=_update(keys),
        success_band=band if keys.filter_rewards else None,
        notes=[*_misspelt_keys(config), *_notes(keys)],
    )


def _older_keys(config: DictConfig) -> dict[str, str]:
    """RLinf still honours these spellings, if the config lacks the present ones."""

    def has(key: str) -> bool:
        return OmegaConf.select(config, key) is not None

    older, section = {}, _SAMPLING
    if has("algorithm.rollout_epoch") and not has(KEY_OF["rollout_epochs"]):
        older[KEY_OF["rollout_epochs"]] = "algorithm.rollout_epoch"
    if has("algorithm.sampling_params") and not has(section):
        section = "algorithm.sampling_params"
        older |= {k: k.replace(_SAMPLING, section) for k in KEY_OF.values() if _SAMPLING in k}
    if has(f"{section}.temperature") and not has(f"{section}.temperature_train"):
        older[KEY_OF["temperature"]] = f"{section}.temperature"
    return older


def _plain(value: Any) -> Any:
    return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value


def _sampling(keys: Keys) -> dict[str, Any]:
    plan: dict[str, Any] = {"ticks_per_replan": keys.own_chunk or keys.chunk}
    plan |= {"draws": keys.group_size} if keys.group_size > 1 else {}
    if keys.model_type != OPENPI:
        plan |= {"top_k": keys.top_k} if keys.top_k > 0 else {}
        return plan | ({"temperatures": [keys.temperature]} if keys.temperature > 0 else {})
    solver = "sde" if keys.joint_logprob else "onestep"
    plan["solver"] = "cps" if keys.noise_method == "flow_cps" else solver
    plan |= {"noise_levels": [keys.first_noise_level]} if keys.first_noise_level > 0 else {}
    return plan | {"flow_steps": keys.own_flow_steps or keys.flow_steps}


def _update(keys: Keys) -> dict[str, Any]:
    ratio_of = {"token_level": "term", "chunk_level": "call"}.get(keys.logprob_type or "")
    update = {"clip_low": keys.clip_low, "clip_high": keys.clip_high, "ratio_of": ratio_of}
    return {key: value for key, value in update.items() if value is not None}


def _env(keys: Keys) -> dict[str, Any]:
    # An episode that outlasts the rollout's epoch is cut off there.
    ticks = min(keys.episode_ticks, keys.epoch_ticks)
    plan: dict[str, Any] = {"max_ticks": ticks, "reward": "success", "effect": _SUCCESS_EFFECT}
    if keys.env_type != "libero":
        return plan
    kwargs = {"task": keys.suite, "episode_length": ticks, "opens_gripper": keys.opens_gripper}
    kwargs |= {"observation_height": keys.height, "observation_width": keys.width}
    tasks = keys.task_ids
    if keys.only_start is not None:
        task, seed = divmod(keys.only_start, libero.STORED_STARTS)
        tasks, plan["seeds"] = [task], str(seed)
    if tasks and len(tasks) > 1:
        plan["suite"] = {"task_id": tasks}
    elif tasks:
        kwargs["task_id"] = tasks[0]
    kwargs = {key: value for key, value in kwargs.items() if value is not None}
    return plan | {"env": libero.OWN_ENV, "env_kwargs": kwargs, "max_ticks": None}


def _model(keys: Keys) -> dict[str, Any]:
    if keys.model_type not in (OPENPI, OPENVLA):
        return {}
    own: dict[str, Any] = {"weights": keys.resume_dir or keys.ckpt_path}
    plan = {"policy": keys.model_path, "model_settings": own}
    if keys.model_type == OPENPI:
        own |= keys.model_dump(include={"config_name", "train_expert_only", *PI0_CONFIG_KEYS})
        own["openpi_data"] = keys.openpi_data or None
        return plan
    own |= {"num_images_in_input": keys.num_images_in_input, "num_action_chunks": keys.chunk}
    own["unnorm_key"] = keys.unnorm_key
    own |= keys.model_dump(include={"is_lora", "lora_rank", "lora_path"}) if keys.is_lora else {}
    return plan | ({"dtype": "float32"} if keys.precision in ("fp32", "32", 32) else {})


def _missing(keys: Keys) -> Iterator[tuple[str, str]]:
    if keys.env_type != "libero":
        yield "env", f"{KEY_OF['env_type']} is {keys.env_type}, and the probe builds only libero"
    if keys.model_type not in (OPENPI, OPENVLA):
        loads = f"the probe loads only {OPENPI} and {OPENVLA}"
        yield "policy", f"{KEY_OF['model_type']} is {keys.model_type}, and {loads}"
    elif keys.implementation != "rlinf":
        loads = "the probe loads only the version rlinf"
        yield "policy", f"{KEY_OF['implementation']} is {keys.implementation}, and {loads}"
    elif not Path(keys.model_path or "\0").expanduser().is_dir():
        yield "policy", f"{KEY_OF['model_path']} is {keys.model_path}, which is no folder here"


def _not_followed(keys: Keys) -> Iterator[tuple[str, str]]:
    """The settings that would make RLinf run another policy or task than any that is probed.

    The user can give their own in its place, and the overrides then switch RLinf's off.
    """
    is_flow, values = keys.model_type == OPENPI, keys.model_dump()
    is_probed = {"flow_sde": True, "flow_cps": keys.joint_logprob}.get(keys.noise_method)
    instead = {  # by key: whether it is on, and the plan's setting that can stand in
        "use_dsrl": (keys.use_dsrl, "policy"),
        "lora_path": (is_flow and keys.is_lora and keys.lora_path, "policy"),
        "libero_variant": (keys.libero_variant != "standard", "env"),
        "noise_method": (is_flow and not is_probed, "solver"),
        "ignore_last": (is_flow and keys.ignore_last and not keys.joint_logprob, "solver"),
        "noise_level": (is_flow and keys.first_noise_level <= 0, "noise_levels"),
        "do_sample": (not is_flow and not keys.do_sample, "temperatures"),
        "temperature": (not is_flow and keys.temperature <= 0, "temperatures"),
    }
    for name, (is_on, setting) in instead.items():
        if is_on:
            problem = f"{KEY_OF[name]} is {values[name]}, which the probe cannot follow"
            yield setting, f"{problem}. You can probe and train with that switched off"
    variant = os.environ.get("LIBERO_TYPE", "standard")
    if keys.env_type == "libero" and variant.lower() != "standard":
        yield "env", f"LIBERO_TYPE is {variant}, and the probe builds only the standard LIBERO"


def _notes(keys: Keys) -> Iterator[Note]:
    if not keys.adv_type.startswith("grpo"):
        yield warning("not-grpo", key=KEY_OF["adv_type"], value=keys.adv_type)
    elif keys.env_group_size != keys.group_size or not keys.shares_starts:
        key = KEY_OF["env_group_size" if keys.shares_starts else "shares_starts"]
        yield warning("groups-differ", key=key)
    # These change the reward or the update, and leave the policy and its tasks as they are.
    flags, values = (
        ("use_step_penalty", "ignore_terminations", "use_reward_model"),
        keys.model_dump(),
    )
    unprobed = {name: values[name] for name in flags}
    unprobed["is_lora"] = keys.model_type == OPENPI and keys.is_lora
    for name in filter(unprobed.get, unprobed):
        yield warning("not-probed", key=KEY_OF[name], value=values[name])


def _misspelt_keys(config: DictConfig) -> Iterator[Note]:
    """RLinf accepts any key, and then goes by the default of the one that was meant."""
    sections: dict[str, list[str]] = {}
    for section, _, name in (key.rpartition(".") for key in KEY_OF.values()):
        sections.setdefault(section, []).append(name)
    for section, known in sections.items():
        table = OmegaConf.select(config, section)
        for name in map(str, table if isinstance(table, DictConfig) else ()):
            meant = difflib.get_close_matches(name, known, 1, _NEAR_MISS)
            if meant and name not in known:
                yield warning("misspelt-key", key=f"{section}.{name}", meant=meant[0])
