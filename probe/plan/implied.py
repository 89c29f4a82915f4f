"""Settings that follow from the policy, the env and the trainer, so that nobody need give them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from grpo_probe.errors import InputError
from grpo_probe.policies.layouts import OPENPI, OPENVLA, SERVER, layout_of, model_type_of
from grpo_probe.policies.model_settings import PATH_KEYS
from grpo_probe.policies.trained import first_base
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.trainers import TRAINERS
from grpo_probe.probe.trainers.config import TrainerConfig
from grpo_probe.probe.trainers.trainer import LiberoSetup
from grpo_probe.settings import as_tuple, flag_spelling
from grpo_probe.sim import libero
from grpo_probe.sim.bundled import BUNDLED_TASK
from grpo_probe.sim.env_facts import env_facts

# As openpi's own client evaluates.
_OPENPI_TICKS_PER_REPLAN = 5
_OPENPI_EPISODES = dict(zip(libero.TASK_COUNTS, (220, 280, 300, 400, 520), strict=True))


class _Implied(NamedTuple):
    env_kwargs: dict[str, Any]
    ticks_per_replan: int | None = None


def over_the_config(config: TrainerConfig, given: Mapping[str, Any]) -> dict[str, Any]:
    """The plan's values that the user gave, and under them those of the trainer's config."""
    missing = sorted(config.missing.keys() - given)
    if missing:
        raise InputError(
            f"trainer-config: {config.missing[missing[0]]}; give --{flag_spelling(missing[0])} too."
        )
    own = {key: value for key, value in config.plan.items() if value is not None}
    kwargs = Plan.checked({"env_kwargs": given.get("env_kwargs", {})}).env_kwargs
    if given.get("env", own.get("env")) != own.get("env") and "env_kwargs" in own:
        own["max_ticks"] = own.pop("env_kwargs")["episode_length"]
    if "env_kwargs" not in own or "suite" in given or kwargs.keys() & {"task", "task_id"}:
        own = {key: value for key, value in own.items() if key not in ("suite", "seeds")}
        own["env_kwargs"] = {k: v for k, v in own.get("env_kwargs", {}).items() if k != "task_id"}
    if given.get("reward", own["reward"]) != own["reward"]:
        del own["effect"]
    model = {k: v for k, v in own.get("model_settings", {}).items() if v is not None}
    configs_policy = str(Path(own.get("policy", "")).resolve())
    if given.get("policy") and as_tuple(given["policy"]) != (configs_policy,):
        for key in PATH_KEYS:
            if key in model and key not in given.get("model_settings", {}):
                raise InputError(
                    f"trainer-config: {config.file} goes on from {model[key]}, which would change "
                    f"the weights of --policy. Give --model-settings {key}=PATH, or {key}=null."
                )
    merged = {
        "env_kwargs": own["env_kwargs"] | kwargs,
        "model_settings": model | given.get("model_settings", {}),
    }
    return {"trainer": config.trainer} | own | dict(given) | merged


def with_implied_settings(plan: Plan) -> Plan:
    """The plan, with what follows from its policy, env and trainer. What the user gave stands."""
    usual = _usual_on_libero(plan) if libero.is_libero(plan.env) else _Implied({})
    return plan.model_copy(
        update={
            "env_kwargs": _cameras(plan) | usual.env_kwargs | plan.env_kwargs,
            "suite": _suite(plan),
            "ticks_per_replan": plan.ticks_per_replan or usual.ticks_per_replan,
            "flow_steps": _flow_steps(plan),
            "model_settings": _model_settings(plan) | plan.model_settings,
        }
    )


def _usual_on_libero(plan: Plan) -> _Implied:
    """How the trainer would run the plan's suite, or else how the model's makers evaluate on it."""
    types = set(map(model_type_of, plan.policies))
    suite = libero.suite_in(plan.env_kwargs)
    setup = None
    if plan.trainer is not None:
        setup = TRAINERS[plan.trainer].on_libero("token" if OPENVLA in types else "flow", suite)
    elif types <= {OPENPI, SERVER}:
        length = _OPENPI_EPISODES.get(suite)
        setup = LiberoSetup(suite, length, ticks_per_replan=_OPENPI_TICKS_PER_REPLAN)
    kwargs: dict[str, Any] = {}
    if plan.env == libero.OWN_ENV and types == {OPENVLA}:
        kwargs["wrist_camera"] = plan.model_settings.get("num_images_in_input", 1) > 1
    if setup is None:
        return _Implied(kwargs, _lerobots_ticks(plan))
    if plan.env not in (libero.OWN_ENV, libero.LEROBOT_ENV):
        return _Implied(kwargs, setup.ticks_per_replan)
    if setup.episode_length:
        kwargs["episode_length"] = setup.episode_length
    kwargs["settling_ticks"] = setup.settling_ticks
    if plan.env == libero.OWN_ENV:
        kwargs["opens_gripper"] = setup.opens_gripper
        if setup.furniture_seed is not None:
            kwargs["furniture_seed"] = setup.furniture_seed
    # A head of the user's own may have shorter chunks than the trainer's.
    return _Implied(kwargs, None if None in types else setup.ticks_per_replan)


def _lerobots_ticks(plan: Plan) -> int | None:
    """Its published checkpoints save 50, and it evaluates them on LIBERO with fewer."""
    most = libero.MOST_TICKS_PER_REPLAN
    for reference in map(first_base, plan.policies):
        layout = layout_of(reference)
        if layout is None or (layout.saved_ticks(reference) or 0) <= most:
            return None
    return most


def _flow_steps(plan: Plan) -> int:
    """With other steps than a checkpoint's own, the anchor would not be its usual evaluation."""
    if plan.trainer is not None or "flow_steps" in plan.model_fields_set:
        return plan.flow_steps
    saved = set()
    for reference in map(first_base, plan.policies):
        layout = layout_of(reference)
        saved.add(layout.saved_flow_steps(reference) if layout else None)
    return (saved.pop() if len(saved) == 1 else None) or plan.flow_steps


