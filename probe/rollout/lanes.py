"""Lanes make rows bit-identical however a run is scheduled.

A batched kernel rounds a row differently at another batch size or in another slot of the batch,
and contact magnifies that into another episode. The values in the other slots make no difference.
So every call has the plan's width, and each episode has one slot, which follows from its key. The
episodes that share a slot form a lane.
"""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np

from grpo_probe.arrays import Array
from grpo_probe.probe.rollout.episode import Job

_JOBS_TO_CHOOSE_FROM = 64

Rank = Callable[[str | None], float]  # of a task, as `Pool.build_rank` gives it


class Lanes:
    """Which of one cell's jobs are yet to start, by slot. A job is known by its place."""

    def __init__(self, jobs: Sequence[Job], width: int) -> None:
        self.slots = [job.slot(width) for job in jobs]
        self._tasks = [job.start.task for job in jobs]
        # A pilot runs the same tasks again at every step.
        self.keeps_envs = jobs[0].place is not None and jobs[0].start.task is not None
        self.in_flight = np.zeros(width, int)
        self._waiting: dict[int, deque[int]] = {}  # of the lanes that have any
        for place, slot in enumerate(self.slots):
            self._waiting.setdefault(slot, deque()).append(place)

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting)

    def slots_to_refill(self, rank: Rank) -> Iterator[int]:
        """The emptiest first. Among those, the jobs' order keeps the tasks in flight few.

        Where envs are kept, a lane that can use a spare one goes ahead, unless some lane is empty.
        """
        while self._waiting:
            in_flight = self.in_flight.tolist()
            fewest = min(in_flight[slot] for slot in self._waiting)
            emptiest = [slot for slot in self._waiting if in_flight[slot] == fewest]
            emptiest.sort(key=lambda slot: self._waiting[slot][0])
            if not self.keeps_envs:
                yield from emptiest
                continue
            slot = self._cheapest_lane(list(self._waiting) if fewest else emptiest, cache(rank))
            if slot is None:
                return
            yield slot

    def _cheapest_lane(self, slots: list[int], rank: Rank) -> int | None:
        """None if an env would be given up only to fill a second seat."""
        ranks = {slot: rank(self._tasks[self._next_of(slot, rank)]) for slot in slots}
        slot = min(slots, key=lambda each: (ranks[each] > 0, self.in_flight[each]))
        return None if self.in_flight[slot] > 0 and ranks[slot] == math.inf else slot

    def _next_of(self, slot: int, rank: Rank) -> int:
        """A lane's first job, or where envs are kept the first of its task of lowest rank."""
        if not self.keeps_envs:
            return self._waiting[slot][0]
        first_of_task: dict[str | None, int] = {}
        for place in itertools.islice(self._waiting[slot], _JOBS_TO_CHOOSE_FROM):
            first_of_task.setdefault(self._tasks[place], place)
        return first_of_task[min(first_of_task, key=rank)]

    def start(self, slot: int, rank: Rank) -> int:
        """Take the next job of a lane."""
        place = self._next_of(slot, rank)
        self._waiting[slot].remove(place)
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
