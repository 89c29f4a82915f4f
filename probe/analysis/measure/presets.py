"""How GRPO trainers turn groups of rewards into advantages, and which groups they drop."""

import numpy as np

from grpo_probe.arrays import Array
from grpo_probe.probe.analysis.measure import statistics
from grpo_probe.probe.trainers.trainer import SUCCESS_BAND, Preset

RLPR_BETA = 0.5
RLPR_DECAY = 0.99


def advantages(rewards: Array, group: Array, preset: Preset) -> Array:
    """(rows,) advantages. `group` numbers the rows' groups from 0, in order."""
    std = (
        rewards.std() if preset.std_over_batch else statistics.group_stds(rewards, group, 1)[group]
    )
    return np.asarray(statistics.deviations(rewards, group) / (std + preset.epsilon))


def in_success_band(success_rates: Array, band: tuple[float, float] = SUCCESS_BAND) -> Array:
    low, high = band
    return np.asarray((success_rates >= low) & (success_rates <= high))


def passes_rlpr(stds: Array, running_mean_std: float) -> Array:
    return np.asarray((stds > 0) & (stds >= RLPR_BETA * running_mean_std))
