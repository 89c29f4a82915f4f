"""Stop at the end of a cell if the rest of the plan will not fit in the time budget."""

import time
from collections.abc import Mapping

from grpo_probe.errors import first_few
from grpo_probe.text import duration


class TimeBudget:
    """The time that one command may take. `started` is a reading of the monotonic clock."""

    def __init__(self, seconds: float, started: float) -> None:
        self._seconds = seconds
        self._started = started
        self._timed_episodes = 0
        self._timed_s = 0.0

    @property
    def has_a_pace(self) -> bool:
        return self._timed_episodes > 0

    def record_pace(self, episodes: int, seconds: float) -> None:
        self._timed_episodes += episodes
        self._timed_s += seconds

    def reason_to_stop(self, episodes_left: Mapping[str, int]) -> str | None:
        """A line for the log if these episodes, by cell in running order, will not fit."""
        projected_s = time.monotonic() - self._started
        fitting = []
        for name, episodes in episodes_left.items():
            projected_s += episodes * self._timed_s / max(self._timed_episodes, 1)
            if projected_s <= self._seconds:
                fitting.append(name)
        if projected_s <= self._seconds or not episodes_left:
            return None
        return (
            f"Stopping: at this pace the plan takes {duration(projected_s)}, and the budget is "
            f"{duration(self._seconds)}. Of the cells left, {first_few(fitting, 12) or 'none'} "
            f"would fit; all would with --budget-hours {1.2 * projected_s / 3600:.2g}."
        )
