"""The driver decides what to run next, and streams the rows into the run folder."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from grpo_probe.duck_typing import follows
from grpo_probe.errors import InputError, ProbeError
from grpo_probe.policies.protocols import HasOwnSteps
from grpo_probe.probe.analysis.reads import Analysis, analyse
from grpo_probe.probe.budget import Budget
from grpo_probe.probe.cells import Cell
from grpo_probe.probe.plan import Execution, Plan
from grpo_probe.probe.progress import Progress
from grpo_probe.probe.rollout.cluster.connection import ray_connection
from grpo_probe.probe.rollout.engine import Engine, LocalEngine
from grpo_probe.probe.rollout.episode import TRIES, Job, jobs_of
from grpo_probe.probe.rollout.stack import Stack, open_stack
from grpo_probe.probe.run_folder.reading import hashed_digest, load_runs
from grpo_probe.probe.run_folder.writing import RunWriter
from grpo_probe.probe.table import LostEpisode
from grpo_probe.sim.messages import Crash
from grpo_probe.sim.start import Start

_MOST_NOTES = 20
_HOPELESS_STARTS = 8


@contextmanager
def open_engine(plan: Plan, execution: Execution, progress: Progress) -> Iterator[Engine]:
    if execution.ray is None:
        with open_stack(plan, execution, progress.note) as stack:
            yield LocalEngine(stack)
        return
    with ray_connection(execution.ray):
        from grpo_probe.probe.rollout.cluster.ray_engine import ray_engine

        with ray_engine(plan, execution, progress.note) as engine:
            yield engine


class Driver:
    def __init__(
        self, engine: Engine, run: RunWriter, progress: Progress, budget: Budget | None
    ) -> None:
        self._engine, self._run, self._progress, self._budget = engine, run, progress, budget
        self._plan = run.frozen.plan
        self._starts_lost_before: set[Start] = set()
        self._lost_in_a_row: list[Job] = []
        self._tracebacks_shown: set[str] = set()
        self._crashes = 0

    def drive(self) -> Analysis:
        """Run every episode of the plan that has no row yet, as far as the budget goes."""
        cells = self._run.frozen.cells
        for remark in self._engine.apply(_remarks):
            self._progress.note(remark)
        if self._run.done:
            self._recompute_stored_rows()
            self._progress.note(
                f"Resuming {self._run.folder}, which holds {len(self._run.done)} episodes."
            )
        with self._run.retrying_lost() as lost_before:
            self._starts_lost_before = {Start(each.seed, each.task) for each in lost_before}
            has_time = self._run_within_budget([cell for cell in cells if cell.hedge_for is None])
            analysis = analyse(load_runs(self._run.folder))
            hedges = [c for c in cells if c.hedge_for and c.name in analysis.reads.not_run]
            if not (has_time and hedges):
                return analysis
            for hedge in (cell for cell in hedges if cell.is_stochastic):
                self._progress.note(f"{hedge.hedge_for} costs too much, so {hedge.name} runs too.")
            if not (self._budget and self._budget.has_a_pace and self._is_over_budget(hedges)):
                self._run_within_budget(hedges)
            return analyse(load_runs(self._run.folder))

    def _recompute_stored_rows(self) -> None:
        """Check one row of each policy, since no hash can cover all that a user's code loads."""
        if self._plan.accept_noise_floor:
            return
        # Each policy's last cell is its noisiest, and so the likeliest to show a change.
        by_policy = {
            cell.policy: (Job(cell, start, draw), digest)
            for cell in self._run.frozen.cells
            for (name, start, draw), digest in self._run.quickest_digests.items()
            if name == cell.name
        }
        digests = dict(by_policy.values())
        for job, outcome in self._engine.results(digests):
            if isinstance(outcome, Crash):
                if outcome.is_final:
                    raise ProbeError(f"in {job}, which ran before, {outcome.error}")
            elif hashed_digest(outcome["digest"]) != digests[job]:
                raise InputError(
                    f"out: {job} no longer gives its row in {self._run.folder}, so the policy or "
                    "env has changed, or is not deterministic; choose another folder."
                )

    def _jobs_left(self, cells: Sequence[Cell]) -> list[Job]:
        return [job for job in jobs_of(cells, self._plan.starts) if job.key not in self._run.done]

    def _run_within_budget(self, cells: list[Cell]) -> bool:
        """Return whether there was time for all of the cells."""
        self._progress.add_work(len(self._jobs_left(cells)))
        if self._budget is None:
            self._run_jobs(self._jobs_left(cells))
            return True
        # One cell at a time, with its repeats, so that a stop falls between cells.
        left = cells
        for cell in (cell for cell in cells if cell.repeats_of is None):
            now = [each for each in left if cell.name in (each.name, each.repeats_of)]
            left = [each for each in left if each not in now]
            started, jobs = time.monotonic(), self._jobs_left(now)
            self._run_jobs(jobs)
            if not cell.is_stochastic or not jobs:
                continue
            # The last few episodes of a resumed cell leave the batches too empty to be typical.
            if len(jobs) >= min(len(self._plan.starts) * cell.draws / 4, self._plan.batch_width):
                self._budget.record_pace(len(jobs), time.monotonic() - started)
            if self._is_over_budget(left):
                return False
        return True

    def _is_over_budget(self, cells: list[Cell]) -> bool:
        episodes_left = Counter(job.cell.name for job in self._jobs_left(cells))
        if reason := self._budget and self._budget.reason_to_stop(episodes_left):
            self._progress.note(reason)
        return bool(reason)

    def _run_jobs(self, jobs: list[Job]) -> None:
        for job, outcome in self._engine.results(jobs):
            if isinstance(outcome, Crash):
                self._report_crash(job, outcome)
                if outcome.is_final:
                    self._record_lost(job, outcome)
            else:
                self._run.append(job.key, outcome)
                self._lost_in_a_row.clear()
                self._progress.episode_ended(job.cell.name)

    def _report_crash(self, job: Job, crash: Crash) -> None:
        # Tracebacks through the same lines are one fault, whatever values their messages hold.
        frames = "\n".join(line for line in crash.error.splitlines() if line.startswith("  File"))
        self._crashes += 1
        if frames and frames not in self._tracebacks_shown:
            self._tracebacks_shown.add(frames)
            self._progress.note(f"In {job}, {crash.error}")
        elif not frames and not crash.is_final and self._crashes <= _MOST_NOTES:
            self._progress.note(f"In {job}, {crash.error}. It runs again.")

    def _record_lost(self, job: Job, crash: Crash) -> None:
        seed, task = job.start
        lost = LostEpisode(
            cell=job.cell.name, task=task, seed=seed, draw=job.draw, error=crash.error
        )
        self._run.append_lost(lost)
        if len(self._run.lost) <= _MOST_NOTES:
            self._progress.note(f"Lost {job} after {TRIES} tries.")
        self._lost_in_a_row.append(job)
        if self._is_hopeless():
            raise ProbeError(
                f"{len(self._lost_in_a_row)} episodes were lost in a row, so the run stops. The "
                f"last was {lost}. Mend that, then run the same command again."
            )

    def _is_hopeless(self) -> bool:
        """Whether every lane is failing.

        A count alone would not do: one lane can lose many episodes while the others finish one.
        Starts that were lost before are left out, since a resume tries them one after another.
        """
        jobs = [job for job in self._lost_in_a_row if job.start not in self._starts_lost_before]
        lanes = {job.slot(self._plan.batch_width) for job in jobs}
        is_everywhere = len(lanes) == self._plan.batch_width
        return is_everywhere and len({job.start for job in jobs}) >= _HOPELESS_STARTS


def _remarks(stack: Stack) -> list[str]:
    plan = stack.frozen.plan
    remarks = [
        f"{name} is set up for {policy.own_steps} steps, and flow-steps is {plan.flow_steps}."
        for name, policy in stack.policies.items()
        if follows(policy, HasOwnSteps) and policy.own_steps != plan.flow_steps
    ]
    if plan.episode_seconds is not None and stack.pool.env_info().ticks_per_second is None:
        remarks.append(f"{plan.env} does not state its rate, so episode-seconds has no effect.")
    return remarks
