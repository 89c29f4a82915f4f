"""Where episodes run: in this process, or on Ray."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Protocol, TypeVar

from grpo_probe.probe.frozen_plan import FrozenPlan
from grpo_probe.probe.rollout.episode import Job
from grpo_probe.probe.rollout.stack import Stack
from grpo_probe.sim.messages import Crash
from grpo_probe.timing import Timing

Returned = TypeVar("Returned")


class Result(NamedTuple):
    """How one try of a job ended."""

    job: Job
    outcome: dict[str, Any] | Crash  # its row, unless it crashed


class Engine(Protocol):
    timing: Timing  # of the calls to `results`

    @property
    def frozen(self) -> FrozenPlan:
        """The plan, with the cells and provenance that loading it has shown."""

    def results(self, jobs: Iterable[Job]) -> Iterator[Result]:
        """Run jobs, which come cell by cell, until each has finished or is lost."""

    def apply(self, function: Callable[[Stack], Returned]) -> Returned:
        """Call a function in a process that has the stack loaded."""


class LocalEngine:
    def __init__(self, stack: Stack) -> None:
        self._stack, self.frozen, self.timing = stack, stack.frozen, Timing()

    def results(self, jobs: Iterable[Job]) -> Iterator[Result]:
        before = replace(self._stack.pool.timing)
        for episode in self._stack.runner.tries(jobs):
            yield Result(episode.job, episode.crash or episode.row())
        self.timing = self.timing.add(self._stack.pool.timing).add(before, -1)

    def apply(self, function: Callable[[Stack], Returned]) -> Returned:
        return function(self._stack)
