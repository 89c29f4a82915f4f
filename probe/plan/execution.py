"""How a plan is run: the settings that change no row."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from grpo_probe.errors import InputError
from grpo_probe.probe.plan.collection import FULL_LOOK_SEEDS
from grpo_probe.probe.plan.training_budget import TrainingBudget
from grpo_probe.settings import Settings, flag_spelling, setting

_LONGEST_NAME = 255
_POLICY_TIMEOUT_SECONDS = 1800.0


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _with_short_names(folder: Path | None) -> Path | None:
    if folder is not None and max(map(len, os.fsencode(folder).split(b"/"))) > _LONGEST_NAME:
        raise ValueError(f"a folder's name may have {_LONGEST_NAME} bytes at most; shorten it")
    return folder


class WorkerSettings(Settings):
    """The simulator workers"""

    workers: Annotated[int, Field(ge=1, le=1024)] = setting(
        min(usable_cores(), 16),
        "Simulator processes. By default, one for each core, up to 16 and as memory allows.",
        example=4,
    )
    max_envs: Annotated[int, Field(ge=1, le=100_000)] | None = setting(
        None,
        "The most envs that are alive at once, on each Ray actor if there are any. By default, it "
        "follows from the free memory and the measured size of an env.",
        example=8,
    )
    timeout_seconds: Annotated[float, Field(gt=0, le=1e9)] = setting(
        120.0,
        "A simulator that spends this long on one reset or chunk has hung, and is replaced. A "
        "policy call that does stops the run; unless you set this, a policy gets "
        f"{_POLICY_TIMEOUT_SECONDS:g} s.",
    )

    @property
    def policy_timeout_seconds(self) -> float:
        """A large policy may rightly take minutes for a call, on a CPU or while it compiles."""
        is_set = "timeout_seconds" in self.model_fields_set
        return self.timeout_seconds if is_set else _POLICY_TIMEOUT_SECONDS


class FolderSettings(Settings):
    """The folder"""

    out: Annotated[Path | None, Field(strict=False), AfterValidator(_with_short_names)] = setting(
        None,
        "The folder to write. By default it is named from the settings, so that the same command "
        "resumes.",
        metavar="DIR",
        example="runs/my-run",
    )
    skip_oracles: bool = setting(
        False,
        "Leave out the quick checks of determinism before the first episode.",
        "negatable",
        example=True,
    )


class LearnabilitySettings(Settings):
    """The learnability reads"""

    learnability: Literal["auto", "all", "actions", "off"] = setting(
        "auto",
        "Which learnability reads to collect. auto gives a cell its gradient reads, or actions if "
        "it has no gradient, and samples the calls of a large head. all takes every read on every "
        "policy call. actions takes no gradient.",
    )
    gradient_batch: Annotated[int, Field(ge=1, le=4096)] | None = setting(
        None,
        "The policy calls that a read differentiates at once. By default 64, or 16 with cameras. "
        "A large head takes what fits, up to 16 on a GPU and 2 on a CPU. It is halved if memory "
        "runs out.",
        example=1,
    )
    until_sure: bool = setting(
        False,
        "Add seeds in stages, until each cell's decision is settled.",
        "negatable",
        example=True,
    )
    max_seeds: Annotated[int, Field(ge=2, le=100_000)] = setting(
        FULL_LOOK_SEEDS, "The most seeds that until-sure gives a cell."
    )

    @model_validator(mode="after")
    def _check_there_is_a_read(self) -> Self:
        if self.until_sure and self.learnability == "off":
            raise ValueError(
                "until-sure: it settles the learnability reads, so do not turn them off"
            )
        return self


class LongRunSettings(Settings):
    """Long runs"""

    budget_hours: Annotated[float, Field(gt=0)] | None = setting(
        None,
        "Stop after a cell, or a training's step, if more will not fit in this time. The same "
        "command goes on.",
        example=4,
    )
    ray: str | None = setting(
        None,
        "Run on a Ray cluster, or with local on a private one on this machine.",
        metavar="ADDRESS|local",
        example="local",
    )
    ray_actors: Annotated[int, Field(ge=1)] | None = setting(
        None, "Copies of the policy. By default, one for each GPU, or else each node.", example=8
    )
    ray_cpus: Annotated[int, Field(ge=1)] | None = setting(
        None, "The CPUs of each actor. By default, an even share.", example=12
    )
    ray_gpus: Annotated[float, Field(ge=0)] | None = setting(
        None, "The GPUs of each actor. By default one, if the cluster has any.", example=0.5
    )


EXECUTION_SECTIONS = (
    TrainingBudget,
    WorkerSettings,
    FolderSettings,
    LearnabilitySettings,
    LongRunSettings,
)


class Execution(
    LongRunSettings, LearnabilitySettings, FolderSettings, WorkerSettings, TrainingBudget
):
    """How a plan is run. None of this can change a row, so it may differ when a run resumes."""


_OF_THE_ADVICE = {
    *("bar", "live_threshold", "cost_floor", "allow_out_of_range"),
    *LearnabilitySettings.model_fields,
}
# The settings of `run` that do nothing in another command. A plan file may still hold them.
UNUSED_BY = {
    "train": _OF_THE_ADVICE,
    "verify": {
        *_OF_THE_ADVICE,
        *("effect", "knock_away", "train_episodes", "train_batch", "best_reward"),
        *FolderSettings.model_fields,
        *LongRunSettings.model_fields,
    },
}


def refuse_unused(command: str, keys: Iterable[str]) -> None:
    """Refuse flags or keywords of `run` that do nothing in this command."""
    unused = [flag_spelling(key) for key in keys if key in UNUSED_BY.get(command, ())]
    if unused:
        raise InputError(
            f"{', '.join(unused)}: this is for `run`, and does nothing in `{command}`; remove it."
        )
