"""How an episode's actions lay against the env's range, which shows a mismatch of units."""

from typing import Any

import numpy as np

from grpo_probe.arrays import Array

# An action value is stray if more than this share of its ticks lie beyond so many times the range.
_STRAY_SHARES = {2: 0.5, 10: 0.1}


def range_measures(actions: Array, low: Array, high: Array) -> dict[str, Any]:
    """The row's fields for (ticks, action_dim) actions. `stray_action` is there only if one is."""
    half_range = high / 2 - low / 2
    beyond = {}
    with np.errstate(over="ignore"):
        for times in _STRAY_SHARES:
            margin = (times - 1) * half_range
            beyond[times] = (actions < low - margin) | (actions > high + margin)
    measures: dict[str, Any] = {
        "out_of_range_fraction": int(beyond[2].sum()) / actions.size,
        "at_limit_fraction": int(((actions <= low) | (actions >= high)).sum()) / actions.size,
        "saturated": bool(((actions == low) | (actions == high)).all()),
    }
    is_stray = np.any([beyond[n].mean(axis=0) > most for n, most in _STRAY_SHARES.items()], axis=0)
    if is_stray.any():
        index = int(is_stray.argmax())
        measures["stray_action"] = (
            f"action value {index + 1} of {len(low)} (index {index}) ran from "
            f"{actions[:, index].min():.3g} to {actions[:, index].max():.3g}, where the env takes "
            f"{low[index]:.3g} to {high[index]:.3g}"
        )
    return measures
