"""Deal jobs out to Ray actors in shards. Ray places the actors, and restarts those that die."""

import itertools
import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, cast

import ray

from grpo_probe.errors import InputError, ProbeError, StoppedError
from grpo_probe.probe.plan.execution import Execution
from grpo_probe.probe.plan.frozen import FrozenPlan, differences
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.rollout.cluster.actor import RunnerActor
from grpo_probe.probe.rollout.cluster.shipping import pack
from grpo_probe.probe.rollout.engine import ROWS_ONLY, Result, Returned, Wanted
from grpo_probe.probe.rollout.episode import TRIES, Job
from grpo_probe.probe.rollout.stack import Stack
from grpo_probe.sim.messages import Crash
from grpo_probe.timing import Timing

_BATCHES_PER_SHARD = 16
_NO_ACTOR_SECONDS = 1800
_CLOSING_SECONDS = 10
_MOST_UNANSWERED = 20
_ACTOR_DIED = (
    ray.exceptions.RayActorError,
    ray.exceptions.WorkerCrashedError,
    ray.exceptions.ObjectLostError,
    ray.exceptions.OutOfMemoryError,
)


@dataclass
class _Shard:
    jobs: dict[Job, None]  # those still to finish, in order
    tries_without_a_row: int = 0


class RayEngine:
    def __init__(self, plan: Plan, execution: Execution, log: Callable[[str], None]) -> None:
        self._log, self._width, self.timing = log, plan.batch_width, Timing()
        count, cpus, gpus = _actor_sizes(execution)
        log(f"Ray: {count} actors, each with {cpus} CPUs and {gpus:g} GPUs.")
        actor = ray.remote(num_cpus=cpus, num_gpus=gpus, max_restarts=-1)(RunnerActor)
        # A default stays a default, which the actor may lower if memory is short.
        is_set, values = execution.model_fields_set, dict(execution)
        values["workers"] = execution.workers if "workers" in is_set else cpus
        node_cpus = max(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"])
        node_share = 1 / min(count, node_cpus // cpus)
        arguments = plan, pack(plan), Execution.model_construct(is_set, **values), node_share
        self.actors = [actor.remote(*arguments) for _ in range(count)]
        self._idle: deque[Any] = deque()
        self._loading = {_ask_for_plan(actor): actor for actor in self.actors}
        self._first_plan: FrozenPlan | None = None
        self._unanswered = 0

    @property
    def frozen(self) -> FrozenPlan:
        if self._first_plan is None:
            self._await_an_actor()
        return cast(FrozenPlan, self._first_plan)

    def apply(self, function: Callable[[Stack], Returned]) -> Returned:
        self._await_an_actor()
        try:
            return cast(Returned, _get(self._idle[0].apply.remote(function)))
        except _ACTOR_DIED:
            raise StoppedError("a Ray actor was lost; run the same command again.") from None

    def results(self, jobs: Iterable[Job], wanted: Wanted = ROWS_ONLY) -> Iterator[Result]:
        upcoming, again = self._shards(jobs), deque[_Shard]()
        running: dict[Any, tuple[Any, _Shard]] = {}
        shared = ray.put(_on_the_host(wanted))  # once for all shards, since weights may be large
        while True:
            if not again:
                again.extend(itertools.islice(upcoming, 1))
            if not again and not running:
                return
            if not running:
                self._await_an_actor()
            if again and self._idle:
                actor, shard = self._idle.popleft(), again.popleft()
                running[actor.results.remote(list(shard.jobs), shared)] = actor, shard
                continue
            ((ready,), _) = ray.wait([*running, *self._loading])
            if ready in self._loading:
                self._admit(ready)
                continue
            actor, shard = running[ready]
            try:
                yield from self._take(_get(next(ready)), shard)
            except StopIteration:
                del running[ready]
                self._idle.append(actor)
            except _ACTOR_DIED:
                del running[ready]
                self._loading[_ask_for_plan(actor)] = actor
                shard.tries_without_a_row += 1
                error = "its Ray actor or node died (if by a lack of memory, lower batch_width)"
                if shard.tries_without_a_row >= TRIES:
                    yield from (Result(job, Crash(error, is_final=True)) for job in shard.jobs)
                elif shard.jobs:
                    self._log(f"A Ray actor was lost, and {len(shard.jobs)} episodes run again.")
                    again.append(shard)

    def close_envs(self) -> None:
        if closing := [actor.close.remote() for actor in self._idle]:
            with suppress(ray.exceptions.RayError):  # every row is safe by now
                warnings = ray.get(closing, timeout=_CLOSING_SECONDS)
                for warning in dict.fromkeys(itertools.chain(*warnings)):
                    self._log(warning)

    def _shards(self, jobs: Iterable[Job]) -> Iterator[_Shard]:
        """Split each cell so that every actor gets a part, unless that would leave slots empty."""
        for _, of_cell in itertools.groupby(jobs, key=lambda job: job.cell):
            cell = list(of_cell)
            share = max(math.ceil(len(cell) / len(self.actors)), self._width)
            size = min(share, _BATCHES_PER_SHARD * self._width)
            for first in range(0, len(cell), size):
                yield _Shard(dict.fromkeys(cell[first : first + size]))

    def _take(self, message: FrozenPlan | Result | Timing, shard: _Shard) -> Iterator[Result]:
        if isinstance(message, FrozenPlan):
            self._compare(message)
        elif isinstance(message, Timing):
            self.timing = self.timing.add(message)
        else:
            if not isinstance(message.row_or_crash, Crash) or message.row_or_crash.is_final:
                del shard.jobs[message.job]
                shard.tries_without_a_row = 0
            yield message

    def _await_an_actor(self) -> None:
        deadline = time.monotonic() + _NO_ACTOR_SECONDS
        while not self._idle:
            ready, _ = ray.wait(list(self._loading), timeout=60)
            if ready:
                self._admit(ready[0])
            elif time.monotonic() > deadline:
                raise StoppedError("no Ray actor came up in 30 minutes; check `ray status`.")
            else:
                self._log("Waiting for Ray to place an actor, and for it to load.")

    def _admit(self, answer: Any) -> None:
        actor = self._loading.pop(answer)
        try:
            self._compare(_get(answer))
        except _ACTOR_DIED as error:
            # On a busy cluster, Ray takes a while to learn that a node is gone.
            self._unanswered += 1
            is_unreachable = isinstance(error, ray.exceptions.ActorUnavailableError)
            if is_unreachable and self._unanswered <= _MOST_UNANSWERED:
                self._loading[_ask_for_plan(actor)] = actor
                return
            raise StoppedError(
                "a Ray actor keeps dying as it loads; if memory is short, use fewer --ray-actors."
            ) from None
        self._unanswered = 0
        self._idle.append(actor)

    def _compare(self, frozen: FrozenPlan) -> None:
        self._first_plan = self._first_plan or frozen
        if changed := differences(self._first_plan.provenance, frozen.provenance):
            raise InputError(
                f"ray: two nodes differ ({'; '.join(changed)}), so their rows cannot be pooled; "
                "use nodes of one kind."
            )


def _on_the_host(wanted: Wanted) -> Wanted:
    """An actor may not have the GPU that the weights are on."""
    weights = {
        policy: {name: each.detach().cpu() for name, each in tensors.items()}
        for policy, tensors in wanted.weights.items()
    }
    return wanted._replace(weights=weights)


def _ask_for_plan(actor: Any) -> Any:
    return actor.frozen.options(max_task_retries=TRIES).remote()


def _get(reference: Any) -> Any:
    try:
        return ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, ProbeError):
            raise error.cause from None
        raise


def _actor_sizes(execution: Execution) -> tuple[int, int, float]:
    """How many actors, and the CPUs and GPUs of each. By default, one a GPU, or else one a node."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    sizes = [(int(node.get("CPU", 0)), node.get("GPU", 0)) for node in nodes]
    gpus = float(any(has for _, has in sizes)) if execution.ray_gpus is None else execution.ray_gpus
    room = [(cpus, int(has / gpus) if gpus else 1) for cpus, has in sizes if cpus and has >= gpus]
    per_node = math.ceil((execution.ray_actors or 1) / max(len(room), 1))
    even_share = min((cpus // max(most, per_node) for cpus, most in room), default=1)
    each = execution.ray_cpus or max(1, even_share)
    fits = sum(min(cpus // each, most) if gpus else cpus // each for cpus, most in room)
    if not fits or (execution.ray_actors or 0) > fits:
        raise InputError(
            f"ray: the cluster has room for {fits} actors of {each} CPUs and {gpus:g} GPUs; "
            "lower --ray-actors, --ray-cpus or --ray-gpus."
        )
    return execution.ray_actors or fits, each, gpus


@contextmanager
def ray_engine(plan: Plan, execution: Execution, log: Callable[[str], None]) -> Iterator[RayEngine]:
    engine = RayEngine(plan, execution, log)
    try:
        yield engine
        engine.close_envs()
    finally:
        for actor in engine.actors:
            ray.kill(actor)
