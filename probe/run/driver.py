"""The driver decides what to run next, and streams the rows into the run folder."""

import itertools
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from grpo_probe.errors import InputError, ProbeError
from grpo_probe.probe.analysis.analyse import Analysis, analyse
from grpo_probe.probe.plan.cells import Cell
from grpo_probe.probe.plan.execution import Execution
from grpo_probe.probe.plan.seeds import format_seeds
from grpo_probe.probe.progress import Progress
from grpo_probe.probe.rollout.engine import Engine, Wanted
from grpo_probe.probe.rollout.episode import Job, jobs_of
from grpo_probe.probe.run.crash_log import CrashLog
from grpo_probe.probe.run.setup_notes import remarks_on
from grpo_probe.probe.run.time_budget import Budget
from grpo_probe.probe.run.vector_collector import Collecting
from grpo_probe.probe.store.reading import load_runs
from grpo_probe.probe.store.writing import RowKey, RunWriter
from grpo_probe.sim.messages import Crash
from grpo_probe.sim.start import Start


class Driver:
    def __init__(
        self,
        engine: Engine,
        run: RunWriter,
        execution: Execution,
        progress: Progress,
        budget: Budget | None,
    ) -> None:
        self._engine, self._run, self._execution = engine, run, execution
        self._progress, self._budget, self._plan = progress, budget, run.frozen.plan
        self._crashes = CrashLog(run, progress)
        self._tried: set[RowKey] = set()  # one that is lost, or lacks a vector, waits for a resume

    def drive(self) -> Analysis:
        """Run what the plan and its stages still lack, as far as the budget goes."""
        cells = self._run.frozen.cells
        for remark in self._engine.apply(remarks_on):
            self._progress.log(remark)
        if self._run.done:
            self._recompute_stored_rows()
            self._progress.log(
                f"Resuming {self._run.folder}, which holds {len(self._run.done)} episodes."
            )
        self._collecting = Collecting(self._engine, self._run, self._execution, self._progress)
        with self._crashes:
            has_time = self._run_within_budget([cell for cell in cells if cell.hedge_for is None])
            analysis = analyse(load_runs(self._run.folder))
            due = {*analysis.reads.not_run, *analysis.reads.cells}
            hedges = [cell for cell in cells if cell.hedge_for and cell.name in due]
            if has_time and self._jobs_left(hedges):
                has_time = self._run_hedges(hedges)
                analysis = analyse(load_runs(self._run.folder))
            while has_time and (stages := self._next_stages(analysis)):
                has_time = self._run_stages(stages)
                analysis = analyse(load_runs(self._run.folder))
            return analysis

    def _run_hedges(self, hedges: list[Cell]) -> bool:
        for hedge in (cell for cell in hedges if cell.is_stochastic):
            self._progress.log(f"{hedge.hedge_for} costs too much, so {hedge.name} runs too.")
        if (
            self._budget
            and self._budget.has_a_pace
            and self._is_over_budget(self._jobs_left(hedges))
        ):
            return False
        return self._run_within_budget(hedges)

    def _next_stages(self, analysis: Analysis) -> list[Cell]:
        """The cells with a stage to run. With until-sure, those not yet settled get a new one."""
        reads, is_off = analysis.reads, self._execution.learnability == "off"
        if is_off or (reads.advice and reads.advice.decision == "invalid"):
            return []
        cells = [cell for cell in self._run.frozen.cells if cell.name in reads.cells]
        stuck = {each.cell for each in self._run.lost if each.start not in analysis.table.left_out}
        cells = [cell for cell in cells if cell.name not in stuck]
        if unfinished := [cell for cell in cells if self._stage_jobs_left(cell)]:
            return unfinished
        for cell in cells if self._execution.until_sure else ():
            collection = self._run.collection
            counts, most = self._run.frozen.stored_starts.values(), self._execution.max_seeds
            seeds = collection.next_stage(cell.name, self._plan.seeds, most, set(counts))
            is_too_small = len(self._plan.starts) == 1 and cell.name not in collection.stages
            if seeds and (is_too_small or cell.name in analysis.unsettled):
                stages = [*collection.stages.get(cell.name, []), seeds]
                self._run.update_collection(stages=collection.stages | {cell.name: stages})
                self._progress.log(
                    f"{cell.name} is unsure, so it gets seeds {format_seeds(seeds)}."
                )
        return [cell for cell in cells if self._stage_jobs_left(cell)]

    def _stage_jobs_left(self, cell: Cell) -> list[Job]:
        seeds = sorted(self._run.collection.added_seeds(cell.name))
        return self._jobs_left([cell], self._plan.starts_at(seeds))

    def _run_stages(self, cells: list[Cell]) -> bool:
        """Return whether there was time for all. A stage starts only if it is likely to fit."""
        stages = [self._stage_jobs_left(cell) for cell in cells]
        self._progress.add_work(sum(map(len, stages)))
        for jobs in stages if self._budget else [list(itertools.chain(*stages))]:
            if self._budget and self._budget.has_a_pace and self._is_over_budget(jobs):
                return False
            started = time.monotonic()
            self._run_jobs(jobs)
            if self._budget:
                self._budget.record_pace(len(jobs), time.monotonic() - started)
        return True

    def _recompute_stored_rows(self) -> None:
        """Check one row of each policy, since no hash can cover all that a user's code loads."""
        # Each policy's last cell is its noisiest, and so the likeliest to show a change.
        by_policy = {
            cell.policy: Job(cell, start, draw)
            for cell in self._run.frozen.cells
            for name, start, draw in self._run.quickest
            if name == cell.name and self._run.frozen.can_recompute(name)
        }
        for job, outcome, *_ in self._engine.results(list(by_policy.values())):
            if not isinstance(outcome, Crash):
                self._check_against_stored(job, outcome)
            elif outcome.is_final:
                raise ProbeError(f"in {job}, which ran before, {outcome.error}")

    def _check_against_stored(self, job: Job, row: dict[str, Any]) -> None:
        if not self._run.gives_stored_row(job.key, row):
            raise InputError(
                f"out: {job} no longer gives its row in {self._run.folder}, so the policy, env or "
                "reward has changed, or is not deterministic; choose another folder."
            )

    def _jobs_left(self, cells: Sequence[Cell], starts: list[Start] | None = None) -> list[Job]:
        return [
            job
            for job in jobs_of(cells, self._plan.starts if starts is None else starts)
            if job.key not in self._tried
            and (job.key not in self._run.done or self._collecting.lacks_a_vector(job))
        ]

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
            if self._is_over_budget(self._jobs_left(left)):
                return False
        return True

    def _is_over_budget(self, jobs: list[Job]) -> bool:
        episodes_left = Counter(job.cell.name for job in jobs)
        if reason := self._budget and self._budget.reason_to_stop(episodes_left):
            self._progress.log(reason)
        return bool(reason)

    def _run_jobs(self, jobs: list[Job]) -> None:
        for cell in {job.cell.name for job in jobs if job.key not in self._run.done}:
            self._collecting.before_new_episodes(cell)
        started = time.monotonic()
        for job, outcome, vectors, _ in self._engine.results(
            jobs, Wanted(self._collecting.recipes)
        ):
            if isinstance(outcome, Crash):
                self._crashes.record(job, outcome)
                self._tried.update([job.key] * outcome.is_final)
                continue
            if is_stored := job.key in self._run.done:
                self._check_against_stored(job, outcome)
            self._collecting.store(job, vectors)
            if not is_stored:
                self._run.append(job.key, outcome)
            self._tried.add(job.key)
            self._crashes.episode_ended()
            self._progress.episode_ended(job.cell.name)
        self._run.record_pace(len(jobs), time.monotonic() - started)
