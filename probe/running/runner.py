"""The runner: it holds the policies, and keeps their batches and the simulators both busy."""

import itertools
import traceback
from collections import deque
from collections.abc import Iterable, Iterator, Mapping

from grpo_probe.errors import InputError, ProbeError
from grpo_probe.policies.protocols import Policy
from grpo_probe.probe.cells import Cell
from grpo_probe.probe.plan import Plan
from grpo_probe.probe.running.episode import Episode, Job
from grpo_probe.probe.running.lanes import Request, call_in_slots, slot_of
from grpo_probe.probe.running.pool import EnvRaisedError, SimulatorPool
from grpo_probe.sim.messages import Advance, Reset

# With two episodes in a lane, one is in physics while the other is in the policy.
_EPISODES_PER_LANE = 2


class _Lane:
    """The episodes of one cell that share a slot."""

    def __init__(self) -> None:
        self.waiting: deque[Job] = deque()
        self.in_flight = 0
        self.ready: deque[int] = deque()  # tickets that wait for the policy


class _Batch:
    """One cell's lanes, by slot."""

    def __init__(self, cell: Cell, jobs: Iterable[Job], width: int) -> None:
        self.cell = cell
        self.lanes = [_Lane() for _ in range(width)]
        for job in jobs:
            self.lanes[slot_of(job.seed, job.noise_draw, width)].waiting.append(job)

    def is_full(self) -> bool:
        """Whether every lane that still has work has an episode ready."""
        working = [lane for lane in self.lanes if lane.in_flight]
        return bool(working) and all(lane.ready for lane in working)


class Runner:
    """Runs episodes in lanes. A finished episode's place is refilled at once, from any seed."""

    def __init__(self, plan: Plan, policies: Mapping[str, Policy], pool: SimulatorPool) -> None:
        self._plan, self._policies, self._pool = plan, policies, pool
        self._action_dim = pool.facts().action_dim
        self._flying: dict[int, tuple[Episode, _Lane]] = {}
        self._keep_traces = False

    def run(self, jobs: Iterable[Job], keep_traces: bool = False) -> Iterator[Episode]:
        """Yield each episode as it ends. The jobs of one cell must come together."""
        self._keep_traces = keep_traces
        upcoming = (
            _Batch(cell, cell_jobs, self._plan.batch_width)
            for cell, cell_jobs in itertools.groupby(jobs, key=lambda job: job.cell)
        )
        batches: list[_Batch] = []
        while True:
            # The next cell opens under the last one's tail, which cannot keep the workers busy.
            while len(self._flying) <= self._plan.batch_width and (batch := next(upcoming, None)):
                batches = [each for each in batches if any(lane.in_flight for lane in each.lanes)]
                batches.append(batch)
                for lane in batch.lanes:
                    self._refill(lane)
            if not self._flying:
                return
            self._pool.flush()
            full = next((batch for batch in batches if batch.is_full()), None)
            if full is not None:
                self._call_policy(full)
                self._pool.flush()
            yield from self._collect(block=full is None)

    def _refill(self, lane: _Lane) -> None:
        while lane.waiting and lane.in_flight < _EPISODES_PER_LANE:
            job, ticket = lane.waiting.popleft(), self._pool.new_ticket()
            self._flying[ticket] = Episode(job, self._plan.policy_seed, self._keep_traces), lane
            lane.in_flight += 1
            self._pool.submit(Reset(ticket, job.seed))

    def _call_policy(self, batch: _Batch) -> None:
        tickets = {
            slot: lane.ready.popleft() for slot, lane in enumerate(batch.lanes) if lane.ready
        }
        episodes = {slot: self._flying[ticket][0] for slot, ticket in tickets.items()}
        requests = {
            slot: Request(episode.now.observation, episode.key())
            for slot, episode in episodes.items()
        }
        policy, decoder = self._policies[batch.cell.policy], batch.cell.decoder
        try:
            chunks = call_in_slots(policy, decoder, requests, self._plan.batch_width)
        except ProbeError:
            raise
        except Exception:
            first = next(iter(episodes.values()))
            raise ProbeError(
                f"the policy raised on a batch that held {first.job}, replan {first.replans}:\n"
                + traceback.format_exc().rstrip()
            ) from None
        for slot, chunk in chunks.items():
            if chunk.actions.shape[1] != self._action_dim:
                raise InputError(
                    f"policy: {batch.cell.policy} gives {chunk.actions.shape[1]} values a tick, "
                    f"but {self._plan.env} takes {self._action_dim}."
                )
            episodes[slot].act(chunk)
            self._pool.submit(Advance(tickets[slot], chunk.actions, not chunk.decoded))

    def _collect(self, block: bool) -> Iterator[Episode]:
        try:
            replies = list(self._pool.collect(block))
        except EnvRaisedError as error:
            where = "" if error.ticket is None else f" in {self._flying[error.ticket][0].job}"
            raise ProbeError(f"the env raised{where}:\n{str(error).rstrip()}") from None
        for ticket, moment in replies:
            episode, lane = self._flying[ticket]
            episode.see(moment)
            if moment.outcome is None:
                lane.ready.append(ticket)
            else:
                del self._flying[ticket]
                lane.in_flight -= 1
                self._refill(lane)
                yield episode
