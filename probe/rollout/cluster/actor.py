"""One runner, with its policy and simulator workers, inside a Ray actor."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

from grpo_probe.probe.plan.execution import WorkerSettings
from grpo_probe.probe.plan.frozen import FrozenPlan
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.rollout.cluster.shipping import Shipment
from grpo_probe.probe.rollout.engine import LocalEngine, Result, Wanted
from grpo_probe.probe.rollout.episode import Job
from grpo_probe.probe.rollout.stack import Stack, open_stack
from grpo_probe.timing import Timing


class RunnerActor:
    """It loads on first use, since Ray would answer an error in `__init__` with a restart."""

    def __init__(
        self, plan: Plan, shipment: Shipment, settings: WorkerSettings, node_share: float
    ) -> None:
        self._plan, self._shipment, self._settings = plan, shipment, settings
        self._node_share = node_share  # of the memory, which the actors of a node all see as free
        self._exits, self._warnings = ExitStack(), list[str]()

    @cached_property
    def _stack(self) -> Stack:
        folder = Path(self._exits.enter_context(tempfile.TemporaryDirectory()))
        here = self._shipment.unpack(self._plan, folder)
        opening = open_stack(
            self._plan, self._settings, self._warnings.append, here, self._node_share
        )
        return self._exits.enter_context(opening)

    @cached_property
    def _engine(self) -> LocalEngine:
        return LocalEngine(self._stack)

    def frozen(self) -> FrozenPlan:
        return self._stack.frozen

    def apply(self, function: Callable[[Stack], Any]) -> Any:
        return function(self._stack)

    def results(self, jobs: list[Job], wanted: Wanted) -> Iterator[FrozenPlan | Result | Timing]:
        yield self._stack.frozen  # a restart may have moved it to another kind of node
        for policy, weights in wanted.weights.items():
            from grpo_probe.policies.parameters import parameters_named, restore  # it loads torch

            restore(parameters_named(self._stack.policies[policy], weights.keys()), weights)
        self._engine.timing = Timing()
        yield from self._engine.results(jobs, wanted)
        yield self._engine.timing

    def close(self) -> list[str]:
        self._exits.close()
        return self._warnings
