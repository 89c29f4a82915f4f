"""The runner: it holds the policies, and keeps their batches and the simulators both busy."""

import itertools
import time
import traceback
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Protocol

from grpo_probe.decoders.noise import NoiseKey
from grpo_probe.errors import ProbeError
from grpo_probe.policies.chunk import Call, Chunk
from grpo_probe.policies.devices import is_out_of_memory
from grpo_probe.policies.protocols import Policy
from grpo_probe.probe.plan.cells import Cell
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.rollout.episode import TRIES, Episode, Job
from grpo_probe.probe.rollout.lanes import Request, call_in_slots
from grpo_probe.probe.rollout.reference_reward import ReferenceReward
from grpo_probe.probe.rollout.trial import check_action_size
from grpo_probe.sim.messages import Advance, Crash, Release, Reset
from grpo_probe.sim.pool import Pool

# With two episodes in a lane, one is in physics while the other is in the policy.
_EPISODES_PER_LANE = 2


class CallCollector(Protocol):
    samples_twice: bool  # it needs a second sample at every call

    def differentiates(self, key: NoiseKey) -> bool:
        """Whether a gradient read uses the call of this key."""

    def add_call(self, episode: Episode, call: Call) -> None: ...

    def finish(self, episode: Episode) -> None:
        """Complete the vectors of an episode that has ended."""


class _Lane:
    """The episodes of one cell that share a slot."""

    def __init__(self) -> None:
        self.waiting: deque[Job] = deque()
        self.in_flight = 0
        self.ready: deque[int] = deque()  # the episodes that wait for the policy


class _CellLanes:
    """One cell's lanes, by slot."""

    def __init__(self, cell: Cell, jobs: Iterable[Job], width: int) -> None:
        self.cell = cell
        self.lanes = [_Lane() for _ in range(width)]
        self._places = {job: place for place, job in enumerate(jobs)}
        for job in self._places:
            self.lanes[job.slot(width)].waiting.append(job)

    def is_full(self) -> bool:
        """Whether every lane that still has work has an episode ready."""
        working = [lane for lane in self.lanes if lane.in_flight]
        return bool(working) and all(lane.ready for lane in working)

    def is_over(self) -> bool:
        return not any(lane.in_flight or lane.waiting for lane in self.lanes)

    def lanes_to_refill(self) -> Iterator[_Lane]:
        """The emptiest first. Among those, the jobs' order keeps the tasks in flight few."""
        for in_flight in range(_EPISODES_PER_LANE):
            lanes = [each for each in self.lanes if each.waiting and each.in_flight == in_flight]
            yield from sorted(lanes, key=lambda each: self._places[each.waiting[0]])


