"""Where episodes run: in this process, or on Ray."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol, TypeVar

from grpo_probe.arrays import Array
from grpo_probe.probe.frozen_plan import FrozenPlan
from grpo_probe.probe.methods import Method
from grpo_probe.probe.rollout.episode import Job
from grpo_probe.probe.rollout.stack import Stack
from grpo_probe.sim.messages import Crash
from grpo_probe.timing import Timing

Returned = TypeVar("Returned")
MethodsByCell = Mapping[str, list[Method]]


class Result(NamedTuple):
    """How one try of a job ended."""

    job: Job
    outcome: dict[str, Any] | Crash  # its row, unless it crashed
    vectors: Mapping[Method, Array | str] = {}  # or, as text, the error that kept one from it


class Engine(Protocol):
    timing: Timing  # of the calls to `results`

    @property
    def frozen(self) -> FrozenPlan:
        """The plan, with the cells and provenance that loading it has shown."""

    def results(self, jobs: Sequence[Job], methods: MethodsByCell) -> Iterator[Result]:
        """Run jobs, cell by cell, until each has finished or is lost. Collect these vectors too."""

    def apply(self, function: Callable[[Stack], Returned]) -> Returned:
        """Call a function in a process that has the stack loaded."""


def methods_by_cell(stack: Stack, learnability: str) -> dict[str, list[Method]]:
    """The reads to collect in each cell, under that value of the setting."""
    from grpo_probe.probe.rollout.vectors import methods_for

    return {
        cell.name: methods_for(cell, stack.policies[cell.policy], learnability == "all")
        for cell in stack.frozen.cells
        if cell.is_stochastic and learnability != "off"
    }


class LocalEngine:
    def __init__(self, stack: Stack) -> None:
        from grpo_probe.probe.rollout.vectors import Collectors  # it loads torch

        self._stack, self.frozen, self.timing = stack, stack.frozen, Timing()
        self._collectors = Collectors(stack)

    def results(self, jobs: Sequence[Job], methods: MethodsByCell) -> Iterator[Result]:
        before = replace(self._stack.pool.timing)
        cells = dict.fromkeys(job.cell for job in jobs if job.is_in_a_group)
        collectors = {
            cell.name: self._collectors.for_cell(cell, methods[cell.name])
            for cell in cells
            if cell.name in methods
        }
        for episode in self._stack.runner.tries(jobs, collectors=collectors):
            yield Result(episode.job, episode.crash or episode.row(), episode.vectors)
        self.timing = self.timing.add(self._stack.pool.timing).add(before, -1)

    def apply(self, function: Callable[[Stack], Returned]) -> Returned:
        return function(self._stack)
