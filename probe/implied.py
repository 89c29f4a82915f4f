"""Settings that follow from the policy and the env, so that the user need not give them."""

from typing import Any

from grpo_probe.policies.bundled import BUNDLED_POLICIES
from grpo_probe.policies.lerobot.checkpoints import camera_sizes, is_checkpoint
from grpo_probe.policies.server import is_server
from grpo_probe.policies.trained import first_base
from grpo_probe.probe.plan import Plan
from grpo_probe.sim.bundled import BUNDLED_TASK
from grpo_probe.sim.config import LEROBOT_PREFIX

LIBERO_ENV = f"{LEROBOT_PREFIX}libero"
# Asking LIBERO itself would take ten seconds of imports before the run folder has a name.
LIBERO_TASK_COUNTS = {
    "libero_spatial": 10,
    "libero_object": 10,
    "libero_goal": 10,
    "libero_10": 10,
    "libero_90": 90,
}
_LIBERO_DEFAULT_SUITE = "libero_10"
_LIBERO_DATASET_SIZE = [256, 256]
_OPENPI_LIBERO_TICKS = 5  # as its own client runs
_HEIGHT_AND_WIDTH = ("observation_height", "observation_width")
# The fields of LeRobot's env configs that set the size of their images.
IMAGE_SIZE_FIELDS = {
    **dict.fromkeys(
        ["libero", "libero_plus", "robocerebra", "robocasa", "robotwin"], _HEIGHT_AND_WIDTH
    ),
    "vlabench": ("render_resolution",),
    "pick_place": ("image_size",),
}


def with_implied_settings(plan: Plan) -> Plan:
    """What the user gave always stands."""
    env_kwargs = _cameras(plan) | plan.env_kwargs
    ticks = plan.ticks_per_replan
    if plan.env.startswith(LIBERO_ENV) and all(map(is_server, plan.policies)):
        ticks = ticks or _OPENPI_LIBERO_TICKS
    implied = {"env_kwargs": env_kwargs, "suite": _suite(plan), "ticks_per_replan": ticks}
    return plan.model_copy(update=implied)


def _suite(plan: Plan) -> dict[str, Any]:
    """A LIBERO suite that is named without a task stands for all of its tasks."""
    given = plan.env_kwargs
    if plan.env != LIBERO_ENV or plan.suite or "task_id" in given or given.get("is_libero_plus"):
        return plan.suite
    count = LIBERO_TASK_COUNTS.get(str(given.get("task", _LIBERO_DEFAULT_SUITE)), 0)
    ids = given["task_ids"] if isinstance(given.get("task_ids"), list) else list(range(count))
    return {"task_id": ids} if isinstance(ids, list) and len(ids) > 1 else {}


def _cameras(plan: Plan) -> dict[str, Any]:
    """The env's arguments that give a checkpoint the cameras that it reads, at their size."""
    sizes = {
        name: size
        for reference in map(first_base, plan.policy)
        if reference not in BUNDLED_POLICIES and is_checkpoint(reference)
        for name, size in camera_sizes(reference).items()
    }
    size = next(filter(None, sizes.values()), None)
    if sizes and plan.env == BUNDLED_TASK.id:
        sources = {new: old for old, new in plan.rename_cameras.items()}
        names = {sources.get(name, name) for name in sizes.keys() - set(plan.missing_cameras)}
        cameras = sorted(names) if names <= set(BUNDLED_TASK.cameras) else True
        return {"cameras": cameras} | ({"image_size": size} if size else {})
    # Neither a server nor a fine-tune's config states a size.
    if (sizes or any(map(is_server, plan.policy))) and plan.env.startswith(LIBERO_ENV):
        size = size or _LIBERO_DATASET_SIZE
    kind = plan.env.removeprefix(LEROBOT_PREFIX) if plan.env.startswith(LEROBOT_PREFIX) else ""
    if size is None or (fields := IMAGE_SIZE_FIELDS.get(kind)) is None:
        return {}
    return {fields[0]: size} if len(fields) == 1 else dict(zip(fields, size, strict=True))
