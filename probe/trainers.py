"""The trainers that a probe can sample for: what each usually runs, and which heads it trains.

Checked against RLinf at a3816b5 and SimpleVLA-RL at 7c51662.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from grpo_probe.policies.protocols import Kind

TrainerName: TypeAlias = Literal["rlinf", "simplevla"]

_NO_SAMPLER: dict[Kind, str] = {
    "student": "it is a one-step flow head, with no log-prob for {} to train through",
    "plain": "it gives only actions, so the probe cannot run {}'s sampler on it",
}


@dataclass(frozen=True)
class Trainer:
    title: str
    plan: Mapping[str, Any]  # its usual values, under the plan's keys
    ticks: Mapping[Kind, int | None]  # a replan, for each kind that it trains; None is the chunk
    checkpoints: tuple[str, ...]  # the types of LeRobot policy that it has a model for

    def why_not(self, kind: Kind, checkpoint: str | None = None) -> str | None:
        """The reason that a head cannot be probed for this trainer, if there is one."""
        if checkpoint is not None and checkpoint not in self.checkpoints:
            return f"{self.title} has no {checkpoint} model"
        if kind in self.ticks:
            return None
        if len(self.ticks) == 1:
            return f"{self.title} trains only {next(iter(self.ticks))} heads"
        return _NO_SAMPLER[kind].format(self.title)


TRAINERS: dict[TrainerName, Trainer] = {
    "rlinf": Trainer(
        "RLinf",
        plan={
            "draws": 8,
            "temperatures": (1.6,),
            "solver": "onestep",
            "flow_steps": 4,
            "noise_levels": (0.5,),
            "std_scales": (1.0,),
        },
        ticks={"token": 8, "flow": 5, "gaussian": None},
        checkpoints=("pi0", "pi05"),
    ),
    "simplevla": Trainer(
        "SimpleVLA-RL",
        plan={"draws": 8, "temperatures": (1.6,)},
        ticks={"token": 8},
        checkpoints=(),
    ),
}
TRAINER_KEYS = frozenset(key for trainer in TRAINERS.values() for key in trainer.plan)


def plan_defaults(name: object) -> dict[str, Any]:
    """The defaults of a plan for that trainer. A name that is unknown has none."""
    return next((dict(each.plan) for known, each in TRAINERS.items() if known == name), {})
