"""LIBERO's names and sizes. Asking LIBERO itself would take ten seconds of imports."""

from collections.abc import Mapping
from typing import Any

OWN_ENV, LEROBOT_ENV = "libero", "lerobot:libero"
DEFAULT_SUITE = "libero_10"
ALL_SUITES = "libero_130"  # RLinf's name for the five below, in this order
TASK_COUNTS = {
    "libero_spatial": 10,
    "libero_object": 10,
    "libero_goal": 10,
    "libero_90": 90,
    "libero_10": 10,
}
STORED_STARTS = 50  # of each task
IMAGE_SIDE = 256  # of its datasets
MOST_TICKS_PER_REPLAN = 10  # LeRobot evaluates with 10, and RLinf trains with 5 to 10
# The parts of an observation, under LeRobot's names.
MAIN_CAMERA, WRIST_CAMERA = "observation.images.image", "observation.images.image2"
STATE = "observation.state"


def is_libero(env: str) -> bool:
    return env == OWN_ENV or env.startswith(LEROBOT_ENV)


def suite_in(env_kwargs: Mapping[str, Any]) -> str:
    return str(env_kwargs.get("task", DEFAULT_SUITE))


def task_ids_in(env: str, env_kwargs: Mapping[str, Any]) -> list[int]:
    """The tasks that the arguments name, or else all of their suite's, if those are known."""
    if "task_id" in env_kwargs:
        return [env_kwargs["task_id"]]
    if isinstance(env_kwargs.get("task_ids"), list):
        return list(env_kwargs["task_ids"])
    if env not in (OWN_ENV, LEROBOT_ENV) or env_kwargs.get("is_libero_plus"):
        return []  # LIBERO-plus has thousands of other tasks under the same suite names
    return list(range(task_count(suite_in(env_kwargs))))


def task_count(suite: str) -> int:
    """How many tasks a suite has, or 0 if it is not known."""
    return sum(TASK_COUNTS.values()) if suite == ALL_SUITES else TASK_COUNTS.get(suite, 0)
