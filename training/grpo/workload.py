"""How many episodes and updates a pilot takes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from grpo_probe.probe.plan.cells import Cell
from grpo_probe.training.grpo.rig import Rig
from grpo_probe.training.grpo.settings import TrainSettings


class Workload(NamedTuple):
    steps: int
    training_episodes: int
    evaluation_episodes: int

    @property
    def episodes(self) -> int:
        return self.training_episodes + self.evaluation_episodes


def cells_to_evaluate(rig: Rig, settings: TrainSettings) -> list[Cell]:
    """The trained cell, and then its usual evaluation."""
    anchors = [each for each in rig.stack.frozen.cells if each.name == rig.cell.anchor]
    return list(dict.fromkeys([rig.cell, *anchors * (not settings.skip_anchor)]))


def workload(rig: Rig, settings: TrainSettings, arms: Sequence[range]) -> Workload:
    """`arms` holds the steps still to take in the training, and then those in its control."""
    steps, every = sum(map(len, arms)), settings.eval_every
    points = 0
    if every:
        points += arms[0].start == 0
        points += sum(math.ceil(arm.stop / every) - max(arm.start - 1, 0) // every for arm in arms)
    # Before and after in each cell, the control, and the best weights, which may be the last.
    finals = (
        2 * len(cells_to_evaluate(rig, settings)) + settings.control + (0 < every < arms[0].stop)
    )
    held_out = len(rig.starts.held_out(settings.held_out_seeds))
    batch = settings.groups * rig.plan.draws
    # One more batch shows what an arm's last update did.
    evaluated = points * settings.validation_seeds + finals * held_out + len(arms) * batch
    return Workload(steps, steps * batch, evaluated)
