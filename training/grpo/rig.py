"""What a training, its control and their evaluations share: one cell, and a way to run it."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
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

_MOST_SPARES = 4


class Rig:
    """The stack is this process's, which makes the updates. The engine's may be elsewhere."""

    def __init__(
        self,
        stack: Stack,
        engine: Engine,
        cell: Cell,
        starts: TrainingStarts,
        state: Path | None,
        log: Callable[[str], object],
    ) -> None:
        self.stack, self.engine, self.cell, self.starts = stack, engine, cell, starts
        self.plan = stack.frozen.plan
        self.head = SampledHead(stack.policies[cell.policy], cell.decoder)
        self.parameters = parameters_to_train(self.head.policy, state)
        self.initial: Weights = snapshot(self.parameters)
        if is_live(cell.policy):  # `left_as_it_was` gives the user's own tensors back
            for each in self.parameters.values():
                each.data = each.data.clone()
        self._episodes, self._seconds = 0, 0.0
        self._log, self._has_used_a_spare = log, False

    @property
    def episode_s(self) -> float:
        """The wall time of an episode so far, or 0 if none has run."""
        return self._seconds / max(self._episodes, 1)

    @contextmanager
    def as_of(self, weights: Weights) -> Iterator[None]:
        """Give the head other weights for a while."""
        present = snapshot(self.parameters)
        restore(self.parameters, weights)
        try:
            yield
        finally:
            restore(self.parameters, present)

    def episodes(self, weights: Weights, jobs: Sequence[Job], calls: bool = False) -> list[Result]:
        with self.as_of(weights):
            started, wanted = (
                time.monotonic(),
                Wanted({}, calls, {self.cell.policy: self.parameters}),
            )
            results = self._with_spares(jobs, wanted, _MOST_SPARES)
        self._episodes += len(jobs)
        self._seconds += time.monotonic() - started
        return results

    def _with_spares(self, jobs: Sequence[Job], wanted: Wanted, spares: int) -> list[Result]:
        """A job whose start cannot be reset gets the episode of a spare start."""
        has_spares = spares > 0 and all(self.starts.spare_for(job.start) for job in jobs)
        results = finished(self.engine, jobs, wanted, has_spares)
        failed = {each.job: each.outcome for each in results if isinstance(each.outcome, Crash)}
        if not failed:
            return results
        if not self._has_used_a_spare:
            job, crash = next(iter(failed.items()))
            self._log(f"In {job}, {crash.error}\nA spare seed takes the place of any such seed.")
            self._has_used_a_spare = True
        others = [
            job._replace(start=self.starts.spare_for(job.start) or job.start) for job in failed
        ]
        instead = dict(zip(failed, self._with_spares(others, wanted, spares - 1), strict=True))
        return [instead.get(each.job, each)._replace(job=each.job) for each in results]

    def groups_at(self, starts: Sequence[Start]) -> list[Job]:
        return [Job(self.cell, start, draw) for start in starts for draw in range(self.plan.draws)]
