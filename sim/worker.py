"""A simulator worker: a process that steps envs for a runner. It loads no torch."""

import contextlib
import mmap
import os
import queue
import signal
import sys
import threading
import time
import traceback
from multiprocessing.connection import Connection

from grpo_probe.errors import ProbeError, describe
from grpo_probe.processes import die_with_parent
from grpo_probe.sim import rendering
from grpo_probe.sim.config import Task
from grpo_probe.sim.messages import IDLE, Close, Command, Fault, Moment, Pulse, Replies, Reset
from grpo_probe.sim.simulator import Simulator


class _Envs:
    """The envs of the episodes in flight. A finished episode's env serves the next one."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.idle = [Simulator(task)]
        self.busy: dict[int, Simulator] = {}
        self.kept: dict[int, Simulator] = {}
        self.closing_error: str | None = None

    def obey(self, command: Command) -> Moment | None:
        ticket = command.ticket
        if isinstance(command, Close):
            self.discard(ticket)
            return None
        if isinstance(command, Reset):
            if not command.keep_env:
                self.busy[ticket] = self.idle.pop() if self.idle else Simulator(self.task)
            elif ticket not in self.kept:
                self.kept[ticket] = Simulator(self.task)
        simulator = self.kept.get(ticket) or self.busy[ticket]
        if isinstance(command, Reset):
            return simulator.reset(command.seed)
        moment = simulator.advance(command.actions, command.hold_still)
        if moment.outcome is not None and ticket in self.busy:
            self.idle.append(self.busy.pop(ticket))
        return moment

    def discard(self, ticket: int) -> None:
        if simulator := self.kept.pop(ticket, None) or self.busy.pop(ticket, None):
            self.close(simulator)

    def close(self, simulator: Simulator) -> None:
        try:
            simulator.close()
        except Exception as error:
            self.closing_error = describe(error)


def serve(connection: Connection, pulse: Pulse) -> None:
    """Answer each list of commands, until told to stop. The last message is any closing error."""
    inbox: queue.SimpleQueue[list[Command] | None] = queue.SimpleQueue()
    sys.path[:], task = connection.recv()
    try:
        envs = _Envs(task)
        connection.send(envs.idle[0].facts())
    except Exception as error:
        connection.send(_fault(error))
        return
    # A thread takes the commands, so that the runner never waits to send while we wait to reply.
    threading.Thread(target=_receive, args=(connection, inbox), daemon=True).start()
    outbox: queue.SimpleQueue[Replies | str | None] = queue.SimpleQueue()
    sender = threading.Thread(target=_send, args=(connection, outbox), daemon=True)
    sender.start()
    while (commands := inbox.get()) is not None:
        outbox.put(_answer(envs, commands, pulse))
    for simulator in [*envs.idle, *envs.busy.values(), *envs.kept.values()]:
        envs.close(simulator)
    outbox.put(envs.closing_error)
    sender.join()


def _answer(envs: _Envs, commands: list[Command], pulse: Pulse) -> Replies:
    started, rendered_s = time.perf_counter(), rendering.seconds_spent()
    results: list[tuple[int, Moment | Fault | None]] = []
    for command in commands:
        pulse.beat(command.ticket)
        try:
            results.append((command.ticket, envs.obey(command)))
        except Exception as error:
            results.append((command.ticket, _fault(error)))
            envs.discard(command.ticket)  # it may be in any state
    pulse.beat(IDLE)
    rendering_s = rendering.seconds_spent() - rendered_s
    return Replies(results, time.perf_counter() - started - rendering_s, rendering_s)


def _fault(error: Exception) -> Fault:
    return Fault(error if isinstance(error, ProbeError) else None, traceback.format_exc().rstrip())


def _receive(connection: Connection, inbox: "queue.SimpleQueue[list[Command] | None]") -> None:
    with contextlib.suppress(EOFError, OSError):
        while True:
            inbox.put(connection.recv())
    os._exit(0)  # the runner is gone


def _send(connection: Connection, outbox: "queue.SimpleQueue[Replies | str | None]") -> None:
    with contextlib.suppress(OSError):
        while isinstance(message := outbox.get(), Replies):
            connection.send(message)
        connection.send(message)


if __name__ == "__main__":
    die_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the runner's to handle
    with contextlib.suppress(EOFError, ConnectionError):
        serve(Connection(int(sys.argv[1])), Pulse(mmap.mmap(int(sys.argv[2]), Pulse.BYTES)))
