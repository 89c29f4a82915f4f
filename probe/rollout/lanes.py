"""Lanes make rows bit-identical however a run is scheduled.

A batched kernel rounds a row differently at another batch size or in another slot of the batch,
and contact magnifies that into another episode. The values in the other slots make no difference.
So every call has the plan's width, and each episode has one slot, which follows from its key. The
episodes that share a slot form a lane.
"""

from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np

from grpo_probe.arrays import Array
from grpo_probe.probe.rollout.episode import Job


class Lanes:
    """Which of one cell's jobs are yet to start, by slot. A job is known by its place."""

    def __init__(self, jobs: Sequence[Job], width: int) -> None:
        self.slots = [job.slot(width) for job in jobs]
        self.in_flight = np.zeros(width, int)
        self._waiting: dict[int, deque[int]] = {}  # of the lanes that have any
        for place, slot in enumerate(self.slots):
            self._waiting.setdefault(slot, deque()).append(place)

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting)

    def slots_to_refill(self) -> Iterator[int]:
        """The emptiest first. Among those, the jobs' order keeps the tasks in flight few."""
        while self._waiting:
            in_flight = self.in_flight.tolist()
            fewest = min(in_flight[slot] for slot in self._waiting)
            emptiest = [slot for slot in self._waiting if in_flight[slot] == fewest]
            yield from sorted(emptiest, key=lambda slot: self._waiting[slot][0])

    def start(self, slot: int) -> int:
        """Take the next job of a lane."""
        place = self._waiting[slot].popleft()
        if not self._waiting[slot]:
            del self._waiting[slot]
        self.in_flight[slot] += 1
        return place

    def end(self, place: int, runs_again: bool = False) -> None:
        self.in_flight[self.slots[place]] -= 1
        if runs_again:
            self._waiting.setdefault(self.slots[place], deque()).appendleft(place)


def first_in_each_slot(slots: Array) -> Array:
    """(rows,): whether no earlier row has the same slot."""
    rows = np.arange(len(slots))
    first_rows = np.full(slots.max() + 1, len(slots))
    np.minimum.at(first_rows, slots, rows)
    return np.asarray(first_rows[slots] == rows)


def rows_by_slot(slots: Array, width: int) -> Array:
    """(width,): the row that each slot takes. One that has none repeats its neighbour's."""
    rows = np.full(width, -1)
    rows[slots] = np.arange(len(slots))
    nearest_taken = np.maximum.accumulate(np.where(rows >= 0, np.arange(width), slots.min()))
    return np.asarray(rows[nearest_taken])
