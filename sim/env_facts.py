"""What is known of an env from its name and arguments alone, without loading a simulator."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from grpo_probe.sim import libero
from grpo_probe.sim.config import LEROBOT_PREFIX

_HEIGHT_AND_WIDTH = ("observation_height", "observation_width")
# The fields of LeRobot's env configs that set the size of their images.
IMAGE_SIZE_FIELDS = {
    **dict.fromkeys(
        ["libero", "libero_plus", "robocerebra", "robocasa", "robotwin"], _HEIGHT_AND_WIDTH
    ),
    "vlabench": ("render_resolution",),
    "pick_place": ("image_size",),
}


class EnvFacts(NamedTuple):
    """Each is empty where it is not known."""

    task_ids: Sequence[int] = ()  # the numbered tasks that the arguments stand for
    image_size_fields: tuple[str, ...] = ()  # one argument for [height, width], or one for each
    dataset_image_size: list[int] | None = None  # the [height, width] that policies are tuned on
    most_ticks_per_replan: int | None = None  # that its usual evaluations and trainers run
    success_at_any_tick: bool = False  # its own rule counts a goal that is then lost


def env_facts(env: str, env_kwargs: Mapping[str, Any]) -> EnvFacts:
    """The facts of the env that a plan names."""
    facts = EnvFacts()
    if env.startswith(LEROBOT_PREFIX):
        fields = IMAGE_SIZE_FIELDS.get(env.removeprefix(LEROBOT_PREFIX), ())
        facts = facts._replace(image_size_fields=fields)
    if libero.is_libero(env):
        facts = facts._replace(
            task_ids=libero.task_ids_in(env, env_kwargs),
            dataset_image_size=[libero.IMAGE_SIDE] * 2,
            most_ticks_per_replan=libero.MOST_TICKS_PER_REPLAN,
            success_at_any_tick=True,
        )
    return facts
