"""What a training, its control and their evaluations share: one cell, and a way to run it."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from grpo_probe.live import is_live
from grpo_probe.policies.parameters import restore, snapshot
from grpo_probe.policies.sampling import SampledHead
from grpo_probe.probe.plan.cells import Cell
from grpo_probe.probe.rollout.engine import Engine, Result, Wanted, finished
from grpo_probe.probe.rollout.episode import Job
from grpo_probe.probe.rollout.stack import Stack
from grpo_probe.sim.messages import Crash
from grpo_probe.sim.start import Start
from grpo_probe.training.grpo.learner import Weights, parameters_to_train
from grpo_probe.training.grpo.starts import TrainingStarts
from grpo_probe.training.grpo.watched import WatchingPlan

_MOST_SPARES = 4


class TrainingSetup:
    """The stack is this process's, which makes the updates. The engine's may be elsewhere."""

    def __init__(
        self,
        stack: Stack,
        engine: Engine,
        cell: Cell,
        starts: TrainingStarts,
        state_file: Path | None,
        log: Callable[[str], None],
        micro_batch: int,
    ) -> None:
        """`micro_batch` is what fits the memory that is free now."""
        self.micro_batch = micro_batch
        self.stack, self.cell, self.starts, self.log = stack, cell, starts, log
        self.plan = stack.frozen.plan
        self.watched = self.plan.watched if isinstance(self.plan, WatchingPlan) else {}
        self.head = SampledHead(stack.policies[cell.policy], cell.decoder)
        self.parameters = parameters_to_train(self.head.policy, state_file)
        self.initial: Weights = snapshot(self.parameters)
        if is_live(cell.policy):  # `left_as_it_was` gives the user's own tensors back
            for each in self.parameters.values():
                each.data = each.data.clone()
        self._engine = engine
        self._episodes_run = 0
        self._seconds_spent = 0.0
        self._has_used_a_spare = False

    @property
    def episode_s(self) -> float:
        """The wall time of an episode so far, or 0 if none has run."""
        return self._seconds_spent / max(self._episodes_run, 1)

    def cells_to_evaluate(self, skip_anchor: bool) -> list[Cell]:
        """The trained cell, and then its usual evaluation if that is another cell."""
        anchor = self.cell.anchor
        if skip_anchor or anchor is None or anchor == self.cell.name:
            return [self.cell]
        # A training folder's plan has one policy, so its cells lack the prefix that `anchor` has.
        found = next(c for c in self.stack.frozen.cells if f"/{anchor}".endswith(f"/{c.name}"))
        return [self.cell, replace(found, name=anchor)]

    def groups_at(self, starts: Sequence[Start]) -> list[Job]:
        jobs = [Job(self.cell, start, draw) for start in starts for draw in range(self.plan.draws)]
        is_scattered = self.plan.suite or self.stack.frozen.stored_starts
        if not is_scattered or self.cell.slot_order == "by start":
            return jobs
        # By their keys, such starts would crowd some lanes, and a step waits for its longest.
        return [job._replace(place=place) for place, job in enumerate(jobs)]

    @contextmanager
    def with_weights(self, weights: Weights) -> Iterator[None]:
        """Give the head other weights for a while."""
        present = snapshot(self.parameters)
        restore(self.parameters, weights)
        try:
            yield
        finally:
            restore(self.parameters, present)

    def episodes(self, weights: Weights, jobs: Sequence[Job], calls: bool = False) -> list[Result]:
        """A result for each job under these weights, with its policy calls if `calls` is set."""
        wanted = Wanted({}, calls, {self.cell.policy: self.parameters})
        with self.with_weights(weights):
            started = time.monotonic()
            results = self._with_spares(jobs, wanted, _MOST_SPARES)
        self._episodes_run += len(jobs)
        self._seconds_spent += time.monotonic() - started
        return results

    def _with_spares(self, jobs: Sequence[Job], wanted: Wanted, spares: int) -> list[Result]:
        """A job whose start cannot be reset gets the episode of a spare start."""
        has_spares = spares > 0 and all(self.starts.spare_for(job.start) for job in jobs)
        results = finished(self._engine, jobs, wanted, has_spares)
        failed = {
            each.job: each.row_or_crash for each in results if isinstance(each.row_or_crash, Crash)
        }
        if not failed:
            return results
        if not self._has_used_a_spare:
            job, crash = next(iter(failed.items()))
            self.log(f"In {job}, {crash.error}\nA spare seed takes the place of any such seed.")
            self._has_used_a_spare = True
        others = [
            job._replace(start=self.starts.spare_for(job.start) or job.start) for job in failed
        ]
        instead = dict(zip(failed, self._with_spares(others, wanted, spares - 1), strict=True))
        return [instead.get(each.job, each)._replace(job=each.job) for each in results]
