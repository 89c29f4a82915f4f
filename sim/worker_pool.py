"""A `Pool` of worker processes, each of which steps single envs."""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait
from typing import Self

from grpo_probe.arrays import take
from grpo_probe.errors import ProbeError
from grpo_probe.loaded_files import changed_files
from grpo_probe.sim.config import EnvConfig, EnvInfo
from grpo_probe.sim.gpus import rendering_variables
from grpo_probe.sim.memory import RENDERER_BYTES, Footprint, PoolSize, most_renderers, process_bytes
from grpo_probe.sim.messages import (
    Advance,
    CloseIdleEnvs,
    Command,
    Crash,
    Release,
    Replies,
    Reset,
)
from grpo_probe.sim.pool import Pool, ask
from grpo_probe.sim.rendering import working_backend
from grpo_probe.sim.start import Start
from grpo_probe.sim.worker_process import WorkerCrashError, WorkerProcess
from grpo_probe.timing import Timing

_CLOSING_SECONDS = 5
_HEARTBEAT_EVERY_SECONDS = 0.5
_MOST_FAILED_STARTS = 10  # for each worker, once the env has been built before


class WorkerPool(Pool):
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
        self.timing = Timing()

    def _start_worker(self, surveys: bool = False) -> WorkerProcess:
        return WorkerProcess(self._config, self._timeout_seconds, self._variables, surveys)

    def grow(self, size: PoolSize) -> None:
        """Start more workers, which take episodes at once, and set the limit on envs."""
        self.size = size
        self._workers += [self._start_worker() for _ in range(size.workers - len(self._workers))]

    def footprint(self, starts: Sequence[Start]) -> Footprint:
        """An env's size is what a second one adds to the first worker."""
        sizes, episode_ids = [], self.new_episode_ids(2)
        for episode_id, start in zip(episode_ids, starts, strict=True):
            ask(self, Reset(episode_id, start, own_env=True))
            sizes.append(process_bytes(self._workers[0].process.pid))
        for episode_id in episode_ids:
            ask(self, Release(episode_id))
        env_bytes = max(0, sizes[1] - sizes[0])
        held_bytes = process_bytes(self._workers[0].process.pid)
        return Footprint(max(0, sizes[0] - env_bytes), env_bytes, held_bytes)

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

    def submit(self, command: Command) -> None:
        if isinstance(command, Reset) and not command.own_env:
            self._start_episode(command)
            return
        if not isinstance(command, Advance):
            self._home_of(command.episode_id).unsent.append(command)
            return
        rows_by_worker: dict[WorkerProcess, list[int]] = {}
        for row, episode_id in enumerate(command.episode_ids.tolist()):
            rows_by_worker.setdefault(self._home_of(episode_id), []).append(row)
        for worker, rows in rows_by_worker.items():
            worker.unsent.append(Advance(*take(command, rows)))

    def _start_episode(self, reset: Reset) -> None:
        """It goes to the least busy worker, or to one nearly so that need not build its env."""
        task, fewest = reset.start.task, min(len(each.episode_ids) for each in self._workers)

        def cost(worker: WorkerProcess) -> tuple[bool, int]:
            load = len(worker.episode_ids)
            # A build takes about as long as an episode.
            is_near = load <= min(1.5 * fewest + 2, self._envs_kept_by_each - 1)
            is_ready = task is not None and is_near and worker.spare_envs(task) > 0
            return not is_ready, load

        worker = self._home[reset.episode_id] = min(self._workers, key=cost)
        worker.episode_ids.add(reset.episode_id)
        worker.tasks[reset.episode_id] = task
        worker.unanswered_resets.add(reset.episode_id)
        most_envs = min(reset.most_envs, self._envs_kept_by_each)
        worker.unsent.append(reset._replace(most_envs=most_envs))

    @property
    def _envs_kept_by_each(self) -> int:
        return self.size.max_envs // len(self._workers)

    def build_rank(self, task: str | None) -> float:
        """A task with a spare env comes first. Then, while there is room, the one with the fewest.

        So a suite that runs again and again settles on a few envs of each task, and builds no more.
        """
        if any(worker.spare_envs(task) > 0 for worker in self._workers):
            return 0
        idle = sum(len(worker.idle_tasks) for worker in self._workers)
        if idle + len(self._home) >= self._envs_kept_by_each * len(self._workers):
            return math.inf
        return 1 + sum(list(worker.tasks.values()).count(task) for worker in self._workers)

    def renderer_bytes(self) -> float:
        renderers = most_renderers(self.size, max(1, len(self._config.tasks)))
        return RENDERER_BYTES * renderers if self.env_info().has_cameras else 0.0

    def _home_of(self, episode_id: int) -> WorkerProcess:
        if episode_id not in self._home:  # the oracles compare their own envs within one process
            self._home[episode_id] = self._workers[0]
            self._workers[0].episode_ids.add(episode_id)
        return self._home[episode_id]

    def flush(self) -> None:
        for worker in self._workers:
            # Resets go first and are answered apart, since a whole batch may be waiting for one.
            resets = [each for each in worker.unsent if isinstance(each, Reset)]
            others = [each for each in worker.unsent if not isinstance(each, Reset)]
            for commands in filter(None, (resets, others)):
                worker.send(commands)
            worker.unsent = []

    def collect(self, block: bool) -> Replies:
        started = time.perf_counter()
        timeout_s = _HEARTBEAT_EVERY_SECONDS if block else 0
        ready = wait([each.connection for each in self._workers], timeout_s)
        self.timing.waiting_s += time.perf_counter() - started
        replies = Replies([], [])
        for index, worker in enumerate(self._workers):
            try:
                if worker.connection in ready:
                    self._take_message(worker, replies)
                else:
                    worker.check_heartbeat()
            except WorkerCrashError as error:
                self._replace(index, str(error), replies)
        return replies

    def _take_message(self, worker: WorkerProcess, replies: Replies) -> None:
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
        self.timing.physics_s += message.seconds.physics_s
        self.timing.rendering_s += message.seconds.rendering_s
        self.timing.resetting_s += message.seconds.resetting_s
        replies.going.extend(message.replies.going)
        replies.over.extend(message.replies.over)
        worker.idle_tasks = message.idle_tasks
        for steps in message.replies.going if worker.unanswered_resets else ():
            worker.unanswered_resets.difference_update(steps.episode_ids.tolist())
        for episode_id, _ in message.replies.over:
            # One that was released while its last chunk ran is answered twice.
            self._home.pop(episode_id, None)
            worker.forget(episode_id)

    def _replace(self, index: int, error: str, replies: Replies) -> None:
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
            replies.over.append((episode_id, Crash(error, is_culprit=episode_id == culprit)))


def _closing_error(worker: WorkerProcess, deadline: float) -> str | None:
    with contextlib.suppress(WorkerCrashError):
        if not worker.connection.poll(max(0, deadline - time.monotonic())):
            return f"it took over {_CLOSING_SECONDS} s"
        error: str | None = worker.receive()
        return error
    return "its worker died"
