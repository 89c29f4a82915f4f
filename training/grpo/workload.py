"""How many episodes and updates a pilot takes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from grpo_probe.training.grpo.settings import TrainSettings
from grpo_probe.training.grpo.training_setup import TrainingSetup


class Workload(NamedTuple):
    steps: int
    training_episodes: int
    evaluation_episodes: int

    @property
    def episodes(self) -> int:
        return self.training_episodes + self.evaluation_episodes


def workload(setup: TrainingSetup, settings: TrainSettings, arms: Sequence[range]) -> Workload:
    """The work that is left. `arms` holds the steps to take in the training, then its control's."""
    every = settings.eval_every
    curve_points = 0
    cells = len(setup.cells_to_evaluate(settings.skip_anchor))
    held_out_passes = 2 * cells * (1 + len(setup.watched) / len(setup.plan.tasks))  # twice each
    if settings.control:
        held_out_passes += 1
    if every:
        for arm in arms:
            curve_points += math.ceil(arm.stop / every) - max(arm.start - 1, 0) // every
        if arms[0].start == 0:  # the untrained weights
            curve_points += 1
        if every < arms[0].stop:  # the best weights may be other than the last
            held_out_passes += cells
    steps, batch = sum(map(len, arms)), settings.groups * setup.plan.draws
    evaluated = (
        curve_points * cells * settings.validation_seeds
        + round(held_out_passes * len(setup.starts.held_out(settings.held_out_seeds)))
        + len(arms) * batch  # one more batch shows what an arm's last update did
    )
    return Workload(steps, steps * batch, evaluated)
