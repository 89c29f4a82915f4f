"""Settings that follow from the policy, the env and the trainer, so that nobody need give them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from grpo_probe.errors import InputError
from grpo_probe.policies.layouts import OPENPI, OPENVLA, SERVER, layout_of, model_type_of
from grpo_probe.policies.model_settings import PATH_KEYS
from grpo_probe.policies.trained import first_base
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.trainers import TRAINERS
from grpo_probe.probe.trainers.config import TrainerConfig
from grpo_probe.probe.trainers.trainer import LiberoSetup
from grpo_probe.settings import as_tuple
from grpo_probe.sim import libero
from grpo_probe.sim.bundled import BUNDLED_TASK
from grpo_probe.sim.config import LEROBOT_PREFIX

# As openpi's own client evaluates.
_OPENPI_TICKS_PER_REPLAN = 5
_OPENPI_EPISODES = dict(zip(libero.TASK_COUNTS, (220, 280, 300, 400, 520), strict=True))
_HEIGHT_AND_WIDTH = ("observation_height", "observation_width")
# The fields of LeRobot's env configs that set the size of their images.
IMAGE_SIZE_FIELDS = {
    **dict.fromkeys(
        ["libero", "libero_plus", "robocerebra", "robocasa", "robotwin"], _HEIGHT_AND_WIDTH
    ),
    "vlabench": ("render_resolution",),
    "pick_place": ("image_size",),
}


def over_the_config(config: TrainerConfig, given: Mapping[str, Any]) -> dict[str, Any]:
    """The plan's values that the user gave, and under them those of the trainer's config."""
    for key in config.missing.keys() - given:
        raise InputError(f"trainer-config: {config.missing[key]}; give --{key} too.")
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
    if given.get("policy") and as_tuple(given["policy"]) != (
        str(Path(own.get("policy", "")).resolve()),
    ):
        for key in (
            key for key in PATH_KEYS if key in model.keys() - given.get("model_settings", {})
        ):
            raise InputError(
                f"trainer-config: {config.file} goes on from {model[key]}, which would change the "
                f"weights of --policy. Give --model-settings {key}=PATH, or {key}=null."
            )
    merged = {
        "env_kwargs": own["env_kwargs"] | kwargs,
        "model_settings": model | given.get("model_settings", {}),
    }
    return {"trainer": config.trainer} | own | dict(given) | merged


def with_implied_settings(plan: Plan) -> Plan:
    """What the user gave always stands."""
    implied = _on_libero(plan) if libero.is_libero(plan.env) else {}
    return plan.model_copy(
        update={
            "env_kwargs": _cameras(plan) | implied.get("env_kwargs", {}) | plan.env_kwargs,
            "suite": _suite(plan),
            "ticks_per_replan": plan.ticks_per_replan or implied.get("ticks_per_replan"),
            "model_settings": _model_settings(plan) | plan.model_settings,
        }
    )


def _on_libero(plan: Plan) -> dict[str, Any]:
    """Run it as the trainer would, or else as the makers of the model evaluate."""
    types, suite = set(map(model_type_of, plan.policies)), libero.suite_in(plan.env_kwargs)
    setup = None
    if plan.trainer is not None:
        setup = TRAINERS[plan.trainer].on_libero("token" if OPENVLA in types else "flow", suite)
    elif types <= {OPENPI, SERVER}:
        length = _OPENPI_EPISODES.get(suite)
        setup = LiberoSetup(suite, length, ticks_per_replan=_OPENPI_TICKS_PER_REPLAN)
    kwargs: dict[str, Any] = {}
    if plan.env == libero.OWN_ENV and types == {OPENVLA}:
        kwargs["wrist_camera"] = plan.model_settings.get("num_images_in_input", 1) > 1
    if setup is None or plan.env not in (libero.OWN_ENV, libero.LEROBOT_ENV):
        return {"env_kwargs": kwargs, "ticks_per_replan": setup and setup.ticks_per_replan}
    kwargs |= {"episode_length": setup.episode_length} if setup.episode_length else {}
    kwargs |= {"settling_ticks": setup.settling_ticks}
    kwargs |= {"opens_gripper": setup.opens_gripper} if plan.env == libero.OWN_ENV else {}
    # A head of the user's own may have shorter chunks than the trainer's.
    ticks = None if None in types else setup.ticks_per_replan
    return {"env_kwargs": kwargs, "ticks_per_replan": ticks}


def _model_settings(plan: Plan) -> dict[str, Any]:
    if OPENVLA not in map(model_type_of, plan.policy):
        return {}
    implied: dict[str, Any] = {"libero_gripper": True} if libero.is_libero(plan.env) else {}
    return implied | ({"inputs_as_in": plan.trainer} if plan.trainer else {})


def _suite(plan: Plan) -> dict[str, Any]:
    """A LIBERO suite that is named without a task stands for all of its tasks."""
    given, is_libero = plan.env_kwargs, plan.env in (libero.OWN_ENV, libero.LEROBOT_ENV)
    if not is_libero or plan.suite or "task_id" in given or given.get("is_libero_plus"):
        return plan.suite
    count = libero.task_count(libero.suite_in(given))
    ids = given["task_ids"] if isinstance(given.get("task_ids"), list) else list(range(count))
    return {"task_id": ids} if isinstance(ids, list) and len(ids) > 1 else {}


def _cameras(plan: Plan) -> dict[str, Any]:
    """The env's arguments that give a checkpoint the cameras that it reads, at their size."""
    sizes = {
        name: size
        for reference in map(first_base, plan.policy)
        if (layout := layout_of(reference))
        for name, size in layout.camera_sizes(reference).items()
    }
    size = next(filter(None, sizes.values()), None)
    if sizes and plan.env == BUNDLED_TASK.id:
        sources = {new: old for old, new in plan.rename_cameras.items()}
        names = {sources.get(name, name) for name in sizes.keys() - set(plan.missing_cameras)}
        cameras = sorted(names) if names <= set(BUNDLED_TASK.cameras) else True
        return {"cameras": cameras} | ({"image_size": size} if size else {})
    # Of these, only the config of a LeRobot checkpoint that is no fine-tune states a size.
    has_cameras = sizes or {OPENPI, OPENVLA, SERVER} & set(map(model_type_of, plan.policy))
    if has_cameras and plan.env.startswith(libero.LEROBOT_ENV):
        size = size or [libero.IMAGE_SIDE] * 2
    kind = plan.env.removeprefix(LEROBOT_PREFIX) if plan.env.startswith(LEROBOT_PREFIX) else ""
    if size is None or (fields := IMAGE_SIZE_FIELDS.get(kind)) is None:
        return {}
    return {fields[0]: size} if len(fields) == 1 else dict(zip(fields, size, strict=True))
