"""The pick-place task as LeRobot's `--env.type=pick_place`."""

from dataclasses import dataclass
from typing import Any

from lerobot.envs.configs import EnvConfig

from grpo_probe.sim.bundled import BUNDLED_TASK
from grpo_probe.sim.pick_place import env as pick_place
from grpo_probe.sim.pick_place import so101


@EnvConfig.register_subclass("pick_place")
@dataclass
class PickPlaceConfig(EnvConfig):  # type: ignore[misc]
    task: str = "PickPlace-v0"
    fps: int = BUNDLED_TASK.ticks_per_second
    episode_length: int = BUNDLED_TASK.plan["episode_seconds"] * BUNDLED_TASK.ticks_per_second
    image_size: int = pick_place.IMAGE_SIZE

    def sim_settings(self) -> dict[str, Any]:
        keywords = {
            "cameras": True,
            "image_size": self.image_size,
            "max_episode_steps": self.episode_length,
        }
        return {
            "type": "gym",
            "task": self.task,
            "fps": self.fps,
            "state_names": so101.FEATURE_NAMES,
            "action_names": so101.FEATURE_NAMES,
            "kwargs": {
                "gym_id": BUNDLED_TASK.id,
                "gym_kwargs": keywords,
                "instruction": pick_place.PickPlaceEnv.task_description,
            },
        }
