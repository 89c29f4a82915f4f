"""training.json, which says what a folder trains, and which commands may go on with it."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, TypeAlias

from pydantic import BaseModel, ValidationError

from grpo_probe.errors import InputError, describe
from grpo_probe.moved_files import relocated
from grpo_probe.policies.trained import TRAINING_FILE, TRAINING_FORMAT, is_signed, sign
from grpo_probe.probe.analysis.forecast.summary import ProbeSummary
from grpo_probe.probe.plan.settings import NO_PART_OF_A_TRAINING, Plan
from grpo_probe.probe.store.folders import FolderKind, Identity
from grpo_probe.probe.store.training import has_results, is_training_folder, read_training
from grpo_probe.text import write_atomically
from grpo_probe.training.grpo.settings import TrainSettings

# Besides the training's own settings, these flags hold until another command gives them anew.
KeptFlag: TypeAlias = Literal[
    "effect", "knock_away", "train_episodes", "train_batch", "best_reward", "skip_oracles"
]
_HASH_DIGITS = 10


class FrozenTraining(BaseModel, ser_json_inf_nan="constants"):
    format: int = TRAINING_FORMAT
    plan: Plan  # it names only the policy that is trained
    settings: TrainSettings
    provenance: dict[str, Any]
    files: dict[str, str] = {}  # the hashes of what the user's code imported and opened
    stored_starts: dict[str, int] = {}  # by task, if the env has only so many
    # The rest changes no weight. It lets a later command judge the training as this one did.
    kept_flags: dict[KeptFlag, bool | int | float] = {}
    train_episodes: int | None = None  # the budget to forecast for
    train_batch: int | None = None
    best_reward: float | None = None
    probe: ProbeSummary | None = None  # of the untrained policy, from its run or else its own
    probe_showed_a_signal: bool = False
    goal_effect: float | None = None  # as that run had it

    @property
    def identity(self) -> Identity:
        settings = self.settings.model_dump(exclude=TrainSettings.keys_that("may change"))
        provenance = self.provenance | {"stored starts": self.stored_starts}
        return Identity(self.plan, settings, provenance, self.files)


def load_training(folder: Path) -> FrozenTraining:
    """A folder's training.json, with the files that it names where they are now."""
    path = folder / TRAINING_FILE
    try:
        stored = FrozenTraining.model_validate_json(json.dumps(read_training(folder)))
    except ValidationError:
        raise InputError(f"{path} is damaged; restore it.") from None
    names = {each: relocated(each, path) for each in stored.plan.references}
    return stored.model_copy(update={"plan": stored.plan.renamed(names)})


def save_training(frozen: FrozenTraining, folder: Path, log: Callable[[str], None]) -> None:
    """Write training.json, signed as this user's own."""
    stored = json.loads(frozen.model_dump_json())
    try:
        if frozen.plan.trust_remote_code and is_training_folder(folder) and has_results(folder):
            # Needless consent does not make one's own training somebody else's.
            stored["plan"]["trust_remote_code"] = not is_signed(folder)
        stored["signature"] = sign(stored["plan"], folder)
    except OSError as error:
        log(
            f"Warning: {folder} cannot be signed as yours ({describe(error)}), so it will need "
            "--trust-remote-code as a policy. XDG_STATE_HOME says where the key is kept."
        )
    write_atomically(folder / TRAINING_FILE, json.dumps(stored, indent=2))


def live_settings_in(out: object) -> dict[str, Any]:
    """The settings that name a live object, if `out` is a training folder."""
    if isinstance(out, str | Path) and is_training_folder(Path(out).expanduser()):
        return load_training(Path(out).expanduser()).plan.live_settings
    return {}


class TrainingFolder(FolderKind):
    """The folder of a training, whose cell is of this family."""

    noun, identity_file = "training", TRAINING_FILE

    def __init__(self, family: str | None) -> None:
        self._unused_keys = set(NO_PART_OF_A_TRAINING)
        if family != "flow":
            self._unused_keys |= {"solver", "flow_steps"}

    def identity(self, folder: Path) -> Identity:
        return load_training(folder).identity

    def has_results(self, folder: Path) -> bool:
        return has_results(folder)

    def files_in_the_way(self, folder: Path) -> list[str]:
        return [path.name for path in folder.glob("[!.]*")]

    def keys_that_may_change(self, stored: Plan, present: Plan) -> set[str]:
        return self._unused_keys

    def default_for(self, frozen: FrozenTraining) -> Path:
        """A folder in runs/ that holds this training, or else a new one that is named from it."""
        name = self._name_of(frozen)
        named = Path("runs", name)
        if named.exists():
            return named
        # A name holds a hash of paths, so it is another once the project has moved.
        for folder in sorted(named.parent.glob(f"train-{'[0-9a-f]' * _HASH_DIGITS}*")):
            with suppress(InputError):  # another folder's damage is no concern of this training's
                if self._name_of(load_training(folder)) == name:
                    return folder
        return named

    def _name_of(self, frozen: FrozenTraining) -> str:
        plan = frozen.plan.model_dump(mode="json", exclude=self._unused_keys)
        text = json.dumps([plan, frozen.identity.settings], sort_keys=True)
        return f"train-{hashlib.sha256(text.encode()).hexdigest()[:_HASH_DIGITS]}"
