"""What a runner and its simulator workers say to each other. A ticket names one episode."""

import mmap
from typing import Any, NamedTuple, TypeAlias

from grpo_probe.arrays import Array, Observation
from grpo_probe.errors import ProbeError

IDLE = -1  # no ticket


class Reset(NamedTuple):
    ticket: int
    seed: int
    keep_env: bool = False  # a new env, which stays with the ticket until it is closed


class Advance(NamedTuple):
    ticket: int
    actions: Array
    hold_still: bool


class Close(NamedTuple):
    ticket: int


Command: TypeAlias = Reset | Advance | Close


class Fault(NamedTuple):
    """The env raised. `error` is set if it was one of ours, which needs no traceback."""

    error: ProbeError | None
    traceback: str


class Moment(NamedTuple):
    """An episode at its start or after a chunk."""

    observation: Observation  # None once the episode has ended, unless the task shows its ending
    state: Array  # flat: all that was seen but the pixels, then MuJoCo's qpos and qvel, if any
    reward: float  # earned by the last chunk
    outcome: dict[str, Any] | None  # the simulator's part of the row, once the episode has ended


class Replies(NamedTuple):
    """The answer to one list of commands."""

    results: list[tuple[int, Moment | Fault | None]]
    physics_s: float
    rendering_s: float


class Pulse:
    """What a worker is doing, in shared memory, which can still be read when it hangs or dies."""

    BYTES = 16

    def __init__(self, memory: mmap.mmap) -> None:
        self._words = memoryview(memory).cast("q")

    def beat(self, ticket: int) -> None:
        self._words[0] = ticket
        self._words[1] += 1

    @property
    def ticket(self) -> int:
        return self._words[0]

    @property
    def beats(self) -> int:
        return self._words[1]
