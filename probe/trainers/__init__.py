"""The trainers to hand off to. To add one, write its file and list it in TRAINERS."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from grpo_probe.errors import InputError
from grpo_probe.probe.trainers import own, rlinf, simplevla
from grpo_probe.probe.trainers.config import TrainerConfig
from grpo_probe.probe.trainers.pace import Schedule
from grpo_probe.probe.trainers.trainer import Preset, Trainer

_ALL: tuple[Trainer, ...] = (
    rlinf.Rlinf(),
    simplevla.SimpleVla(),
)
TRAINERS = {each.name: each for each in _ALL}
TRAINER_KEYS = frozenset(key for trainer in _ALL for key in trainer.plan)
# Those of the trainers above, and of some that only `train` and the report imitate.
PRESETS = {
    "verl": Preset(1e-6),
    "trl": Preset(1e-4),
    **{each.name: each.preset for each in reversed(_ALL)},
    "flow-grpo": Preset(1e-4, std_over_batch=True),
}

if TYPE_CHECKING:
    TrainerName: TypeAlias = str
    PresetName: TypeAlias = str
else:
    TrainerName, PresetName = Literal[tuple(TRAINERS)], Literal[tuple(PRESETS)]


def load_trainer_config(path: Path | None, trainer: object = None) -> TrainerConfig | None:
    """Without a trainer's name, it is the first trainer's."""
    return None if path is None else TRAINERS.get(str(trainer), _ALL[0]).read_config(path)


def schedule_for(
    trainer: Trainer | None, is_large: bool, family: str | None, draws: int, batch: int | None
) -> Schedule:
    """With no trainer named, a large policy is bound for RLinf, and any other for our own."""
    if batch is not None and batch < draws:
        raise InputError(f"train-batch: it counts episodes, so give at least a group's {draws}.")
    if trainer is None and not is_large:
        return Schedule(own.NAME, own.PACE, batch or own.GROUPS_A_STEP * draws)
    trainer = trainer or TRAINERS[rlinf.Rlinf.name]
    return Schedule(trainer.name, trainer.pace, batch or trainer.usual_batch(family))


def plan_defaults(name: object) -> dict[str, Any]:
    """The defaults of a plan for that trainer. A name that is unknown has none."""
    return next((dict(each.plan) for each in _ALL if each.name == name), {})
