"""The driver decides what to run next, and streams the rows into the run folder."""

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
from grpo_probe.probe.run.setup_log import setup_log_lines
from grpo_probe.probe.run.success_watch import SuccessWatch
from grpo_probe.probe.run.time_budget import TimeBudget
from grpo_probe.probe.run.vector_collector import VectorCollector
from grpo_probe.probe.store.reading import load_runs
from grpo_probe.probe.store.writing import RowKey, RunWriter
from grpo_probe.sim.messages import Crash
from grpo_probe.sim.start import Start


class Driver:
    """Runs what a run folder still lacks."""

    def __init__(
        self,
        engine: Engine,
        run: RunWriter,
        execution: Execution,
        progress: Progress,
        budget: TimeBudget | None,
    ) -> None:
        """Check that a resumed run still gives its rows, and get its vectors ready."""
        self._engine = engine
        self._run = run
        self._plan = run.frozen.plan
        self._execution = execution
        self._progress = progress
        self._budget = budget
        self._crashes = CrashLog(run, progress)
        self._success_watch = SuccessWatch(self._plan, is_new=not run.done)
        self._tried: set[RowKey] = set()  # one that is lost, or lacks a vector, waits for a resume
        for line in engine.apply(setup_log_lines):
            progress.log(line)
        if run.done:
            self._recompute_stored_rows()
            progress.log(f"Resuming {run.folder}, which holds {len(run.done)} episodes.")
        self._vectors = VectorCollector(engine, run, execution, progress)

    def drive(self) -> Analysis:
        """Run the plan's cells, then their hedges, then their stages, while there is time."""
        with self._crashes:
            has_time = self._run_cells([c for c in self._run.frozen.cells if c.hedge_for is None])
            analysis = self._analyse()
            hedges = self._hedges_due(analysis)
            if has_time and self._jobs_left(hedges):
                has_time = self._run_hedges(hedges)
                analysis = self._analyse()
            while has_time:
                cells = self._cells_with_a_stage_to_run(analysis)
                if cells:
                    has_time = self._run_stages(cells)
                elif cells := self._cells_to_read_in_full(analysis):
                    has_time = self._run_cells(cells) and self._run_stages(cells)
                else:
                    break
                analysis = self._analyse()
            return analyse(load_runs(self._run.folder)) if self._execution.until_sure else analysis

    def _analyse(self) -> Analysis:
        """Between stages, only the reward and the goal are read, since only they add seeds."""
        return analyse(load_runs(self._run.folder), in_full=not self._execution.until_sure)

    def _run_cells(self, cells: list[Cell]) -> bool:
        """Run cells at the plan's seeds, and return whether there was time for all."""
        self._progress.add_work(len(self._jobs_left(cells)))
        if self._budget is None:
            self._run_jobs(self._jobs_left(cells))
            return True
        # One cell at a time, with its repeats, so that a stop falls between cells.
        left = cells
        for cell in (cell for cell in cells if cell.repeats_of is None):
            now = [each for each in left if cell.name in (each.name, each.repeats_of)]
            left = [each for each in left if each not in now]
            jobs = self._jobs_left(now)
            seconds = self._run_jobs(jobs)
            if not cell.is_stochastic or not jobs:
                continue
            # The last few episodes of a resumed cell leave the batches too empty to be typical.
            if len(jobs) >= min(len(self._plan.starts) * cell.draws / 4, self._plan.batch_width):
                self._budget.record_pace(len(jobs), seconds)
            if self._is_over_budget(self._budget, self._jobs_left(left)):
                return False
        return True

    def _hedges_due(self, analysis: Analysis) -> list[Cell]:
        due = {*analysis.reads.not_run, *analysis.reads.cells}
        return [cell for cell in self._run.frozen.cells if cell.hedge_for and cell.name in due]

    def _run_hedges(self, hedges: list[Cell]) -> bool:
        for hedge in hedges:
            if hedge.is_stochastic:
                self._progress.log(f"{hedge.hedge_for} costs too much, so {hedge.name} runs too.")
        return self._may_start(self._jobs_left(hedges)) and self._run_cells(hedges)

    def _cells_with_a_stage_to_run(self, analysis: Analysis) -> list[Cell]:
        """Unfinished stages come first. Then each cell that is not yet settled gets a new one."""
        if self._execution.learnability == "off" or analysis.reads.advice.decision == "invalid":
            return []
        stuck = {each.cell for each in self._run.lost if each.start not in analysis.table.left_out}
        names = analysis.reads.cells.keys() - stuck
        cells = [cell for cell in self._run.frozen.cells if cell.name in names]
        if not any(map(self._stage_jobs_left, cells)):
            for cell in cells:
                has_stages = cell.name in self._run.collection.stages
                has_one_group = len(self._plan.starts) == 1 and not has_stages
                if has_one_group or cell.name in analysis.evidence.worth_more_seeds:
                    self._add_stage(cell.name)
        return [cell for cell in cells if self._stage_jobs_left(cell)]

    def _cells_to_read_in_full(self, analysis: Analysis) -> list[Cell]:
        """A sample of the calls may hide a signal, so no miss is reported on one."""
        if analysis.reads.advice.decision == "invalid":
            return []
        cells = []
        for cell in self._run.frozen.cells:
            if cell.name not in analysis.evidence.missed:
                continue
            reads = analysis.evidence.learnability[cell.name].values()
            is_a_miss = any(read.finding == "not-detected" for read in reads)
            if not (is_a_miss or self._execution.until_sure):
                continue
            every_job = list(jobs_of([cell], self._plan.starts_at(self._seeds_of(cell))))
            if self._may_start(every_job) and self._vectors.read_every_call(cell):
                self._progress.log(
                    f"{cell.name} shows no signal so far, so all its calls are read."
                )
                self._tried -= {job.key for job in every_job if job.key in self._run.done}
                cells.append(cell)
        return cells

    def _seeds_of(self, cell: Cell) -> list[int]:
        return sorted({*self._plan.seeds, *self._run.collection.added_seeds(cell.name)})

    def _add_stage(self, cell: str) -> None:
        if seeds := self._run.next_stage(cell, self._execution):
            self._run.collection.stages.setdefault(cell, []).append(seeds)
            self._run.save_collection()
            self._progress.log(f"{cell} is unsure, so it gets seeds {format_seeds(seeds)}.")

    def _stage_jobs_left(self, cell: Cell) -> list[Job]:
        """A stage runs the cell's usual evaluation too, unless it has ended without that."""
        anchors = [c for c in self._run.frozen.cells if c.name == cell.anchor != cell.name]
        jobs: list[Job] = []
        for seeds in self._run.collection.stages.get(cell.name, []):
            starts = self._plan.starts_at(seeds)
            own, usual = self._jobs_left([cell], starts), self._jobs_left(anchors, starts)
            is_begun = len(usual) < len(starts)
            has_new_rows = any(job.key not in self._run.done for job in own)
            jobs += [*usual, *own] if is_begun or has_new_rows else own
        return sorted(jobs, key=lambda job: job.cell.name == cell.name)

    def _run_stages(self, cells: list[Cell]) -> bool:
        """Run the cells' stages, and return whether there was time for all."""
        stages = [self._stage_jobs_left(cell) for cell in cells]
        every_job = dict.fromkeys(job for jobs in stages for job in jobs)  # cells share anchors
        self._progress.add_work(len(every_job))
        if self._budget is None:
            order = list(dict.fromkeys(job.cell for job in every_job))
            self._run_jobs(sorted(every_job, key=lambda job: order.index(job.cell)))
            return True
        for cell in cells:
            jobs = self._stage_jobs_left(cell)
            if not self._may_start(jobs):
                return False
            self._budget.record_pace(len(jobs), self._run_jobs(jobs))
        return True

    def _may_start(self, jobs: list[Job]) -> bool:
        """Until it knows its pace, a command starts anything, so that each gets something done."""
        if self._budget is None or not self._budget.has_a_pace:
            return True
        return not self._is_over_budget(self._budget, jobs)

    def _recompute_stored_rows(self) -> None:
        """Check one row of each policy, since no hash can cover all that a user's code loads."""
        # Each policy's last cell is its noisiest, and so the likeliest to show a change.
        by_policy = {
            cell.policy: Job(cell, start, draw)
            for cell in self._run.frozen.cells
            for name, start, draw in self._run.quickest
            if name == cell.name and self._run.frozen.can_recompute(name)
        }
        for job, row_or_crash, *_ in self._engine.results(list(by_policy.values())):
            if not isinstance(row_or_crash, Crash):
                self._check_against_stored(job, row_or_crash)
            elif row_or_crash.is_final:
                raise ProbeError(f"in {job}, which ran before, {row_or_crash.error}")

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
            and (job.key not in self._run.done or self._vectors.lacks_a_vector(job))
        ]

    def _is_over_budget(self, budget: TimeBudget, jobs: list[Job]) -> bool:
        reason = budget.reason_to_stop(Counter(job.cell.name for job in jobs))
        if reason is not None:
            self._progress.log(reason)
        return reason is not None

    def _run_jobs(self, jobs: list[Job]) -> float:
        """Run jobs and store their rows and vectors. It returns the seconds that they took."""
        for cell in {job.cell.name for job in jobs if job.key not in self._run.done}:
            self._vectors.before_new_episodes(cell)
        started = time.monotonic()
        wanted = Wanted(self._vectors.recipes)
        for job, row_or_crash, vectors, _, ending in self._engine.results(jobs, wanted):
            if isinstance(row_or_crash, Crash):
                self._crashes.record(job, row_or_crash)
                if row_or_crash.is_final:
                    self._tried.add(job.key)
                continue
            has_row = job.key in self._run.done
            if has_row:
                self._check_against_stored(job, row_or_crash)
            self._vectors.store(job, vectors)
            if not has_row:
                self._run.append(job.key, row_or_crash, ending)
                self._success_watch.see(row_or_crash)
            self._tried.add(job.key)
            self._crashes.episode_ended()
            self._progress.episode_ended(job.cell.name)
        seconds = time.monotonic() - started
        self._run.record_pace(len(jobs), seconds)
        return seconds
