"""The bundled task. Importing this package registers `grpo_probe/PickPlace-v0` with Gymnasium."""

from grpo_probe.sim.bundled import BUNDLED_TASK
from grpo_probe.sim.pick_place.env import PickPlaceEnv

__all__ = ["PickPlaceEnv"]

BUNDLED_TASK.register()
