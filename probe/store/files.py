"""The files of a run folder, and the small ones' formats. The plan's version covers the rows."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias, TypeVar, get_args

from pydantic import BaseModel, JsonValue, ValidationError, field_validator

from grpo_probe.errors import InputError
from grpo_probe.moved_files import relocated
from grpo_probe.policies.trained import TRAINING_FILE
from grpo_probe.probe.checks import Check
from grpo_probe.probe.plan.execution import Execution
from grpo_probe.probe.plan.frozen import RUN_FORMAT, FrozenPlan
from grpo_probe.probe.store.migrations import migrated
from grpo_probe.probe.table import LostEpisode
from grpo_probe.probe.trainers.config import TrainerConfig
from grpo_probe.tabular.limits import read_at_most

PLAN_FILE = "plan.json"
ROWS_FILE = "rows.jsonl"
ENDINGS_FILE = "endings.jsonl"
READS_FILE = "reads.json"
ORACLES_FILE = "oracles.json"
LOST_FILE = "lost.json"
# Episodes are appended here as they are lost, and move to LOST_FILE when the run ends.
LOST_JOURNAL = ".lost.jsonl"
VECTORS_FOLDER = "vectors"
COLLECTION_FILE = "learnability.json"
COORDINATES_FILE = "coordinates.json"
TIME_FILE = "time.json"
EXECUTION_FILE = "execution.json"
TRAINER_CONFIG_FILE = "trainer_config.json"
REPORT_FILE = "report.html"
OVERVIEW_FILE = "probe.png"
FIGURES_FOLDER = "figures"
RESULT_FILES = (
    ROWS_FILE,
    ENDINGS_FILE,
    READS_FILE,
    ORACLES_FILE,
    LOST_FILE,
    LOST_JOURNAL,
    VECTORS_FOLDER,
    COLLECTION_FILE,
    COORDINATES_FILE,
    TIME_FILE,
    EXECUTION_FILE,
    TRAINER_CONFIG_FILE,
    REPORT_FILE,
    OVERVIEW_FILE,
    FIGURES_FOLDER,
)

_MAX_BYTES = 256 << 20
_MachineKey: TypeAlias = Literal[
    "workers",
    "max_envs",
    "timeout_seconds",
    "skip_oracles",
    "gradient_batch",
    "budget_hours",
    "ray",
    "ray_actors",
    "ray_cpus",
    "ray_gpus",
]
# Any other setting of `Execution` shapes the result, so a folder remembers it. The trainer's config
# has a file of its own.
_NOT_REMEMBERED = {*get_args(_MachineKey), "out", "trainer_config"} - {
    "skip_oracles",
    "gradient_batch",
}
_Stored = TypeVar("_Stored", bound=BaseModel)


class Verification(BaseModel):
    """What the oracles found."""

    format: Literal[1] = 1
    oracles: list[Check]
    # For a stack that is not bit-exact: each cell's spread between repeats of identical keys.
    noise_floor: dict[str, float] | None = None

    @property
    def passed(self) -> bool:
        return all(oracle.status != "failed" for oracle in self.oracles)

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        """The result that a run folder holds, if its oracles have run."""
        return _load_if_there(cls, folder / ORACLES_FILE)


class _Versioned(BaseModel):
    format: int


class LostEpisodes(BaseModel):
    format: Literal[1] = 1
    episodes: list[LostEpisode]


class TimeSpent(BaseModel):
    """The wall time of the oracles and episodes, over every command that added a row."""

    format: Literal[1] = 1
    seconds: float
    rollouts: int = 0  # the episodes that were timed on their own, with their reads
    rollout_seconds: float = 0.0


class HowItRan(BaseModel):
    """The settings of a run that are not in its plan."""

    format: Literal[3] = 3
    # The last command's, which suit its machine. The commands that a result suggests repeat them.
    settings: dict[_MachineKey, bool | int | float | str] = {}
    asked: dict[str, JsonValue] = {}  # by any command; they hold until another gives them anew
    flags: list[str] = []  # those of `asked` that a flag gave, and not a plan file
    train_episodes: int | None = None  # the last that any command or trainer's config gave
    train_batch: int | None = None  # likewise
    best_reward: float | None = None  # of the plan's reward
    named: list[str] = []  # of the reward and the effect, those that the user gave

    @classmethod
    def of(cls, execution: Execution) -> Self:
        machine = execution.model_dump(include=set(get_args(_MachineKey)), exclude_unset=True)
        return cls(
            settings={k: v for k, v in machine.items() if v is not None and v is not False},
            asked=execution.model_dump(mode="json", exclude_unset=True, exclude_none=True),
            train_episodes=execution.train_episodes,
            train_batch=execution.train_batch,
            best_reward=execution.best_reward,
        )

    @field_validator("asked")
    @classmethod
    def _only_what_is_remembered(cls, asked: dict[str, JsonValue]) -> dict[str, JsonValue]:
        """A folder from elsewhere must not choose a cluster to connect to, or where to write."""
        return {key: value for key, value in asked.items() if key not in _NOT_REMEMBERED}


def load_how_it_ran(folder: Path) -> HowItRan:
    path = folder / EXECUTION_FILE
    return _load_if_there(HowItRan, path) or HowItRan.model_validate(migrated(path, {}))


def load_stored_config(folder: Path) -> TrainerConfig | None:
    """What the run was told of the user's trainer, by the last --trainer-config."""
    return _load_if_there(TrainerConfig, folder / TRAINER_CONFIG_FILE)


