"""The simulators of one runner, as a protocol and as a pool of worker processes."""

import contextlib
import itertools
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import wait
from typing import Protocol, Self

from grpo_probe.errors import ProbeError
from grpo_probe.loaded_files import changed_files
from grpo_probe.sim.config import EnvConfig, EnvInfo
from grpo_probe.sim.gpus import rendering_variables
from grpo_probe.sim.memory import PoolSize, process_bytes
from grpo_probe.sim.messages import Advance, CloseIdleEnvs, Command, Crash, Reply, Reset, TimeStep
from grpo_probe.sim.rendering import working_backend
from grpo_probe.sim.worker_process import WorkerCrashError, WorkerProcess
from grpo_probe.timing import Timing

_CLOSING_SECONDS = 5
_HEARTBEAT_EVERY_SECONDS = 0.5
_WARN_AFTER_TICKS = 2_000
_MOST_FAILED_STARTS = 10  # for each worker, once the env has been built before


class Pool(Protocol):
    """Runs many episodes at once. Each is known by its id."""

    timing: Timing
    size: PoolSize

    def env_info(self) -> EnvInfo:
        """Wait until the envs are built, and describe them."""

    def has_room(self) -> bool:
        """Whether another episode may start without passing `size.max_envs`."""

    def has_idle_worker(self) -> bool:
        """Whether some simulator has nothing to do."""

    def waits_for_actions(self) -> bool:
        """Whether no reply can come until the policy has answered the episodes that are ready."""

    def close_idle_envs(self) -> None:
        """Free their memory. No episode may be in flight."""

    def new_episode_id(self) -> int:
        """An id that no other episode has had."""

    def submit(self, command: Command) -> None:
        """Queue a command until the next `flush`."""

    def flush(self) -> None:
        """Start on the queued commands."""

    def collect(self, block: bool) -> list[tuple[int, Reply]]:
        """The replies that have come in, by episode id. With `block`, wait briefly for one."""


def ask(pool: Pool, command: Command) -> Reply:
    """Send one command and wait for its reply. No episode may be in flight."""
    pool.submit(command)
    pool.flush()
    while True:
        for episode_id, reply in pool.collect(block=True):
            if episode_id == command.episode_id:
                return reply


def ask_all(
    pool: Pool,
    resets: Sequence[Reset],
    answer: Callable[[int, TimeStep], Command | None],
    skips_crashes: bool = False,
) -> None:
    """Run some episodes side by side. `answer` gives each next command, or None at an end."""
    going = {reset.episode_id: reset.start for reset in resets}
    begun: set[int] = set()
    for reset in resets:
        pool.submit(reset)
    while going:
        pool.flush()
        for episode_id, reply in pool.collect(block=True):
            if isinstance(reply, Crash) and not skips_crashes:
                start, at_reset = going[episode_id], episode_id not in begun
                raise reply._replace(at_reset=at_reset).raised(f"an episode of {start}", start)
            begun.add(episode_id)
            command = answer(episode_id, reply) if isinstance(reply, TimeStep) else None
            if command is not None:
                pool.submit(command)
            else:
                going.pop(episode_id, None)


