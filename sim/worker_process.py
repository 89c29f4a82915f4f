"""One simulator worker, as its runner sees it."""

import mmap
import os
import socket
import struct
import subprocess
import sys
import tempfile
import time
from multiprocessing.connection import Connection
from typing import Any

from grpo_probe.processes import describe_exit
from grpo_probe.sim.config import Task
from grpo_probe.sim.messages import IDLE, Command, Pulse

_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
_ONE_THREAD["LP_NUM_THREADS"] = "0"  # Mesa's software renderer
_STARTING_SECONDS = 600


class WorkerLostError(Exception):
    """The worker died or hung, and has been killed."""


class WorkerProcess:
    def __init__(self, task: Task, timeout_seconds: float) -> None:
        ours, theirs = socket.socketpair()
        # A frozen worker must not freeze the runner in the middle of a message.
        patience = struct.pack("ll", int(timeout_seconds) + 1, 0)
        for option in socket.SO_SNDTIMEO, socket.SO_RCVTIMEO:
            ours.setsockopt(socket.SOL_SOCKET, option, patience)
        with theirs, _shared_file() as shared:
            shared.truncate(Pulse.BYTES)
            self.pulse = Pulse(mmap.mmap(shared.fileno(), Pulse.BYTES))
            self.pulse.beat(IDLE)
            descriptors = theirs.fileno(), shared.fileno()
            # Not multiprocessing: its spawn would import the user's script, and so torch, again.
            # -P keeps the working folder off the path, and whatever an env prints goes to stderr.
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "grpo_probe.sim.worker", *map(str, descriptors)],
                pass_fds=descriptors,
                env=os.environ | _ONE_THREAD,
                stdin=subprocess.DEVNULL,
                stdout=2,
            )
        self.connection = Connection(ours.detach())
        self.tickets: set[int] = set()
        self.unsent: list[Command] = []
        self.has_started = False
        self.owed = 0  # messages
        self._timeout_seconds = timeout_seconds
        self.send((sys.path, task))

    def send(self, message: object) -> None:
        """A failure shows at the next `receive`, where the caller is ready for it."""
        if not self.owed:
            self._note_life()
        self.owed += 1
        try:
            self.connection.send(message)
        except OSError:
            self.process.kill()

    def receive(self) -> Any:
        try:
            message = self.connection.recv()
        except (EOFError, OSError):
            raise WorkerLostError(f"its simulator worker {describe_exit(self.end(1))}") from None
        self.owed -= 1
        self.has_started = True
        self._note_life()
        return message

    def check_pulse(self) -> None:
        """Kill a worker that owes a reply, and has been on one command for too long."""
        patience = max(self._timeout_seconds, 0 if self.has_started else _STARTING_SECONDS)
        if not self.owed or self.pulse.beats != self._beats:
            self._note_life()
        elif self.process.poll() is not None:  # a child of the env's may hold the socket open
            raise WorkerLostError(f"its simulator worker {describe_exit(self.end())}")
        elif time.monotonic() - self._alive_at > patience:
            self.end()
            raise WorkerLostError(f"its simulator worker hung for {patience:g} s (timeout-seconds)")

    def _note_life(self) -> None:
        self._alive_at, self._beats = time.monotonic(), self.pulse.beats

    def end(self, grace_seconds: float = 0) -> int:
        try:
            self.process.wait(grace_seconds)
        except subprocess.TimeoutExpired:
            self.process.kill()
        self.connection.close()
        return self.process.wait()


def _shared_file() -> Any:
    if hasattr(os, "memfd_create"):  # it works on a full disk
        return os.fdopen(os.memfd_create("pulse"), "r+b")
    return tempfile.TemporaryFile()
