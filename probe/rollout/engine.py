"""Where the episodes of a run or a training run: in this process, or on Ray."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

from grpo_probe.arrays import Array
from grpo_probe.policies.chunk import Calls
from grpo_probe.probe.plan.cells import Cell
from grpo_probe.probe.plan.collection import VectorRecipe
from grpo_probe.probe.plan.execution import Execution
from grpo_probe.probe.plan.frozen import FrozenPlan
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.rollout.cluster.connection import ray_connection
from grpo_probe.probe.rollout.episode import Job
from grpo_probe.probe.rollout.stack import Stack, open_stack
from grpo_probe.sim.messages import Crash
from grpo_probe.timing import Timing

if TYPE_CHECKING:
    from torch import Tensor

    from grpo_probe.probe.rollout.vectors import Collector

Returned = TypeVar("Returned")


class Wanted(NamedTuple):
    """What to bring back from each episode, besides its row, and which weights to run it with."""

    recipes: Mapping[str, VectorRecipe] = {}  # by cell, for its vectors
    calls: bool = False  # in place of vectors
    # By policy, trained weights that this process's policy holds, and that any copy of it needs.
    weights: Mapping[str, Mapping[str, "Tensor"]] = {}


ROWS_ONLY = Wanted()


class Result(NamedTuple):
    """How one try of a job ended."""

    job: Job
    row_or_crash: dict[str, Any] | Crash
    vectors: Mapping[str, Array | str] = {}  # or, as text, the error that kept one from it
    calls: Calls | None = None
    ending: Mapping[str, Any] = {}

    @property
    def row(self) -> dict[str, Any]:
        assert not isinstance(self.row_or_crash, Crash)
        return self.row_or_crash


class Engine(Protocol):
    timing: Timing  # of the calls to `results`

    @property
    def frozen(self) -> FrozenPlan:
        """The plan, with the cells and provenance that loading it has shown."""

    def results(self, jobs: Sequence[Job], wanted: Wanted = ROWS_ONLY) -> Iterator[Result]:
        """Run jobs, cell by cell, until each has finished or is lost."""

    def apply(self, function: Callable[[Stack], Returned]) -> Returned:
        """Call a function in a process that has the stack loaded."""


def finished(
    engine: Engine, jobs: Sequence[Job], wanted: Wanted = ROWS_ONLY, may_fail_to_reset: bool = False
) -> list[Result]:
    """A result for each job, in their order. It raises if an episode is lost."""
    results = {}
    for result in engine.results(jobs, wanted):
        results[result.job] = result
        crash = result.row_or_crash if isinstance(result.row_or_crash, Crash) else None
        if crash and crash.is_final and not (crash.at_reset and may_fail_to_reset):
            raise crash.raised(result.job, result.job.start)
    return [results[job] for job in jobs]


class LocalEngine:
    def __init__(self, stack: Stack) -> None:
        self._stack, self.frozen, self.timing = stack, stack.frozen, Timing()
        self._collectors: dict[str, tuple[VectorRecipe, Collector]] = {}

    def results(self, jobs: Sequence[Job], wanted: Wanted = ROWS_ONLY) -> Iterator[Result]:
        from grpo_probe.probe.rollout.collecting import CallCollector, KeepsCalls  # it loads torch
        from grpo_probe.probe.rollout.runner import RunOptions

        before = replace(self._stack.pool.timing)
        collectors: dict[str, CallCollector] = {}
        if wanted.calls:
            collectors = dict.fromkeys((job.cell.name for job in jobs), KeepsCalls())
        for name, cell in {j.cell.name: j.cell for j in jobs if j.is_in_a_group}.items():
            if name in wanted.recipes and wanted.recipes[name].reads:
                collectors[name] = self.collector(cell, wanted.recipes[name])
        for episode in self._stack.runner.tries(jobs, RunOptions(collectors=collectors)):
            if episode.crash is not None:
                yield Result(episode.job, episode.crash, episode.vectors)
            else:
                row, ending = episode.row(), episode.ending()
                yield Result(episode.job, row, episode.vectors, episode.calls, ending)
        self.timing = self.timing.add(self._stack.pool.timing).add(before, -1)

    def apply(self, function: Callable[[Stack], Returned]) -> Returned:
        return function(self._stack)

    def collector(self, cell: Cell, recipe: VectorRecipe) -> "Collector":
        """No episode may be in flight, since this may run some of its own."""
        from grpo_probe.policies.sampling import SampledHead  # these load torch
        from grpo_probe.probe.rollout.trial_episodes import TrialEpisodes
        from grpo_probe.probe.rollout.vectors import Collector

        if cell.name not in self._collectors or self._collectors[cell.name][0] != recipe:
            head = SampledHead(self._stack.policies[cell.policy], cell.decoder)
            features = TrialEpisodes(self._stack, cell, recipe).action_features
            self._collectors[cell.name] = (
                recipe,
                Collector(head, recipe, features, self._stack.warn),
            )
        return self._collectors[cell.name][1]


@contextmanager
def open_engine(plan: Plan, execution: Execution, log: Callable[[str], None]) -> Iterator[Engine]:
    """Load a plan in this process, or on Ray if the execution settings ask for that."""
    if execution.ray is None:
        with open_stack(plan, execution, log) as stack:
            yield LocalEngine(stack)
        return
    with ray_connection(execution.ray):
        from grpo_probe.probe.rollout.cluster.ray_engine import ray_engine

        with ray_engine(plan, execution, log) as engine:
            yield engine
