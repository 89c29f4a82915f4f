"""Which env to run and how to score it. Naming a task loads no simulator."""

from dataclasses import dataclass, field
from typing import Any

LEROBOT_PREFIX = "lerobot:"
PICK_PLACE_ID = "grpo_probe/PickPlace-v0"
PICK_PLACE_REWARD = "progress_final_cm"
PICK_PLACE_CAMERAS = ("top", "wrist")
PICK_PLACE_SECONDS = 30
PICK_PLACE_TICKS_PER_SECOND = 30


@dataclass(frozen=True)
class Task:
    env: str = PICK_PLACE_ID
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    episode_seconds: float | None = PICK_PLACE_SECONDS
    reward: str = PICK_PLACE_REWARD
    success: str | None = None
    shows_ending: bool = False  # whether an episode's last observation is sent too

    @property
    def may_render(self) -> bool:
        """Whether it is worth finding a graphics back end before the env is built."""
        words = f"{self.env_kwargs}".lower()
        hints = "camera", "pixel", "render", "image", "rgb"
        return self.env.startswith(LEROBOT_PREFIX) or any(hint in words for hint in hints)


@dataclass(frozen=True)
class EnvFacts:
    """What a runner needs to know of an env that lives in another process."""

    action_dim: int
    ticks_per_second: float | None
    max_ticks: int | None
    observation_shapes: dict[str, tuple[int, ...]]
    task_description: str | None
    provenance: dict[str, str]  # the env's package and its renderer
