"""The runner: it holds the policies, and keeps their batches and the simulators both busy."""

import itertools
import math
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from grpo_probe.arrays import Array, take
from grpo_probe.errors import ProbeError
from grpo_probe.policies.chunk import Calls, Chunks
from grpo_probe.policies.devices import device_of, is_out_of_memory
from grpo_probe.policies.protocols import Policy
from grpo_probe.policies.sampling import sample_chunks
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.rollout.collecting import CallCollector
from grpo_probe.probe.rollout.episode import TRIES, Episode, Job
from grpo_probe.probe.rollout.lanes import rows_by_slot
from grpo_probe.probe.rollout.reference_reward import ReferenceReward
from grpo_probe.probe.rollout.seats import SEATS_PER_LANE, Ready, Seats
from grpo_probe.probe.rollout.trial import check_action_size
from grpo_probe.sim.messages import Advance, Crash, Release, Reply, Reset, Steps
from grpo_probe.sim.pool import Pool

_WARN_AFTER_TICKS = 2_000  # or ten times the longest episode that has ended


class RunOptions(NamedTuple):
    keeps_traces: bool = False
    collectors: Mapping[str, CallCollector] = {}  # by cell
    needs_reward: bool = True  # without it, a start needs no demonstration for RLPR's reward
    # An episode that is still going after so many replans, or at this time of `time.monotonic`,
    # is given back as it is, with no row. Each gets at least one replan.
    most_replans: float = math.inf
    deadline: float = math.inf


