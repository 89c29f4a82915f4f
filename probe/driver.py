"""The driver: it takes a plan's cells in order, and streams their rows into the run folder."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from grpo_probe.errors import InputError, ProbeError
from grpo_probe.probe.analysis.reads import read_table
from grpo_probe.probe.budget import reason_to_stop
from grpo_probe.probe.cells import Cell
from grpo_probe.probe.losses import Loss, Losses
from grpo_probe.probe.progress import Progress
from grpo_probe.probe.rollout.engine import Engine, Finished
from grpo_probe.probe.rollout.episode import TRIES, Job, Setback
from grpo_probe.probe.rollout.lanes import slot_of
from grpo_probe.probe.rollout.stack import Stack
from grpo_probe.probe.run_folder.reading import load_run, short_digests
from grpo_probe.probe.run_folder.writing import RowStore

_MOST_NOTES = 20
_HOPELESS_SEEDS = 8


def _remarks(stack: Stack) -> list[str]:
    plan = stack.frozen.plan
    remarks = [
        f"{name} is set up for {steps} steps, and flow-steps is {plan.flow_steps}."
        for name, policy in stack.policies.items()
        if (steps := getattr(policy, "own_steps", plan.flow_steps)) != plan.flow_steps
    ]
    if plan.episode_seconds is not None and stack.pool.facts().ticks_per_second is None:
        remarks.append(f"{plan.env} does not state its rate, so episode-seconds has no effect.")
    return remarks


class Driver:
    """`budget_s` counts from `started`, a reading of the monotonic clock."""

    def __init__(
        self,
        engine: Engine,
        folder: Path,
        store: RowStore,
        progress: Progress,
        started: float,
        budget_s: float | None,
    ) -> None:
        self._engine, self._folder, self._store, self._progress = engine, folder, store, progress
        self._started, self._budget_s = started, budget_s
        self._losses: list[Loss] = []
        # A resume retries these back to back, which says nothing new.
        self._seeds_lost_before = {loss.seed for loss in Losses.load(folder).episodes}
        self._lost_in_a_row: list[Job] = []
        self._errors_shown: set[str] = set()
        self._setbacks = 0
        self._paced_s, self._paced_episodes = 0.0, 0

    def drive(self) -> None:
        """Run every episode of the plan that has no row yet, as far as the budget goes."""
        cells = self._engine.frozen.cells
        for remark in self._engine.apply(_remarks):
            self._progress.note(remark)
        if self._store.done:
            self._check_same_stack()
            self._progress.note(
                f"Resuming {self._folder}, which holds {len(self._store.done)} episodes."
            )
        Losses(episodes=[]).save(self._folder)  # they all get new tries
        if not self._run_within_budget([cell for cell in cells if cell.hedge_for is None]):
            return
        if any(cell.hedge_for for cell in cells):
            still_due = read_table(load_run(self._folder)).reads.not_run
            hedges = [cell for cell in cells if cell.hedge_for and cell.name in still_due]
            for hedge in (cell for cell in hedges if cell.is_stochastic):
                self._progress.note(f"{hedge.hedge_for} costs too much, so {hedge.name} is due.")
            if not (self._paced_episodes and self._is_over_budget(hedges)):
                self._run_within_budget(hedges)

    def _check_same_stack(self) -> None:
        """Recompute some stored rows, since no hash can cover all that a user's code loads."""
        if self._engine.frozen.plan.accept_noise_floor:
            return
        cells = {cell.name: cell for cell in self._engine.frozen.cells}
        witnesses = sorted(self._store.witnesses, key=lambda row: list(cells).index(row[0]))
        # Each policy's last cell is its noisiest, and so the likeliest to show a change.
        by_policy = {
            cells[name].policy: (Job(cells[name], seed, draw), digest)
            for name, seed, draw, digest in witnesses
        }
        digests = dict(by_policy.values())
        for event in self._engine.events(digests):
            if isinstance(event, Finished):
                digest = short_digests(pl.DataFrame({"digest": [event.row["digest"]]})).item()
                if digest != digests[event.job]:
                    raise InputError(
                        f"out: {event.job} no longer gives its row in {self._folder}, so the "
                        "policy or env has changed, or is not deterministic; choose another folder."
                    )
            elif event.is_final:
                raise ProbeError(f"in {event.job}, which ran before, {event.error}")

    def _jobs_left(self, cells: Sequence[Cell]) -> Iterator[Job]:
        for cell in cells:
            for seed in self._engine.frozen.plan.seeds:
                for draw in range(cell.draws):
                    if (cell.name, seed, draw) not in self._store.done:
                        yield Job(cell, seed, draw)

    def _run_within_budget(self, cells: list[Cell]) -> bool:
        """Whether it got to the end."""
        self._progress.add_work(sum(1 for _ in self._jobs_left(cells)))
        if self._budget_s is None:
            self._run(cells)
            return True
        # One cell at a time, so that each has its own pace and a stop falls between cells.
        units = [cell for cell in cells if cell.repeats_of is None]
        for place, cell in enumerate(units):
            unit = [each for each in cells if cell.name in (each.name, each.repeats_of)]
            started, episodes = time.monotonic(), sum(1 for _ in self._jobs_left(unit))
            self._run(unit)
            # Anchors and the last scraps of a resumed cell underfill their batches.
            whole = len(self._engine.frozen.plan.seeds) * cell.draws
            if cell.is_stochastic and episodes >= min(
                whole / 4, self._engine.frozen.plan.batch_width
            ):
                self._paced_s += time.monotonic() - started
                self._paced_episodes += episodes
            later = {each.name for each in units[place + 1 :]}
            left = [each for each in cells if (each.repeats_of or each.name) in later]
            if cell.is_stochastic and episodes and self._is_over_budget(left):
                return False
        return True

    def _is_over_budget(self, cells: list[Cell]) -> bool:
        assert self._budget_s is not None
        reason = reason_to_stop(
            self._budget_s,
            time.monotonic() - self._started,
            self._paced_s / max(self._paced_episodes, 1),
            Counter(job.cell.name for job in self._jobs_left(cells)),
        )
        if reason is not None:
            self._progress.note(reason)
        return reason is not None

    def _run(self, cells: Sequence[Cell]) -> None:
        for event in self._engine.events(self._jobs_left(cells)):
            if isinstance(event, Finished):
                self._store.append(event.row)
                self._lost_in_a_row.clear()
                self._progress.episode_ended(event.job.cell.name)
            else:
                self._take_setback(event)

    def _take_setback(self, setback: Setback) -> None:
        job, error = setback.job, setback.error
        loss = Loss(cell=job.cell.name, seed=job.seed, draw=job.draw, error=error)
        # The same frames with other values in the message are the same fault.
        frames = "\n".join(line for line in error.splitlines() if line.startswith("  File"))
        self._setbacks += 1
        if frames and frames not in self._errors_shown:
            self._errors_shown.add(frames)
            self._progress.note(f"In {job}, {error}")
        elif not frames and not setback.is_final and self._setbacks <= _MOST_NOTES:
            self._progress.note(f"In {job}, {error}. It runs again.")
        if not setback.is_final:
            return
        self._losses.append(loss)
        Losses(episodes=self._losses).save(self._folder)
        if len(self._losses) <= _MOST_NOTES:
            self._progress.note(f"Lost {job} after {TRIES} tries.")
        self._lost_in_a_row.append(job)
        if self._is_hopeless():
            raise ProbeError(
                f"{len(self._lost_in_a_row)} episodes were lost in a row, so the run stops. The "
                f"last was {loss}. Mend that, then run the same command again."
            )

    def _is_hopeless(self) -> bool:
        """Every lane must have failed, since one lane of bad seeds fails faster than others end."""
        width = self._engine.frozen.plan.batch_width
        jobs = [job for job in self._lost_in_a_row if job.seed not in self._seeds_lost_before]
        lanes = {slot_of(job.seed, job.noise_draw, width) for job in jobs}
        return len(lanes) == width and len({job.seed for job in jobs}) >= _HOPELESS_SEEDS
