"""How GRPO trainers turn groups of rewards into advantages, and which groups they drop."""

from dataclasses import dataclass

import numpy as np

from grpo_probe.arrays import Array
from grpo_probe.probe.analysis import statistics

SUCCESS_BAND = (0.1, 0.9)
RLPR_BETA = 0.5
RLPR_DECAY = 0.99


@dataclass(frozen=True)
class Preset:
    epsilon: float
    std_over_batch: bool = False  # at ddof 0; otherwise each group's own, at ddof 1
    success_band: bool = False


PRESETS = {
    "verl": Preset(1e-6),
    "trl": Preset(1e-4),
    "simplevla": Preset(1e-6, success_band=True),
    "rlinf": Preset(1e-6, success_band=True),
    "flow-grpo": Preset(1e-4, std_over_batch=True),
}


def advantages(rewards: Array, group: Array, preset: Preset) -> Array:
    """(rows,) advantages. `group` numbers the rows' groups from 0, in order."""
    std = (
        rewards.std() if preset.std_over_batch else statistics.group_stds(rewards, group, 1)[group]
    )
    return np.asarray(statistics.deviations(rewards, group) / (std + preset.epsilon))


def in_success_band(success_rates: Array) -> Array:
    low, high = SUCCESS_BAND
    return np.asarray((success_rates >= low) & (success_rates <= high))


def passes_rlpr(stds: Array, running_mean_std: float) -> Array:
    return np.asarray((stds > 0) & (stds >= RLPR_BETA * running_mean_std))
