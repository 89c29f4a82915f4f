"""The simulator workers of one runner. One that dies or hangs is replaced."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import wait
from typing import NamedTuple, Self

from grpo_probe.errors import ProbeError
from grpo_probe.sim.config import EnvFacts, Task
from grpo_probe.sim.messages import Command, Fault, Moment, Reset
from grpo_probe.sim.rendering import working_backend
from grpo_probe.sim.worker_process import WorkerLostError, WorkerProcess
from grpo_probe.timing import Timing

_CLOSING_SECONDS = 5
_PULSE_EVERY_SECONDS = 0.5
_MOST_FALSE_STARTS = 10


class Mishap(NamedTuple):
    """An episode must start again. It is not to blame if it only shared a worker with a fault."""

    error: str
    is_to_blame: bool = True


class SimulatorPool:
    """Starts its workers at once, so that they load while the policy does."""

    def __init__(
        self,
        task: Task,
        workers: int,
        timeout_seconds: float = 120.0,
        warn: Callable[[str], object] = str,
    ) -> None:
        if task.may_render:
            working_backend()  # once, for all the workers to inherit
        self._task, self._timeout_seconds, self._warn = task, timeout_seconds, warn
        self._workers = [WorkerProcess(task, timeout_seconds) for _ in range(workers)]
        self._home: dict[int, WorkerProcess] = {}
        self._facts: EnvFacts | None = None
        self._false_starts = 0
        self.new_ticket = itertools.count().__next__
        self.timing = Timing()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        idle = [] if error_type else [each for each in self._workers if not each.owed]
        try:
            for worker in idle:
                worker.send(None)
            deadline = time.monotonic() + _CLOSING_SECONDS
            if errors := [error for each in idle if (error := _closing_error(each, deadline))]:
                self._warn(f"Warning: closing the env failed ({errors[0]}). No row is lost.")
        finally:
            for worker in self._workers:
                worker.end()

    def facts(self) -> EnvFacts:
        """Wait until every worker has built its env."""
        while self._facts is None or not all(each.has_started for each in self._workers):
            self.collect(block=True)
        return self._facts

    def ask(self, command: Command) -> Moment | Mishap | None:
        """Have a worker obey one command, while no episode is in flight."""
        self.submit(command)
        self.flush()
        while True:
            for ticket, reply in self.collect(block=True):
                if ticket == command.ticket:
                    return reply

    def submit(self, command: Command) -> None:
        """Queue a command until the next `flush`. A new episode goes to the least busy worker."""
        if command.ticket not in self._home:
            worker = min(self._workers, key=lambda each: len(each.tickets))
            if not isinstance(command, Reset) or command.keep_env:
                worker = self._workers[0]  # kept envs are there to be compared side by side
            self._home[command.ticket] = worker
            worker.tickets.add(command.ticket)
        self._home[command.ticket].unsent.append(command)

    def flush(self) -> None:
        for worker in self._workers:
            # Resets go first and are answered apart, since a whole batch may be waiting for one.
            for is_reset in True, False:
                if commands := [c for c in worker.unsent if isinstance(c, Reset) == is_reset]:
                    worker.send(commands)
            worker.unsent = []

    def collect(self, block: bool) -> list[tuple[int, Moment | Mishap | None]]:
        """The replies that have come in; with `block`, after a short wait for one."""
        started = time.perf_counter()
        ready = wait([each.connection for each in self._workers], block * _PULSE_EVERY_SECONDS)
        self.timing.waiting_s += time.perf_counter() - started
        replies: list[tuple[int, Moment | Mishap | None]] = []
        for index, worker in enumerate(self._workers):
            try:
                if worker.connection in ready:
                    replies += self._take_message(worker)
                else:
                    worker.check_pulse()
            except WorkerLostError as error:
                replies += self._replace(index, str(error))
        return replies

    def _take_message(self, worker: WorkerProcess) -> Iterator[tuple[int, Moment | Mishap | None]]:
        message = worker.receive()
        if isinstance(message, Fault):
            raise message.error or ProbeError(
                f"the env raised as it was built:\n{message.traceback}"
            )
        if isinstance(message, EnvFacts):
            if self._facts not in (None, message):
                raise ProbeError("the env or its libraries changed during the run.")
            self._facts = message
            return
        self._false_starts = 0
        self.timing.physics_s += message.physics_s
        self.timing.rendering_s += message.rendering_s
        for ticket, reply in message.results:
            if isinstance(reply, Fault):
                if reply.error is not None:
                    raise reply.error
                reply = Mishap(f"the env raised:\n{reply.traceback}")
            if not isinstance(reply, Moment) or reply.outcome is not None:
                self._home.pop(ticket).tickets.remove(ticket)
            yield ticket, reply

    def _replace(self, index: int, error: str) -> Iterator[tuple[int, Mishap]]:
        lost = self._workers[index]
        self.timing.restarts += 1
        culprit = lost.pulse.ticket
        self._false_starts += culprit not in lost.tickets
        if self._false_starts > (_MOST_FALSE_STARTS if self._facts else 1) * len(self._workers):
            raise ProbeError(f"the env cannot be built: {error}.")
        self._workers[index] = WorkerProcess(self._task, self._timeout_seconds)
        for ticket in sorted(lost.tickets):
            del self._home[ticket]
            yield ticket, Mishap(error, is_to_blame=ticket == culprit)


def _closing_error(worker: WorkerProcess, deadline: float) -> str | None:
    with contextlib.suppress(WorkerLostError):
        if not worker.connection.poll(max(0, deadline - time.monotonic())):
            return f"it took over {_CLOSING_SECONDS} s"
        error: str | None = worker.receive()
        return error
    return "its worker died"
