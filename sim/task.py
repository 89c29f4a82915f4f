"""Which env to run and how to score it. Naming a task loads no simulator."""

from dataclasses import dataclass, field
from typing import Any

PICK_PLACE_ID = "grpo_probe/PickPlace-v0"
PICK_PLACE_REWARD = "progress_final_cm"
PICK_PLACE_SECONDS = 30
PICK_PLACE_TICKS_PER_SECOND = 30


@dataclass(frozen=True)
class Task:
    env: str = PICK_PLACE_ID
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    episode_seconds: float | None = PICK_PLACE_SECONDS
    reward: str = PICK_PLACE_REWARD


@dataclass(frozen=True)
class EnvFacts:
    """What a runner needs to know of an env that lives in another process."""

    action_dim: int
    ticks_per_second: float | None
    observation_shapes: dict[str, tuple[int, ...]]