class WorkerPool:
    """Its workers start at once and load while the policy does. One that crashes is replaced.

    `device` is the policy's, whose GPU they render on. With `surveys`, every task is described.
    """

    def __init__(
        self,
        config: EnvConfig,
        workers: int,
        timeout_seconds: float,
        warn: Callable[[str], object] = str,
        device: str | None = None,
        surveys: bool = False,
    ) -> None:
        self._variables: dict[str, str] = {}
        if config.may_render:
            working_backend()  # once, for all the workers to inherit
            self._variables = rendering_variables(device)
        self._config, self._timeout_seconds, self._warn = config, timeout_seconds, warn
        self._workers = [self._start_worker(surveys)]
        self._surveys = surveys
        self.grow(PoolSize(workers, sys.maxsize))
        self._home: dict[int, WorkerProcess] = {}
        self._env_info: EnvInfo | None = None
        self._failed_starts = 0
        self._ticks: Counter[int] | None = Counter()  # by episode, until one has ended
        self._episode_ids = itertools.count()
        self.timing = Timing()

    def _start_worker(self, surveys: bool = False) -> WorkerProcess:
        return WorkerProcess(self._config, self._timeout_seconds, self._variables, surveys)

    def grow(self, size: PoolSize) -> None:
        """Start more workers, which take episodes at once, and set the limit on envs."""
        self.size = size
        self._workers += [self._start_worker() for _ in range(size.workers - len(self._workers))]

    def first_worker_bytes(self) -> int:
        return process_bytes(self._workers[0].process.pid)

    def has_room(self) -> bool:
        return len(self._home) < self.size.max_envs

    def has_idle_worker(self) -> bool:
        return not all(worker.replies_due for worker in self._workers)

    def waits_for_actions(self) -> bool:
        return False

    def close_idle_envs(self) -> None:
        for worker in list(self._workers):
            episode_id = self.new_episode_id()
            self._home[episode_id] = worker
            worker.episode_ids.add(episode_id)
            ask(self, CloseIdleEnvs(episode_id))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        idle = [] if error_type else [each for each in self._workers if not each.replies_due]
        try:
            for worker in idle:
                worker.send(None)
            deadline = time.monotonic() + _CLOSING_SECONDS
            errors = list(filter(None, (_closing_error(each, deadline) for each in idle)))
            if errors:
                self._warn(f"Warning: closing the env failed ({errors[0]}). No row is lost.")
        finally:
            for worker in self._workers:
                worker.end()

    def env_info(self) -> EnvInfo:
        while self._env_info is None or not self._workers[0].has_started:
            self.collect(block=True)
        return self._env_info

    def new_episode_id(self) -> int:
        return next(self._episode_ids)

    def submit(self, command: Command) -> None:
        """A new episode goes to the least busy worker."""
        if command.episode_id not in self._home:
            worker = min(self._workers, key=lambda each: len(each.episode_ids))
            if not isinstance(command, Reset) or command.own_env:
                worker = self._workers[0]  # the oracles compare such envs within one process
            self._home[command.episode_id] = worker
            worker.episode_ids.add(command.episode_id)
        self._home[command.episode_id].unsent.append(command)
        if self._ticks is not None and isinstance(command, Advance):
            self._ticks[command.episode_id] += len(command.actions)
            if self._ticks[command.episode_id] > _WARN_AFTER_TICKS:
                self._warn_of_no_end()

    def _warn_of_no_end(self) -> None:
        self._ticks = None
        if self._env_info is not None and self._env_info.longest_episode_ticks is None:
            self._warn(
                f"Warning: no episode has ended after {_WARN_AFTER_TICKS:,} ticks, and "
                f"{self._config.env} states no limit. If it never ends one, give --max-ticks N."
            )

    def flush(self) -> None:
        for worker in self._workers:
            # Resets go first and are answered apart, since a whole batch may be waiting for one.
            resets = [each for each in worker.unsent if isinstance(each, Reset)]
            others = [each for each in worker.unsent if not isinstance(each, Reset)]
            for commands in filter(None, (resets, others)):
                worker.send(commands)
            worker.unsent = []

    def collect(self, block: bool) -> list[tuple[int, Reply]]:
        started = time.perf_counter()
        timeout_s = _HEARTBEAT_EVERY_SECONDS if block else 0
        ready = wait([each.connection for each in self._workers], timeout_s)
        self.timing.waiting_s += time.perf_counter() - started
        replies: list[tuple[int, Reply]] = []
        for index, worker in enumerate(self._workers):
            try:
                if worker.connection in ready:
                    replies += self._take_message(worker)
                else:
                    worker.check_heartbeat()
            except WorkerCrashError as error:
                replies += self._replace(index, str(error))
        return replies

    def _take_message(self, worker: WorkerProcess) -> Iterator[tuple[int, Reply]]:
        message = worker.receive()
        if isinstance(message, Crash | ProbeError):
            raise ProbeError(message.error) if isinstance(message, Crash) else message
        if isinstance(message, EnvInfo):
            known = self._env_info or message
            if known != message or changed_files(known.files, message.files):
                raise ProbeError("the env or its libraries changed during the run.")
            self._env_info = known
            return
        self._failed_starts = 0
        self.timing.physics_s += message.physics_s
        self.timing.rendering_s += message.rendering_s
        for episode_id, reply in message.results:
            if isinstance(reply, ProbeError):
                raise reply
            if not isinstance(reply, TimeStep) or reply.outcome is not None:
                self._home.pop(episode_id).episode_ids.remove(episode_id)
            if isinstance(reply, TimeStep) and reply.outcome is not None:
                self._ticks = None
            yield episode_id, reply

    def _replace(self, index: int, error: str) -> Iterator[tuple[int, Crash]]:
        lost = self._workers[index]
        self.timing.restarts += 1
        culprit = lost.heartbeat.episode_id
        if culprit not in lost.episode_ids:
            self._failed_starts += 1
        allowed_each = _MOST_FAILED_STARTS if self._env_info else 1
        if self._failed_starts > allowed_each * len(self._workers):
            raise ProbeError(f"the env cannot be built: {error}.")
        self._workers[index] = self._start_worker(self._surveys and self._env_info is None)
        for episode_id in sorted(lost.episode_ids):
            del self._home[episode_id]
            yield episode_id, Crash(error, is_culprit=episode_id == culprit)


def _closing_error(worker: WorkerProcess, deadline: float) -> str | None:
    with contextlib.suppress(WorkerCrashError):
        if not worker.connection.poll(max(0, deadline - time.monotonic())):
            return f"it took over {_CLOSING_SECONDS} s"
        error: str | None = worker.receive()
        return error
    return "its worker died"
