"""Which env to build and how to score it. Importing this module loads no simulator."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

from grpo_probe.sim.libero import is_libero

LEROBOT_PREFIX = "lerobot:"
GOAL_SCORE = "goal_score"  # the field of a row that holds what a --goal function gave
ENDING = "how_it_ended"  # the part of an episode's outcome that is stored beside its row
METADATA_KEY = "grpo_probe"  # where an env's `metadata` holds its diagnostics
# How an episode's key gives its row in a policy call; see `Job.slot`.
SlotOrder: TypeAlias = Literal["strided", "packed", "by start"]


@dataclass(frozen=True)
class EnvConfig:
    env: str
    env_kwargs: dict[str, Any]
    episode_seconds: float | None
    reward: str
    success: str | None = None
    sends_last_observation: bool = False
    max_ticks: int | None = None
    tasks: dict[str, dict[str, Any]] = field(default_factory=dict)  # each one's own env_kwargs
    goal: str | None = None

    def for_task(self, task: str | None) -> "EnvConfig":
        if task is None:
            return self
        return replace(self, env_kwargs=self.env_kwargs | self.tasks[task], tasks={})

    def most_ticks(self, ticks_per_second: float | None) -> float:
        """The plan's own limit on an episode, which may be infinite."""
        limit = self.max_ticks or math.inf
        if self.episode_seconds is None or not ticks_per_second:
            return limit
        return min(limit, max(1, round(self.episode_seconds * ticks_per_second)))

    @property
    def may_render(self) -> bool:
        """Whether it is worth finding a graphics back end before the env is built."""
        words = f"{self.env_kwargs}".lower()
        hints = "camera", "pixel", "render", "image", "rgb"
        has_cameras = self.env.startswith(LEROBOT_PREFIX) or is_libero(self.env)
        return has_cameras or any(hint in words for hint in hints)


@dataclass(frozen=True)
class EnvInfo:
    """What a runner needs to know about an env that lives in another process."""

    action_dim: int
    action_range: tuple[tuple[float, ...], ...]  # the lows, then the highs
    ticks_per_second: float | None
    max_ticks: int | None
    observation_shapes: dict[str, tuple[int, ...]]
    observation_dtypes: dict[str, str]
    task_description: str | None
    diagnostics: Any  # as the env's metadata gives them, not yet validated
    stored_starts: int | None  # if it has N, seed n takes the stored start n mod N
    provenance: dict[str, str]  # the env's package and its renderer
    files: dict[str, str] = field(compare=False)  # the hashes of the user's files that it loaded
    # These four are of a batched simulator, whose slots all begin their episodes together.
    slots: int | None = None
    slot_order: SlotOrder = "strided"
    unkeyed_luck: tuple[str, ...] = ()  # what it draws that no seed fixes
    gpu: str | None = None  # the one that it runs on, if it says
    # The fields above are those of a suite's first task. This has every task's.
    suite: dict[str, "EnvInfo"] = field(default_factory=dict, compare=False)

    @property
    def instruction(self) -> str | None:
        """The one that every task states before its first reset, if there is such a one."""
        texts = {each.task_description for each in (self, *self.suite.values())}
        return self.task_description if len(texts) == 1 else None

    @property
    def common_action_range(self) -> tuple[tuple[float, ...], ...] | None:
        ranges = {each.action_range for each in (self, *self.suite.values())}
        return self.action_range if len(ranges) == 1 else None

    @property
    def longest_episode_ticks(self) -> int | None:
        limits = [each.max_ticks for each in (self, *self.suite.values())]
        return max(filter(None, limits)) if all(limits) else None

    @property
    def stored_starts_by_task(self) -> dict[str, int]:
        """For the tasks that store their starts. Without a suite, the task's name is empty."""
        tasks = self.suite or {"": self}
        return {task: each.stored_starts for task, each in tasks.items() if each.stored_starts}

    @property
    def has_cameras(self) -> bool:
        return any(len(shape) == 3 for shape in self.observation_shapes.values())
