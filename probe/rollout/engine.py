"""What the driver needs from wherever the episodes run, and that for this process."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from grpo_probe.probe.frozen_plan import FrozenPlan
from grpo_probe.probe.rollout.episode import Episode, Job, Setback
from grpo_probe.probe.rollout.stack import Stack
from grpo_probe.timing import Timing

Result = TypeVar("Result")


class Finished(NamedTuple):
    job: Job
    row: dict[str, Any]


Event: TypeAlias = Finished | Setback


class Engine(Protocol):
    timing: Timing  # of the calls to `events`

    @property
    def frozen(self) -> FrozenPlan:
        """The plan, with the cells and provenance that loading it has shown."""

    def events(self, jobs: Iterable[Job]) -> Iterator[Event]:
        """Run jobs, which come cell by cell, until each has finished or is lost."""

    def apply(self, function: Callable[[Stack], Result]) -> Result:
        """Call a function beside a loaded stack."""


class LocalEngine:
    def __init__(self, stack: Stack) -> None:
        self._stack, self.frozen, self.timing = stack, stack.frozen, Timing()

    def events(self, jobs: Iterable[Job]) -> Iterator[Event]:
        before = replace(self._stack.pool.timing)
        for event in self._stack.runner.events(jobs):
            yield Finished(event.job, event.row()) if isinstance(event, Episode) else event
        self.timing = self.timing.add(self._stack.pool.timing).add(before, -1)

    def apply(self, function: Callable[[Stack], Result]) -> Result:
        return function(self._stack)
