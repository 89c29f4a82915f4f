"""The training folder: what identifies it, and what it holds."""

import hashlib
from pathlib import Path

from pydantic import ValidationError

from grpo_probe.errors import InputError
from grpo_probe.moved_files import relocated
from grpo_probe.policies.trained import HEAD_FILE, TRAINING_FILE, base_of
from grpo_probe.probe.folders import FolderKind, Identity
from grpo_probe.probe.methods import DEFAULT_METHOD
from grpo_probe.probe.plan import Plan
from grpo_probe.training.grpo.results import RESULT_FILE, FrozenTraining
from grpo_probe.training.grpo.settings import TrainSettings

STATE_FILE = "state.safetensors"
LOG_FILE = "log.jsonl"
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


def identity_of(frozen: FrozenTraining) -> Identity:
    settings = frozen.settings.model_dump(exclude=_MAY_CHANGE)
    provenance = frozen.provenance | {"stored starts": frozen.stored_starts}
    return Identity(frozen.plan, settings, provenance, frozen.files)


def name_of(settings: TrainSettings) -> str:
    """The default method is left out, so that its folders keep the names that they had."""
    unnamed = _MAY_CHANGE | ({"method"} if settings.method == DEFAULT_METHOD else set())
    return hashlib.sha256(settings.model_dump_json(exclude=unnamed).encode()).hexdigest()[:6]


def check_not_past(folder: Path, steps: int) -> None:
    log = folder / LOG_FILE
    if log.exists() and (done := len(log.read_bytes().splitlines())) > steps:
        raise InputError(f"steps: {folder} has done {done} already; give that many or more.")
