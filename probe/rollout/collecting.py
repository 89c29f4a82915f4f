"""Hand the policy calls of one cell's episodes to whatever wants them, as they count."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Protocol

import numpy as np

from grpo_probe.arrays import Array, on_device
from grpo_probe.decoders.noise import NoiseKeys
from grpo_probe.policies.chunk import Calls
from grpo_probe.policies.families import family_of_decoder
from grpo_probe.probe.plan.cells import Cell
from grpo_probe.probe.rollout.call_buffer import CallBuffer
from grpo_probe.probe.rollout.episode import Episode, Job


class CallCollector(Protocol):
    """A collector subclasses this. Unless it overrides them, it gets whole episodes."""

    samples_twice: bool = False  # it needs a second sample at every call
    most_calls_held: float = math.inf  # by an episode, before they are folded

    def takes(self, job: Job) -> bool:
        return True

    def reads(self, keys: NoiseKeys) -> Array:
        """(calls,): which of these it wants."""
        return np.ones(len(keys), bool)

    def differentiates(self, keys: NoiseKeys) -> Array:
        """(calls,): which of these should keep their part of the rollout's context."""
        return np.zeros(len(keys), bool)

    def fold(self, episodes: Mapping[int, Episode], held: CallBuffer) -> None:
        """Take what these episodes hold. They are by seat, and some may have ended."""


class KeepsCalls(CallCollector):
    """For a training, whose batch would crowd the GPU."""

    def fold(self, episodes: Mapping[int, Episode], held: CallBuffer) -> None:
        for seat, episode in episodes.items():
            episode.calls = on_device(held.calls_of(seat), "cpu")


class HeldCalls:
    """The calls that wait for a cell's collector."""

    def __init__(self, collector: CallCollector, cell: Cell, seats: int) -> None:
        self.collector, self._last_tick = collector, cell.last_tick
        self._family = family_of_decoder(cell.decoder)
        self._buffer = CallBuffer(seats)
        self._ticks_before_newest = np.zeros(seats, int)

    def full_seats(self, seats: Array) -> Array:
        """Those to fold before they get another call.

        So the newest call always waits, since an episode may end in the middle of its chunk.
        """
        return np.asarray(seats[self._buffer.counts[seats] >= self.collector.most_calls_held])

    def add(self, seats: Array, calls: Calls, ticks_before: Array) -> None:
        """Hold calls, without the ticks that lie beyond their episodes' longest length.

        Where an episode really ends depends on the sample. A cut there would give the call's
        vector a mean other than zero, and luck could then pass for a signal.
        """
        chunks = calls.chunks
        ticks = _within((self._last_tick or 0) - ticks_before, chunks.ticks)
        if (ticks < chunks.ticks).any():
            chunks = self._family.cut(chunks, ticks)
        unused = dict.fromkeys(["entropy", "noise", "step_means", "step_stds", "memory"])
        self._buffer.append(seats, replace(calls, chunks=replace(chunks, **unused)))  # type: ignore[arg-type]
        self._ticks_before_newest[seats] = ticks_before

    def end(self, seats: Array, episode_ticks: Array) -> None:
        """Drop the terms that came after these episodes' ends."""
        holds_any = self._buffer.counts[seats] > 0
        seats, episode_ticks = seats[holds_any], episode_ticks[holds_any]
        if len(seats):
            calls = self._buffer.pop(seats)
            ticks = _within(episode_ticks - self._ticks_before_newest[seats], calls.chunks.ticks)
            self._buffer.append(
                seats, replace(calls, chunks=self._family.ended(calls.chunks, ticks))
            )

    def fold(self, episodes: Mapping[int, Episode]) -> None:
        self.collector.fold(episodes, self._buffer)
        self._buffer.counts[list(episodes)] = 0

    def forget(self, seat: int) -> None:
        self._buffer.counts[seat] = 0


def _within(ticks_left: Array, chunk_ticks: Array) -> Array:
    """The ticks that are left, where they end inside the chunk, or else the chunk's."""
    return np.where((ticks_left > 0) & (ticks_left < chunk_ticks), ticks_left, chunk_ticks)
