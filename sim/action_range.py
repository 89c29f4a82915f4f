"""How episodes' actions lay against the env's range, which shows a mismatch of units."""

from typing import Any

import numpy as np

from grpo_probe.arrays import Array

# An action value is stray if more than this share of its ticks lie beyond so many times the range.
_STRAY_SHARES = {2: 0.5, 10: 0.1}


def range_measures(actions: Array, low: Array, high: Array) -> list[dict[str, Any]]:
    """Each row's fields, from (episodes, ticks, action_dim) actions.

    `stray_action` is there only if one is.
    """
    half_range = high / 2 - low / 2
    beyond = {}
    with np.errstate(over="ignore"):
        for times in _STRAY_SHARES:
            margin = (times - 1) * half_range
            beyond[times] = (actions < low - margin) | (actions > high + margin)
    columns = {
        "out_of_range_fraction": beyond[2].mean(axis=(1, 2)),
        "at_limit_fraction": ((actions <= low) | (actions >= high)).mean(axis=(1, 2)),
        "saturated": ((actions == low) | (actions == high)).all(axis=(1, 2)),
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    measures = [dict(zip(columns, row, strict=True)) for row in rows]
    if not beyond[2].any():
        return measures
    is_stray = np.any([beyond[n].mean(axis=1) > most for n, most in _STRAY_SHARES.items()], axis=0)
    for episode in np.flatnonzero(is_stray.any(axis=1)):
        index = int(is_stray[episode].argmax())
        values = actions[episode, :, index]
        measures[episode]["stray_action"] = (
            f"action value {index + 1} of {len(low)} (index {index}) ran from {values.min():.3g} "
            f"to {values.max():.3g}, where the env takes {low[index]:.3g} to {high[index]:.3g}"
        )
    return measures
