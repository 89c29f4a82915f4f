"""The training folder: what identifies it, and what it holds."""

import hashlib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from grpo_probe.errors import InputError
from grpo_probe.moved_files import relocated
from grpo_probe.policies.trained import HEAD_FILE, TRAINING_FILE, base_of
from grpo_probe.probe.methods import DEFAULT_METHOD
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.store.folders import FolderKind, Identity
from grpo_probe.training.grpo.results import RESULT_FILE, FrozenTraining
from grpo_probe.training.grpo.settings import TrainSettings

STATE_FILE = "state.safetensors"
LOG_FILE = "log.jsonl"
BEST_FILE = "best.safetensors"
EVALUATIONS_FILE = "evaluations.json"
CONTROL_FOLDER = "control"
EXPORT_FOLDER = "export"
_MAY_CHANGE = TrainSettings.keys_that("may change")


class _TrainingFolder(FolderKind):
    noun, identity_file = "training", TRAINING_FILE

    def identity(self, folder: Path) -> Identity:
        return identity_of(load_training(folder))

    def has_results(self, folder: Path) -> bool:
        return any((folder / name).exists() for name in (STATE_FILE, HEAD_FILE, RESULT_FILE))

    def files_in_the_way(self, folder: Path) -> list[str]:
        return [path.name for path in folder.glob("[!.]*")]

    def keys_that_may_change(self, stored: Plan, present: Plan) -> set[str]:
        return set()


TRAINING_FOLDER = _TrainingFolder()


def load_training(folder: Path) -> FrozenTraining:
    """With its files where they are now."""
    base_of(str(folder))  # it refuses a format that is not known
    try:
        stored = FrozenTraining.model_validate_json((path := folder / TRAINING_FILE).read_bytes())
    except ValidationError:
        raise InputError(f"{folder / TRAINING_FILE} is damaged; restore it.") from None
    names = {each: relocated(each, path) for each in stored.plan.references}
    return stored.model_copy(update={"plan": stored.plan.renamed(names)})


def live_settings_in(out: object) -> dict[str, Any]:
    """Those of the training that `out` holds, if it is the folder of one."""
    if isinstance(out, str | Path) and (Path(out).expanduser() / TRAINING_FILE).is_file():
        return load_training(Path(out).expanduser()).plan.live_settings
    return {}


def identity_of(frozen: FrozenTraining) -> Identity:
    settings = frozen.settings.model_dump(exclude=_MAY_CHANGE)
    provenance = frozen.provenance | {"stored starts": frozen.stored_starts}
    return Identity(frozen.plan, settings, provenance, frozen.files)


def name_of(settings: TrainSettings) -> str:
    """Later settings are left out while unused, so that earlier folders keep their names."""
    unnamed = _MAY_CHANGE | ({"method"} if settings.method == DEFAULT_METHOD else set())
    unnamed |= {"target_kl"} if settings.target_kl is None else set()
    return hashlib.sha256(settings.model_dump_json(exclude=unnamed).encode()).hexdigest()[:6]


def default_rate_of_format_1(family: str | None, is_large: bool) -> float:
    """A folder of that format has this rate in its name, unless it was given one."""
    return 5e-6 if is_large else 2e-5 if family == "flow" else 2e-4


def check_not_past(folder: Path, steps: int) -> None:
    log = folder / LOG_FILE
    if log.exists() and (done := len(log.read_bytes().splitlines())) > steps:
        raise InputError(f"steps: {folder} has done {done} already; give that many or more.")
