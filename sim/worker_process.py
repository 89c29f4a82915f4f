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

from grpo_probe import live
from grpo_probe.processes import describe_exit
from grpo_probe.sim.config import EnvConfig
from grpo_probe.sim.messages import NO_EPISODE, Command, Heartbeat

_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
_ONE_THREAD["LP_NUM_THREADS"] = "0"  # Mesa's software renderer
_STARTING_SECONDS = 600


class WorkerCrashError(Exception):
    """The worker died or hung, and has been killed."""


class WorkerProcess:
    def __init__(
        self, config: EnvConfig, timeout_seconds: float, variables: dict[str, str], surveys: bool
    ) -> None:
        """`variables` are added to its environment. With `surveys`, it first builds every task."""
        pickled = live.packed(
            {"env": config.env, "reward": config.reward, "success": config.success}
        )
        ours, theirs = socket.socketpair()
        # A frozen worker must not freeze the runner in the middle of a message.
        patience = struct.pack("ll", int(timeout_seconds) + 1, 0)
        for option in socket.SO_SNDTIMEO, socket.SO_RCVTIMEO:
            ours.setsockopt(socket.SOL_SOCKET, option, patience)
        with theirs, _shared_file() as shared:
            shared.truncate(Heartbeat.BYTES)
            self.heartbeat = Heartbeat(mmap.mmap(shared.fileno(), Heartbeat.BYTES))
            self.heartbeat.beat(NO_EPISODE)
            descriptors = theirs.fileno(), shared.fileno()
            # Not multiprocessing: its spawn would import the user's script, and so torch, again.
            # -P keeps the working folder off the path, and whatever an env prints goes to stderr.
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "grpo_probe.sim.worker", *map(str, descriptors)],
                pass_fds=descriptors,
                env=os.environ | _ONE_THREAD | variables,
                stdin=subprocess.DEVNULL,
                stdout=2,
                process_group=0,  # Ctrl-C is the runner's to handle
            )
        self.connection = Connection(ours.detach())
        self.episode_ids: set[int] = set()
        self.tasks: dict[int, str | None] = {}  # of those episodes
        self.unanswered_resets: set[int] = set()
        self.idle_tasks: list[str | None] = []  # as it last reported them
        self.unsent: list[Command] = []
        self.has_started = False
        self.replies_due = 0
        self._timeout_seconds = timeout_seconds
        self.send((sys.path, config, surveys, pickled))

    def spare_envs(self, task: str | None) -> int:
        """Its idle envs of a task that no episode is on its way to."""
        claimed = sum(self.tasks[each] == task for each in self.unanswered_resets)
        return self.idle_tasks.count(task) - claimed

    def forget(self, episode_id: int) -> None:
        self.episode_ids.discard(episode_id)
        self.unanswered_resets.discard(episode_id)
        self.tasks.pop(episode_id, None)

    def send(self, message: object) -> None:
        """If sending fails, the worker is killed, and the next `receive` reports the crash."""
        if not self.replies_due:
            self._note_life()
        self.replies_due += 1
        try:
            self.connection.send(message)
        except OSError:
            self.process.kill()

    def receive(self) -> Any:
        try:
            message = self.connection.recv()
        except (EOFError, OSError):
            raise WorkerCrashError(f"its simulator worker {describe_exit(self.end(1))}") from None
        self.replies_due -= 1
        self.has_started = True
        self._note_life()
        return message

    def check_heartbeat(self) -> None:
        """Kill a worker that owes a reply, and has been on one command for too long."""
        patience = max(self._timeout_seconds, 0 if self.has_started else _STARTING_SECONDS)
        if not self.replies_due or self.heartbeat.beats != self._beats:
            self._note_life()
        elif self.process.poll() is not None:  # a child of the env's may hold the socket open
            raise WorkerCrashError(f"its simulator worker {describe_exit(self.end())}")
        elif time.monotonic() - self._alive_at > patience:
            self.end()
            raise WorkerCrashError(
                f"its simulator worker hung for {patience:g} s (timeout-seconds)"
            )

    def _note_life(self) -> None:
        self._alive_at, self._beats = time.monotonic(), self.heartbeat.beats

    def end(self, grace_seconds: float = 0) -> int:
        try:
            self.process.wait(grace_seconds)
        except subprocess.TimeoutExpired:
            self.process.kill()
        self.connection.close()
        return self.process.wait()


def _shared_file() -> Any:
    try:  # a file in memory can be made even when the disk is full
        return os.fdopen(os.memfd_create("heartbeat"), "r+b")
    except AttributeError:  # only Linux has those
        return tempfile.TemporaryFile()