class Runner:
    """Runs episodes in lanes. When one ends, the next in its lane starts at once."""

    def __init__(self, plan: Plan, policies: Mapping[str, Policy], pool: Pool) -> None:
        self._plan, self._policies, self._pool = plan, policies, pool
        self._action_dim = pool.env_info().action_dim
        self._in_flight: dict[int, tuple[Episode, _Lane]] = {}
        self._crashes: Counter[Job] = Counter()
        self._keep_traces = self._may_start = False
        self._most_replans: int | None = None
        self._needs_reward = False
        self._collectors: Mapping[str, CallCollector] = {}
        self.reference = None
        if plan.reference is not None:
            self.reference = ReferenceReward(Path(plan.reference), self._action_dim)

    def run(self, jobs: Iterable[Job], keep_traces: bool = False) -> Iterator[Episode]:
        """Yield each episode as it ends, and raise if one is lost."""
        for episode in self.tries(jobs, keep_traces):
            if episode.crash is None:
                yield episode
            elif episode.crash.is_final:
                raise episode.crash.raised(episode.job, episode.job.start)

    def tries(
        self,
        jobs: Iterable[Job],
        keep_traces: bool = False,
        collectors: Mapping[str, CallCollector] = {},
        needs_reward: bool = True,
        most_replans: int | None = None,
    ) -> Iterator[Episode]:
        """Yield each episode as it ends or crashes. The jobs of one cell must come together.

        A cell that has a collector hands it the calls of its groups. Without `needs_reward`, a
        start needs no demonstration for RLPR's reward. An episode that is still going after
        `most_replans` is yielded as it is, with no row.
        """
        self._keep_traces, self._collectors = keep_traces, collectors
        self._needs_reward, self._most_replans = needs_reward, most_replans
        self._crashes.clear()
        upcoming = (
            _CellLanes(cell, cell_jobs, self._plan.batch_width)
            for cell, cell_jobs in itertools.groupby(jobs, key=lambda job: job.cell)
        )
        batches: list[_CellLanes] = []
        self._may_start = True
        while True:
            if self._may_start:
                batches = self._start_episodes(batches, upcoming)
            self._pool.flush()
            if not self._in_flight:
                return
            due = next((batch for batch in batches if batch.is_full()), None)
            due = due or self._batch_to_call_early(batches)
            if due is not None:
                yield from self._call_policy(due)
            # Replies are taken before the next flush, so that new resets go ahead of the physics.
            yield from self._collect(block=due is None)

    def _start_episodes(
        self, batches: list[_CellLanes], upcoming: Iterator[_CellLanes]
    ) -> list[_CellLanes]:
        """Fill the lanes as far as the pool has room. Return the batches that are under way."""
        batches = [batch for batch in batches if not batch.is_over()]
        lanes: Iterator[_Lane] = itertools.chain.from_iterable(
            map(_CellLanes.lanes_to_refill, list(batches))
        )
        while self._pool.has_room() or not self._in_flight:
            if lane := next(lanes, None):
                job, episode_id = lane.waiting.popleft(), self._pool.new_episode_id()
                episode = Episode(job, self._plan.policy_seed, self._keep_traces)
                self._in_flight[episode_id] = episode, lane
                lane.in_flight += 1
                self._pool.submit(Reset(episode_id, job.start, view=job.cell.view))
                continue
            # A cell's last episodes cannot keep the workers busy, so the next cell starts early.
            is_ending = len(self._in_flight) < 2 * self._plan.batch_width
            batch = next(upcoming, None) if is_ending else None
            if batch is None:
                self._may_start = False
                break
            batches.append(batch)
            lanes = batch.lanes_to_refill()
        return batches

    def _batch_to_call_early(self, batches: list[_CellLanes]) -> _CellLanes | None:
        """If a call costs less than a chunk of one env, no worker should wait for a full batch."""
        timing = self._pool.timing
        call_s = timing.inference_s * self._plan.batch_width / max(timing.slots, 1)
        chunk_s = (timing.physics_s + timing.rendering_s) / max(timing.useful_slots, 1)
        is_worth_it = 0 < call_s < chunk_s and self._pool.has_idle_worker()
        if not (is_worth_it or self._pool.waits_for_actions()):
            return None
        return next((each for each in batches if any(lane.ready for lane in each.lanes)), None)

    def _call_policy(self, batch: _CellLanes) -> Iterator[Episode]:
        episode_ids = {
            slot: lane.ready.popleft() for slot, lane in enumerate(batch.lanes) if lane.ready
        }
        episodes = {
            slot: self._in_flight[episode_id][0] for slot, episode_id in episode_ids.items()
        }
        collector = self._collectors.get(batch.cell.name)
        requests = {}
        for slot, episode in episodes.items():
            key = episode.key()
            is_read = collector is not None and collector.differentiates(key)
            requests[slot] = Request(episode.now.observation, key, is_read)
        twice = collector is not None and collector.samples_twice
        for slot, chunk in self.chunks_for(batch.cell, requests, twice).items():
            if isinstance(chunk, Crash):
                self._pool.submit(Release(episode_ids[slot]))
                yield from self._start_again(episode_ids[slot], chunk)
            else:
                if collector is not None:
                    self._hand_over(episodes[slot], Call(*requests[slot][:2], chunk))
                episodes[slot].act(chunk)
                self._pool.submit(Advance(episode_ids[slot], chunk.actions, not chunk.decoded))

    def _hand_over(self, episode: Episode, call: Call | None) -> None:
        """Give its collector an episode's next call, or with None tell it of the episode's end."""
        collector = self._collectors.get(episode.job.cell.name)
        if collector is not None and episode.job.is_in_a_group:
            started = time.perf_counter()
            if call is None:
                collector.finish(episode)
            else:
                collector.add_call(episode, call)
            self._pool.timing.vectors_s += time.perf_counter() - started

    def chunks_for(
        self, cell: Cell, requests: dict[int, Request], twice: bool
    ) -> Mapping[int, Chunk | Crash]:
        """One policy call. If it raises, each row is tried alone to find those at fault."""
        timing = self._pool.timing
        started = time.perf_counter()
        in_slots, width = requests, self._plan.batch_width
        if cell.owns_noise:  # its rows cannot repeat anyway, and a server would answer every pad
            in_slots, width = dict(enumerate(requests.values())), len(requests)
        try:
            answers = call_in_slots(
                self._policies[cell.policy], cell.decoder, in_slots, width, twice
            )
            chunks = dict(zip(requests, answers.values(), strict=True))
        except ProbeError:
            raise
        except Exception as error:
            if is_out_of_memory(error):
                raise self._plan.out_of_memory() from None
            if len(requests) == 1:
                text = f"the policy raised:\n{traceback.format_exc().rstrip()}"
                return dict.fromkeys(requests, Crash(text))
        else:
            timing.inference_s += time.perf_counter() - started
            timing.slots += width
            timing.useful_slots += len(requests)
            size = next(iter(chunks.values())).actions.shape[1]
            check_action_size(self._plan, cell, size, self._action_dim)
            return chunks
        return {
            slot: self.chunks_for(cell, {slot: each}, twice)[slot]
            for slot, each in requests.items()
        }

    def _collect(self, block: bool) -> Iterator[Episode]:
        replies = [reply for reply in self._pool.collect(block) if reply[0] in self._in_flight]
        for episode_id, reply in replies:
            episode, lane = self._in_flight[episode_id]
            if isinstance(reply, Crash):
                yield from self._start_again(episode_id, reply)
            elif reply is not None:
                episode.see(reply)
                if reply.outcome is None and episode.replans == self._most_replans:
                    self._pool.submit(Release(episode_id))
                    self._finish(episode_id)
                    yield episode
                elif reply.outcome is None:
                    lane.ready.append(episode_id)
                else:
                    self._finish(episode_id)
                    self._hand_over(episode, None)
                    if self.reference and self._needs_reward and reply.outcome["failure"] is None:
                        head = self._policies[episode.job.cell.policy]
                        episode.rlpr = self.reference.score(head, episode)
                    yield episode

    def _start_again(self, episode_id: int, crash: Crash) -> Iterator[Episode]:
        """An episode follows from its key, so another try from its start gives the same row."""
        episode, lane = self._in_flight[episode_id]
        if episode_id in lane.ready:
            lane.ready.remove(episode_id)
        if crash.is_culprit:
            self._crashes[episode.job] += 1
        is_final = self._crashes[episode.job] >= TRIES
        if not is_final:
            lane.waiting.appendleft(episode.job)
        self._finish(episode_id)
        if crash.is_culprit:
            episode.crash = crash._replace(is_final=is_final, at_reset=not episode.timesteps)
            yield episode

    def _finish(self, episode_id: int) -> None:
        _, lane = self._in_flight.pop(episode_id)
        lane.in_flight -= 1
        self._may_start = True
