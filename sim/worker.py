"""A simulator worker: a process that steps envs for a runner. It loads no torch."""

import contextlib
import gc
import mmap
import os
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection

from grpo_probe import live
from grpo_probe.arrays import Array
from grpo_probe.errors import InputError, ProbeError, describe
from grpo_probe.processes import die_with_parent
from grpo_probe.sim import rendering
from grpo_probe.sim.config import EnvConfig
from grpo_probe.sim.messages import (
    NO_EPISODE,
    Advance,
    CloseIdleEnvs,
    Command,
    Crash,
    Heartbeat,
    Release,
    Replies,
    Reply,
    Reset,
    Steps,
    TimeStep,
    WorkerAnswer,
)
from grpo_probe.sim.simulator import Simulator
from grpo_probe.sim.survey import survey
from grpo_probe.timing import Timing

_Message = WorkerAnswer | ProbeError | str | None


class _Envs:
    """The envs of the episodes in flight. A finished episode's env serves its task's next one.

    Once it has as many envs as it may keep, a new one takes the place of an idle one.
    """

    def __init__(self, config: EnvConfig) -> None:
        self.config = config
        self.idle = [Simulator(config, next(iter(config.tasks), None))]
        self.busy: dict[int, Simulator] = {}
        self.owned: dict[int, Simulator] = {}
        self.closing_error: str | None = None

    def tasks_of(self, command: Command) -> Iterator[tuple[int, Callable[[], TimeStep | None]]]:
        """What a command asks of each of its episodes."""
        if isinstance(command, Advance):
            rows = zip(command.episode_ids.tolist(), *command[1:], strict=True)
            for episode_id, actions, hold_still in rows:
                yield episode_id, partial(self._advance, episode_id, actions, hold_still)
        else:
            yield command.episode_id, partial(self._handle, command)

    def _advance(self, episode_id: int, actions: Array, hold_still: bool) -> TimeStep:
        simulator = self.owned.get(episode_id) or self.busy[episode_id]
        timestep = simulator.advance(actions, hold_still)
        if timestep.outcome is not None and episode_id in self.busy:
            self.idle.append(self.busy.pop(episode_id))
        return timestep

    def _handle(self, command: Reset | Release | CloseIdleEnvs) -> TimeStep | None:
        episode_id = command.episode_id
        if isinstance(command, Reset):
            return self._env_for(command).reset(command.start.seed, command.view)
        if isinstance(command, CloseIdleEnvs):
            while self.idle:
                self.close(self.idle.pop())
            gc.collect()
        elif episode_id in self.busy:  # a Release
            self.idle.append(self.busy.pop(episode_id))
        else:
            self.discard(episode_id)
        return None

    def _env_for(self, reset: Reset) -> Simulator:
        holders, task = self.owned if reset.own_env else self.busy, reset.start.task
        if known := holders.get(reset.episode_id):
            if known.task == task:
                return known
            self.discard(reset.episode_id)
        spare = [] if reset.own_env else [each for each in self.idle if each.task == task]
        if spare:
            self.idle.remove(spare[-1])
        elif self.idle and len(self.idle) + len(self.busy) >= reset.most_envs:
            self.close(self.idle.pop(0))
            if self.config.tasks:
                gc.collect()  # an env that is full of cycles would keep its memory until later
        holders[reset.episode_id] = spare[-1] if spare else Simulator(self.config, task)
        return holders[reset.episode_id]

    def discard(self, episode_id: int) -> None:
        if simulator := self.owned.pop(episode_id, None) or self.busy.pop(episode_id, None):
            self.close(simulator)

    def close(self, simulator: Simulator) -> None:
        try:
            simulator.close()
        except Exception as error:
            self.closing_error = describe(error)


def serve(connection: Connection, heartbeat: Heartbeat) -> None:
    """Answer each list of commands, until told to stop. The last message is any closing error."""
    inbox: queue.SimpleQueue[list[Command] | None] = queue.SimpleQueue()
    sys.path[:], config, surveys, pickled = connection.recv()
    live.receive(pickled)

    def build(task: str) -> Simulator:
        heartbeat.beat(NO_EPISODE)
        return Simulator(config, task)

    try:
        tasks = survey(config, build) if surveys else {}
        envs = _Envs(config)
        connection.send(replace(envs.idle[0].env_info(), suite=tasks))
    except Exception as error:  # our own errors already say what is wrong
        is_ours = isinstance(error, ProbeError)
        connection.send(error if is_ours else Crash.of_exception("the env raised as it was built"))
        return
    # Threads receive and send, or the runner and this worker could each block on a full socket.
    threading.Thread(target=_receive, args=(connection, inbox), daemon=True).start()
    outbox: queue.SimpleQueue[_Message] = queue.SimpleQueue()
    sender = threading.Thread(target=_send, args=(connection, outbox), daemon=True)
    sender.start()
    for commands in iter(inbox.get, None):
        outbox.put(_answer(envs, commands, heartbeat))
    for simulator in [*envs.idle, *envs.busy.values(), *envs.owned.values()]:
        envs.close(simulator)
    outbox.put(envs.closing_error)
    sender.join()


def _answer(
    envs: _Envs, commands: list[Command], heartbeat: Heartbeat
) -> WorkerAnswer | ProbeError:
    started, rendered_s = time.perf_counter(), rendering.seconds_spent()
    batches: dict[object, dict[int, TimeStep]] = {}  # of the episodes that have the same view
    over: list[tuple[int, Reply]] = []
    for number, command in enumerate(commands):
        batch = command.view if isinstance(command, Reset) else number
        for episode_id, task in envs.tasks_of(command):
            heartbeat.beat(episode_id)
            try:
                timestep = task()
            except ProbeError as error:  # it stops the run
                return error
            except Exception:
                over.append((episode_id, Crash.of_exception("the env raised")))
                envs.discard(episode_id)  # an env that raised may be in any state
                continue
            if timestep is None or timestep.outcome is not None:
                over.append((episode_id, timestep))
            else:
                batches.setdefault(batch, {})[episode_id] = timestep
    heartbeat.beat(NO_EPISODE)
    try:
        going = list(map(Steps.of, batches.values()))
    except (KeyError, ValueError) as error:
        return InputError(
            f"env: the observations of {envs.config.env} differ between episodes in their keys or "
            f"shapes ({describe(error)}); have each of them fit its observation_space."
        )
    all_s, rendering_s = time.perf_counter() - started, rendering.seconds_spent() - rendered_s
    resetting_s = all_s if isinstance(commands[0], Reset) else 0.0
    seconds = Timing(all_s - rendering_s, rendering_s, resetting_s)
    return WorkerAnswer(Replies(going, over), seconds, [each.task for each in envs.idle])


def _receive(connection: Connection, inbox: "queue.SimpleQueue[list[Command] | None]") -> None:
    with contextlib.suppress(EOFError, OSError):
        while True:
            inbox.put(connection.recv())
    os._exit(0)  # the runner is gone


def _send(connection: Connection, outbox: "queue.SimpleQueue[_Message]") -> None:
    with contextlib.suppress(OSError):
        while True:
            message = outbox.get()
            connection.send(message)
            if not isinstance(message, WorkerAnswer | ProbeError):
                return


if __name__ == "__main__":
    die_with_parent()
    gc.freeze()  # or the collection at each change of task would walk all our imports again
    os.nice(4)  # on shared cores the policy goes first, since every worker waits for it
    with contextlib.suppress(EOFError, ConnectionError):
        serve(Connection(int(sys.argv[1])), Heartbeat(mmap.mmap(int(sys.argv[2]), Heartbeat.BYTES)))
