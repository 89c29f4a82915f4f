"""One cell's episodes in flight. Each has a seat: its row in the arrays here."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from grpo_probe.arrays import Array, Observation, concatenate, take
from grpo_probe.decoders.noise import KEY_RECORD, NoiseKeys
from grpo_probe.policies.chunk import Chunks
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.rollout.collecting import CallCollector, HeldCalls
from grpo_probe.probe.rollout.episode import Episode, Job, Totals
from grpo_probe.probe.rollout.lanes import Lanes, Rank, first_in_each_slot
from grpo_probe.remembering import with_memory

# With two episodes in a lane, one is in physics while the other is in the policy.
SEATS_PER_LANE = 2
_TOTALS_RECORD = np.dtype([(name, type(zero)) for name, zero in Totals()._asdict().items()])


class Ready(NamedTuple):
    """Episodes that wait for the policy."""

    seats: Array
    observations: Observation


class Seats:
    """A seat is taken from its episode's reset until its pool and collector are done with it."""

    def __init__(
        self,
        jobs: Sequence[Job],
        plan: Plan,
        episode_ids: range,
        collector: CallCollector | None,
        device: Any,
    ) -> None:
        """There is a seat for each of the ids. `device` is the policy's."""
        self.cell, self.episode_ids, count = jobs[0].cell, episode_ids, len(episode_ids)
        self.lanes = Lanes(jobs, plan.batch_width)
        self.held = None if collector is None else HeldCalls(collector, self.cell, count)
        self.episodes: dict[int, Episode] = {}  # by seat: those that the pool is running
        self.ended: dict[int, Episode] = {}  # by seat: those that are yet to be handed over
        self.slots = np.zeros(count, int)
        self.keys: NoiseKeys = np.zeros(count, KEY_RECORD)  # of each one's next call
        self.totals = np.zeros(count, _TOTALS_RECORD)
        self.is_collected = np.zeros(count, bool)
        self.has_begun = np.zeros(count, bool)  # its reset has been answered
        self._jobs, self._policy_seed = jobs, plan.policy_seed
        self._places = [0] * count
        self._free = list(reversed(range(count)))
        self._ready: list[Ready] = []
        self._memories = None
        if self.cell.view.memory_bytes:
            shape = count, self.cell.view.memory_bytes
            self._memories = torch.zeros(shape, dtype=torch.uint8, device=device)

    @property
    def taken(self) -> int:
        return len(self.episode_ids) - len(self._free)

    @property
    def has_a_free_seat(self) -> bool:
        return bool(self._free)

    @property
    def has_ready(self) -> bool:
        return bool(self._ready)

    def is_full(self) -> bool:
        """Whether every lane that has an episode in flight has one ready."""
        is_awaited = self.lanes.in_flight > 0
        for ready in self._ready:
            is_awaited[self.slots[ready.seats]] = False
        return self.has_ready and not is_awaited.any()

    def begin(self, slot: int, rank: Rank) -> int:
        """Seat the next job of a lane."""
        seat, place = self._free.pop(), self.lanes.start(slot, rank)
        episode = self.episodes[seat] = Episode(self._jobs[place], self._policy_seed)
        self._places[seat], self.slots[seat] = place, slot
        self.keys[seat], self.totals[seat] = episode.key(), episode.totals
        self.is_collected[seat] = self.held is not None and self.held.collector.takes(episode.job)
        self.has_begun[seat] = False
        return seat

    def with_memories(self, seats: Array, observations: Observation) -> Observation:
        """The observations of these seats, as their policy takes them."""
        if self._memories is None:
            return observations
        memories = self._memories[seats]
        memories[self.keys["replan"][seats] == 0] = 0
        return with_memory(observations, memories)

    def add_ready(self, seats: Array, observations: Observation) -> None:
        self._ready.append(Ready(seats, observations))
        self.has_begun[seats] = True

    def take_ready(self) -> Ready:
        """For each slot, the episode that has waited longest."""
        ready = Ready(*concatenate(self._ready))
        is_first = first_in_each_slot(self.slots[ready.seats])
        if is_first.all():
            self._ready = []
            return ready
        self._ready = [Ready(*take(ready, ~is_first))]
        return Ready(*take(ready, is_first))

    def act(self, seats: Array, chunks: Chunks) -> None:
        """Add a call of these seats to their totals."""
        totals = self.totals
        self.keys["replan"][seats] += 1
        totals["ticks_sent"][seats] += chunks.actions.shape[1]
        totals["decode_failures"][seats] += ~chunks.decoded
        if chunks.log_prob is not None:
            totals["log_prob"][seats] += _row_sums(chunks.log_prob)
        if chunks.entropy is not None:
            totals["entropy"][seats] += _row_sums(chunks.entropy)
            totals["tokens"][seats] += chunks.terms.sum(axis=1)
        if self._memories is not None and chunks.memory is not None:
            self._memories[seats] = chunks.memory

    def end(self, seat: int, runs_again: bool = False) -> Episode:
        """Take an episode out of its lane. Its seat stays taken until it is freed."""
        episode = self.episodes.pop(seat)
        episode.replans = self.keys["replan"].item(seat)
        episode.totals = Totals(*self.totals.item(seat))
        self.lanes.end(self._places[seat], runs_again)
        return episode

    def withdraw(self, seat: int) -> None:
        """Forget all that an episode which crashed was waiting with."""
        others = (Ready(*take(ready, ready.seats != seat)) for ready in self._ready)
        self._ready = [ready for ready in others if len(ready.seats)]
        if self.held is not None:
            self.held.forget(seat)

    def free(self, seat: int) -> None:
        self._free.append(seat)


def _row_sums(terms: Array) -> Array:
    """NumPy adds in another order if the rows are not contiguous, and rows keep these bits."""
    return np.asarray(np.ascontiguousarray(terms).sum(axis=1))