def _model_settings(plan: Plan) -> dict[str, Any]:
    implied: dict[str, Any] = {}
    if OPENVLA in map(model_type_of, plan.policy):
        if libero.is_libero(plan.env):
            implied["libero_gripper"] = True
        if plan.trainer:
            implied["inputs_as_in"] = plan.trainer
    return implied


def _suite(plan: Plan) -> dict[str, Any]:
    """The plan's own suite, or else one of the tasks that the env's arguments stand for."""
    ids = env_facts(plan.env, plan.env_kwargs).task_ids
    return {"task_id": list(ids)} if len(ids) > 1 and not plan.suite else plan.suite


def _cameras(plan: Plan) -> dict[str, Any]:
    """The env's arguments that give a checkpoint the cameras that it reads, at their size."""
    sizes: dict[str, list[int] | None] = {}
    for reference in map(first_base, plan.policy):
        if layout := layout_of(reference):
            sizes |= layout.camera_sizes(reference)
    size = next(filter(None, sizes.values()), None)
    if sizes and plan.env == BUNDLED_TASK.id:
        sources = {new: old for old, new in plan.rename_cameras.items()}
        names = {sources.get(name, name) for name in sizes.keys() - set(plan.missing_cameras)}
        cameras = sorted(names) if names <= set(BUNDLED_TASK.cameras) else True
        return {"cameras": cameras} | ({"image_size": size} if size else {})
    # Of these, only the config of a LeRobot checkpoint that is no fine-tune states a size.
    has_cameras = sizes or {OPENPI, OPENVLA, SERVER} & set(map(model_type_of, plan.policy))
    facts = env_facts(plan.env, plan.env_kwargs)
    if has_cameras and size is None:
        size = facts.dataset_image_size
    if size is None or not facts.image_size_fields:
        return {}
    if len(facts.image_size_fields) == 1:
        return {facts.image_size_fields[0]: size}
    return dict(zip(facts.image_size_fields, size, strict=True))