class Runner:
    """Runs episodes in lanes. When one ends, the next in its lane starts as soon as it can."""

    def __init__(
        self,
        plan: Plan,
        policies: Mapping[str, Policy],
        pool: Pool,
        warn: Callable[[str], object] = str,
    ) -> None:
        self._plan, self._policies, self._pool, self._warn = plan, policies, pool, warn
        self._action_dim = pool.env_info().action_dim
        self._may_never_end = pool.env_info().longest_episode_ticks is None
        self._warn_after_ticks = _WARN_AFTER_TICKS
        self._cells: list[Seats] = []  # those that are under way
        self._crashes: Counter[Job] = Counter()
        self._options, self._may_start = RunOptions(), False
        self.reference = None
        if plan.reference is not None:
            self.reference = ReferenceReward(Path(plan.reference), self._action_dim)

    def run(self, jobs: Iterable[Job], keep_traces: bool = False) -> Iterator[Episode]:
        """Yield each episode as it ends, and raise if one is lost."""
        for episode in self.tries(jobs, RunOptions(keep_traces)):
            if episode.crash is None:
                yield episode
            elif episode.crash.is_final:
                raise episode.crash.raised(episode.job, episode.job.start)

    def tries(self, jobs: Iterable[Job], options: RunOptions) -> Iterator[Episode]:
        """Yield each episode as it ends or crashes. The jobs of one cell must come together."""
        self._options, self._may_start = options, True
        self._crashes.clear()
        cells: list[Seats] = []
        self._cells = cells
        by_cell = itertools.groupby(jobs, key=lambda job: job.cell)
        upcoming = deque(list(cell_jobs) for _, cell_jobs in by_cell)
        try:
            while True:
                if self._may_start:
                    self._start_episodes(upcoming)
                self._pool.flush()
                if not any(cell.taken for cell in cells):
                    return
                due = next((cell for cell in cells if cell.is_full()), None)
                due = due or self._cell_to_call_early()
                if due is not None:
                    yield from self._act(due, due.take_ready())
                # Replies are taken before the next flush, so that resets go ahead of the physics.
                yield from self._collect(block=due is None)
                # A batched simulator has no room until its wave is over. So the episodes of a
                # wave are handed over together, and can share their backward passes.
                if self._pool.has_room() or not any(cell.episodes for cell in cells):
                    for cell in cells:
                        yield from self._hand_over(cell)
        finally:
            for cell in cells:
                for seat in cell.episodes:
                    self._pool.submit(Release(cell.episode_ids[seat]))

    def _seats_for(self, jobs: list[Job]) -> Seats:
        cell, count = jobs[0].cell, SEATS_PER_LANE * self._plan.batch_width
        collector, device = (
            self._options.collectors.get(cell.name),
            device_of(self._policies[cell.policy]),
        )
        return Seats(jobs, self._plan, self._pool.new_episode_ids(count), collector, device)

    def _start_episodes(self, upcoming: deque[list[Job]]) -> None:
        """Fill the lanes as far as the pool has room."""
        cells = self._cells
        cells[:] = [cell for cell in cells if cell.taken or cell.lanes.has_waiting]
        for index in itertools.count():
            if index == len(cells):
                # A cell's last episodes cannot keep the workers busy, so the next one starts early.
                is_ending = sum(c.taken for c in cells) < SEATS_PER_LANE * self._plan.batch_width
                if not (upcoming and is_ending and self._pool.is_worth_adding(len(upcoming[0]))):
                    self._may_start = False
                    return
                cells.append(self._seats_for(upcoming.popleft()))
            if not self._refill(cells[index]):
                return

    def _refill(self, cell: Seats) -> bool:
        """Start episodes of one cell, and return whether the pool has room for more."""
        slots = cell.lanes.slots_to_refill(self._pool.build_rank)
        while self._pool.has_room() or not any(each.taken for each in self._cells):
            slot = next(slots, None) if cell.has_a_free_seat else None
            if slot is None:
                return True
            seat = cell.begin(slot, self._pool.build_rank)
            start = cell.episodes[seat].job.start
            most_envs = math.inf if cell.lanes.keeps_envs else 0  # the pool has its own limit
            self._pool.submit(
                Reset(cell.episode_ids[seat], start, False, cell.cell.view, most_envs)
            )
        return False

    def _cell_to_call_early(self) -> Seats | None:
        """If a call costs less than a chunk of one env, no worker should wait for a full batch."""
        timing = self._pool.timing
        call_s = timing.inference_s * self._plan.batch_width / max(timing.slots, 1)
        chunk_s = (timing.physics_s + timing.rendering_s) / max(timing.useful_slots, 1)
        is_worth_it = 0 < call_s < chunk_s and self._pool.has_idle_worker()
        if not (is_worth_it or self._pool.waits_for_actions()):
            return None
        return next((cell for cell in self._cells if cell.has_ready), None)

    def _act(self, cell: Seats, ready: Ready) -> Iterator[Episode]:
        """One policy call. If it raises, each row is tried alone to find those at fault."""
        seats, chunks = ready.seats, self._sample(cell, ready)
        if isinstance(chunks, Chunks):
            episode_ids = cell.episode_ids.start + seats
            self._pool.submit(Advance(episode_ids, chunks.actions, ~chunks.decoded))
            self._hold_calls(cell, seats, Calls(ready.observations, cell.keys[seats], chunks))
            cell.act(seats, chunks)
            if self._options.keeps_traces:
                for seat, chunk in zip(seats.tolist(), chunks, strict=True):
                    cell.episodes[seat].act(chunk)
            self._warn_of_no_end(cell)
        elif len(seats) == 1:
            self._pool.submit(Release(cell.episode_ids[seats.item()]))
            yield from self._start_again(cell, seats.item(), chunks)
        else:
            for row in range(len(seats)):
                yield from self._act(cell, Ready(*take(ready, [row])))

    def _sample(self, cell: Seats, ready: Ready) -> Chunks | Crash:
        """Call the policy at full width, with a real row repeated in the empty slots."""
        timing, started = self._pool.timing, time.perf_counter()
        slots, width = cell.slots[ready.seats], self._plan.batch_width
        if cell.cell.owns_noise:  # its rows cannot repeat, and a server would answer every pad
            slots, width = np.arange(len(slots)), len(slots)
        keys, rows = cell.keys[ready.seats], rows_by_slot(slots, width)
        twice, context_slots = False, slots[:0]
        if cell.held is not None:
            twice = cell.held.collector.samples_twice
            is_kept = cell.is_collected[ready.seats] & cell.held.collector.differentiates(keys)
            context_slots = slots[is_kept]
        policy, decoder = self._policies[cell.cell.policy], cell.cell.decoder
        observations = take(ready.observations, rows)
        try:
            chunks = sample_chunks(policy, decoder, observations, keys[rows], twice, context_slots)
        except ProbeError:
            raise
        except Exception as error:
            if is_out_of_memory(error):
                raise self._plan.out_of_memory() from None
            return Crash.of_exception("the policy raised")
        timing.inference_s += time.perf_counter() - started
        timing.slots += width
        timing.useful_slots += len(slots)
        check_action_size(self._plan, cell.cell, chunks.actions.shape[2], self._action_dim)
        return take(chunks, slots)

    def _hold_calls(self, cell: Seats, seats: Array, calls: Calls) -> None:
        if cell.held is None:
            return
        started = time.perf_counter()
        is_read = cell.is_collected[seats] & cell.held.collector.reads(calls.keys)
        if is_read.any():
            if not is_read.all():
                seats, calls = take((seats, calls), is_read)
            full_seats = cell.held.full_seats(seats).tolist()
            if full_seats:
                self._pool.flush()  # so that the simulators step meanwhile
                cell.held.fold({seat: cell.episodes[seat] for seat in full_seats})
            cell.held.add(seats, calls, cell.totals["ticks_sent"][seats])
        self._pool.timing.vectors_s += time.perf_counter() - started

    def _warn_of_no_end(self, cell: Seats) -> None:
        ticks = cell.totals["ticks_sent"]
        if not self._may_never_end or ticks.max() <= self._warn_after_ticks:
            return
        seat = max(cell.episodes, key=ticks.__getitem__)
        if ticks[seat] > self._warn_after_ticks:
            self._may_never_end = False
            self._warn(
                f"Warning: an episode of seed {cell.episodes[seat].job.start.seed} has not ended "
                f"after {self._warn_after_ticks:,} ticks, and {self._plan.env} states no limit. "
                "If it may never end, give --max-ticks N."
            )

    def _collect(self, block: bool) -> Iterator[Episode]:
        """Take the pool's replies, and yield the episodes that crashed or were stopped."""
        replies = self._pool.collect(block)
        for cell in self._cells:
            ids = cell.episode_ids
            for steps in replies.going:
                is_own = (steps.episode_ids >= ids.start) & (steps.episode_ids < ids.stop)
                if is_own.all():
                    yield from self._see(cell, steps)
                elif is_own.any():
                    yield from self._see(cell, steps.only(np.flatnonzero(is_own)))
            for episode_id, reply in replies.over:
                if episode_id in ids:
                    yield from self._see_the_end(cell, episode_id - ids.start, reply)

    def _see(self, cell: Seats, steps: Steps) -> Iterator[Episode]:
        seats, options = steps.episode_ids - cell.episode_ids.start, self._options
        observations = cell.with_memories(seats, steps.observations)
        replans = cell.keys["replan"][seats]
        if options.keeps_traces:
            remembering = steps._replace(observations=observations)
            for row, seat in enumerate(seats.tolist()):
                cell.episodes[seat].timesteps.append(remembering.timestep(row))
        if self.reference is not None:
            for row in np.flatnonzero(replans == 0).tolist():
                cell.episodes[seats[row]].first_observation = steps.timestep(row).observation
        stops = replans >= (1 if time.monotonic() > options.deadline else options.most_replans)
        if stops.any():
            stopped = {seat: cell.end(seat) for seat in seats[stops].tolist()}
            for seat in stopped:
                self._pool.submit(Release(cell.episode_ids[seat]))
            self._fold(cell, stopped)
            yield from stopped.values()
            seats, observations = take((seats, observations), ~stops)
        if len(seats):
            cell.add_ready(seats, observations)

    def _see_the_end(self, cell: Seats, seat: int, reply: Reply) -> Iterator[Episode]:
        if seat in cell.episodes and not isinstance(reply, Crash | None):
            cell.ended[seat] = cell.end(seat)
            cell.ended[seat].timesteps.append(reply)
            ticks = (reply.outcome or {}).get("ticks", 0)
            self._warn_after_ticks = max(self._warn_after_ticks, 10 * ticks)
            return
        if seat in cell.episodes and isinstance(reply, Crash):
            yield from self._start_again(cell, seat, reply)
        cell.free(seat)
        self._may_start = True

    def _start_again(self, cell: Seats, seat: int, crash: Crash) -> Iterator[Episode]:
        """An episode follows from its key, so another try from its start gives the same row."""
        job = cell.episodes[seat].job
        if crash.is_culprit:
            self._crashes[job] += 1
        is_final, at_reset = self._crashes[job] >= TRIES, not cell.has_begun[seat]
        cell.withdraw(seat)
        episode = cell.end(seat, runs_again=not is_final)
        if crash.is_culprit:
            episode.crash = crash._replace(is_final=is_final, at_reset=at_reset)
            yield episode

    def _hand_over(self, cell: Seats) -> Iterator[Episode]:
        """Complete the episodes that have ended, and free their seats."""
        ended, cell.ended = cell.ended, {}
        if not ended:
            return
        self._fold(cell, ended)
        self._may_start = True
        for seat, episode in ended.items():
            cell.free(seat)
            assert episode.outcome is not None
            if self.reference and self._options.needs_reward and episode.outcome["failure"] is None:
                episode.rlpr = self.reference.score(self._policies[cell.cell.policy], episode)
            yield episode

    def _fold(self, cell: Seats, episodes: dict[int, Episode]) -> None:
        """Give the collector the last calls of episodes that are over."""
        collected = {seat: each for seat, each in episodes.items() if cell.is_collected[seat]}
        if cell.held is None or not collected:
            return
        started = time.perf_counter()
        ticks = [(each.outcome or {}).get("ticks", 0) for each in collected.values()]
        cell.held.end(np.array(list(collected)), np.array(ticks))
        cell.held.fold(collected)
        self._pool.timing.vectors_s += time.perf_counter() - started