def load_machine_settings(folder: Path) -> dict[str, Any]:
    return {str(key): value for key, value in load_how_it_ran(folder).settings.items()}


def load_time_spent(folder: Path) -> TimeSpent | None:
    """None if the folder has no record of it."""
    return _load_if_there(TimeSpent, folder / TIME_FILE)


def load_lost(folder: Path) -> list[LostEpisode]:
    return in_order_of_keys(_lost_as_stored(folder))


def in_order_of_keys(episodes: list[LostEpisode]) -> list[LostEpisode]:
    """No resume changes that order, and nor does which worker failed first."""
    return sorted(episodes, key=lambda each: (each.seed, each.task or "", each.cell, each.draw))


def _lost_as_stored(folder: Path) -> list[LostEpisode]:
    if (folder / LOST_JOURNAL).exists():  # the run is going on, or was killed
        *whole_lines, _ = (folder / LOST_JOURNAL).read_bytes().split(b"\n")
        return [_parse(LostEpisode, folder / LOST_JOURNAL, line) for line in whole_lines]
    stored = _load_if_there(LostEpisodes, folder / LOST_FILE)
    return stored.episodes if stored else []


def refuse_newer_format(path: Path, content: bytes, newest: int) -> None:
    """A later release's file must not be taken for a damaged one, and replaced."""
    with suppress(ValidationError):
        if (found := _Versioned.model_validate_json(content).format) > newest:
            raise InputError(f"{path}: format {found} is not known here; upgrade grpo-probe.")


def _load_if_there(model: type[_Stored], path: Path) -> _Stored | None:
    return _parse(model, path) if path.exists() else None


def _parse(model: type[_Stored], path: Path, part: bytes | None = None) -> _Stored:
    try:
        content = json.loads(part or read_at_most(path, _MAX_BYTES, "this file"))
        return model.model_validate(migrated(path, content))
    except (OSError, ValueError, TypeError, RecursionError):
        raise InputError(f"{path} cannot be read; upgrade grpo-probe, or delete it.") from None


def refuse_a_training_folder(folder: Path) -> None:
    if (folder / TRAINING_FILE).is_file() and not (folder / PLAN_FILE).exists():
        raise InputError(
            f"{folder} holds a training, and no run. Give it to train or audit, or give it to run "
            "as --policy."
        )


def load_plan(folder: Path) -> FrozenPlan:
    path = folder / PLAN_FILE
    refuse_a_training_folder(folder)
    try:
        stored = json.loads(read_at_most(path, _MAX_BYTES, "a run's plan"))
        if isinstance(stored, dict) and stored.get("format", RUN_FORMAT) != RUN_FORMAT:
            raise InputError(
                f"{path}: format {stored['format']} is not known here; upgrade grpo-probe."
            )
        frozen = FrozenPlan.model_validate(migrated(path, stored))
        return frozen.renamed({each: relocated(each, path) for each in frozen.plan.references})
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}; name a folder that `grpo-probe run` wrote."
        ) from None
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"{'.'.join(map(str, first['loc'])) or 'top level'}: {first['msg']}"
    except (ValueError, RecursionError) as error:
        problem = str(error)
    raise InputError(f"{path} is not a run's plan ({problem}); restore it, or use another folder.")


def run_folder_of(path: Path) -> Path | None:
    """The run folder that a path names, either itself or through one of its files."""
    folder = path.parent if path.name in (ROWS_FILE, PLAN_FILE, READS_FILE) else path
    return folder if (folder / PLAN_FILE).is_file() else None
