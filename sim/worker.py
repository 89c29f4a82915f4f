"""A simulator worker: a process that steps envs for a runner. It loads no torch."""

import contextlib
import os
import queue
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Connection

from grpo_probe.errors import ProbeError
from grpo_probe.sim.messages import Close, Command, Fault, Moment, Reset
from grpo_probe.sim.simulator import Simulator
from grpo_probe.sim.task import Task


class _Envs:
    """The envs of the episodes in flight. A finished episode's env serves the next one."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.idle = [Simulator(task)]
        self.busy: dict[int, Simulator] = {}
        self.kept: dict[int, Simulator] = {}

    def obey(self, command: Command) -> Moment | None:
        ticket = command.ticket
        if isinstance(command, Close):
            if ticket in self.kept:
                self.kept.pop(ticket).close()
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


def serve(connection: Connection) -> None:
    """Answer each list of commands with a list of (ticket, moment), until told to stop."""
    inbox: queue.SimpleQueue[list[Command] | None] = queue.SimpleQueue()
    outbox: queue.SimpleQueue[object] = queue.SimpleQueue()
    sys.path[:], task = connection.recv()
    # Threads move the messages, so that physics goes on while the runner is too busy to read.
    threading.Thread(target=_receive, args=(connection, inbox), daemon=True).start()
    threading.Thread(target=_send, args=(connection, outbox), daemon=True).start()
    ticket = None
    try:
        envs = _Envs(task)
        outbox.put(envs.idle[0].facts())
        while (commands := inbox.get()) is not None:
            replies = []
            for command in commands:
                ticket = command.ticket
                replies.append((ticket, envs.obey(command)))
            outbox.put(replies)
    except Exception as error:
        known = error if isinstance(error, ProbeError) else None
        outbox.put(Fault(ticket, known, traceback.format_exc()))
        while inbox.get() is not None:
            pass
        return
    for simulator in [*envs.idle, *envs.busy.values()]:
        simulator.close()


def _receive(connection: Connection, inbox: "queue.SimpleQueue[list[Command] | None]") -> None:
    with contextlib.suppress(EOFError, OSError):
        while True:
            inbox.put(connection.recv())
    os._exit(0)  # the runner is gone


def _send(connection: Connection, outbox: "queue.SimpleQueue[object]") -> None:
    with contextlib.suppress(OSError):
        while True:
            connection.send(outbox.get())


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the runner's to handle
    with contextlib.suppress(EOFError, ConnectionError):
        serve(Connection(int(sys.argv[1])))
