"""The simulator workers of one runner."""

import itertools
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from multiprocessing.connection import Connection, wait
from typing import Any, Self

from grpo_probe.errors import ProbeError
from grpo_probe.sim.messages import Command, Fault, Moment
from grpo_probe.sim.rendering import working_backend
from grpo_probe.sim.task import EnvFacts, Task

_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
_ONE_THREAD["LP_NUM_THREADS"] = "0"  # Mesa's software renderer
_CLOSING_SECONDS = 5


class EnvRaisedError(ProbeError):
    """The user's env raised during the episode with this ticket."""

    def __init__(self, ticket: int | None, traceback: str) -> None:
        super().__init__(traceback)
        self.ticket = ticket


class _Worker:
    def __init__(self, task: Task) -> None:
        ours, theirs = socket.socketpair()
        # Not multiprocessing: its spawn would import the user's script, and so torch, again.
        # -P keeps the working folder off the path, and whatever an env prints goes to stderr.
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "grpo_probe.sim.worker", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env=os.environ | _ONE_THREAD,
                stdin=subprocess.DEVNULL,
                stdout=2,
            )
        self.connection = Connection(ours.detach())
        self.connection.send((sys.path, task))
        self.tickets: set[int] = set()
        self.unsent: list[Command] = []

    def receive(self) -> Any:
        try:
            message = self.connection.recv()
        except (EOFError, OSError):
            raise ProbeError(
                f"a simulator worker died, with status {self.process.wait()}."
            ) from None
        if isinstance(message, Fault):
            raise message.error or EnvRaisedError(message.ticket, message.traceback)
        return message


class SimulatorPool:
    """Starts its workers at once, so that they load while the policy does."""

    def __init__(self, task: Task, workers: int) -> None:
        if task.may_render:
            working_backend()  # once, for all the workers to inherit
        self._workers = [_Worker(task) for _ in range(workers)]
        self._home: dict[int, _Worker] = {}
        self._facts: EnvFacts | None = None
        self.new_ticket = itertools.count().__next__

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        for worker in self._workers:
            try:
                if error_type is None:
                    worker.connection.send(None)
                    worker.process.wait(_CLOSING_SECONDS)
            except (OSError, subprocess.TimeoutExpired):
                pass
            worker.process.kill()
            worker.process.wait()
            worker.connection.close()

    def facts(self) -> EnvFacts:
        """Wait until every worker has built its env."""
        if self._facts is None:
            self._facts = [worker.receive() for worker in self._workers][-1]
        return self._facts

    def ask(self, command: Command) -> Any:
        """Have the first worker obey one command, while no episode is in flight."""
        self.facts()
        self._workers[0].connection.send([command])
        return self._workers[0].receive()[0][1]

    def submit(self, command: Command) -> None:
        """Queue a command until the next `flush`. A new episode goes to the least busy worker."""
        if command.ticket not in self._home:
            worker = self._home[command.ticket] = min(self._workers, key=lambda w: len(w.tickets))
            worker.tickets.add(command.ticket)
        self._home[command.ticket].unsent.append(command)

    def flush(self) -> None:
        for worker in self._workers:
            if worker.unsent:
                worker.connection.send(worker.unsent)
                worker.unsent = []

    def collect(self, block: bool) -> Iterator[tuple[int, Moment]]:
        """Yield the replies that have come in; with `block`, wait for at least one."""
        ready = wait([worker.connection for worker in self._workers], None if block else 0)
        for worker in self._workers:
            if worker.connection in ready:
                for ticket, moment in worker.receive():
                    if moment.outcome is not None:
                        self._home.pop(ticket).tickets.remove(ticket)
                    yield ticket, moment
