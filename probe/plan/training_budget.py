"""The settings that describe the training which `run`, `read` and `train` forecast."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, FiniteFloat

from grpo_probe.settings import Settings, setting

USUAL_TRAIN_EPISODES = 25_000


class TrainingBudget(Settings):
    """The forecast"""

    trainer_config: Annotated[Path | None, Field(strict=False)] = setting(
        None,
        "Your own RLinf config. The probe takes the checkpoint, the tasks, the sampler and the "
        "budget from it, under any flags that you give, and its overrides hold only what should "
        "change. A stored run keeps its own plan.",
        metavar="FILE",
        example="config/libero_10_grpo_openpi.yaml",
    )
    train_episodes: Annotated[int, Field(ge=1, le=10**12)] | None = setting(
        None,
        "The training budget to forecast for, in episodes. By default, the one that the run was "
        f"given, or else {USUAL_TRAIN_EPISODES:,}.",
        example=100_000,
    )
    train_batch: Annotated[int, Field(ge=2, le=10**9)] | None = setting(
        None,
        "The episodes in one iteration of your trainer. By default, those of its config, or else "
        "its usual number.",
        example=512,
    )
    best_reward: FiniteFloat | None = setting(
        None,
        "The most that an episode can earn, if you know it. No forecast then passes it.",
        metavar="X",
        example=3.0,
    )
