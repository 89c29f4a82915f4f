"""The driver: it takes a plan's cells in order, and streams their rows into the run folder."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from grpo_probe.errors import InputError
from grpo_probe.probe.cells import Cell
from grpo_probe.probe.reading.reads import read_table
from grpo_probe.probe.reading.sources.run_folder import load_run, short_digests
from grpo_probe.probe.running.episode import Job
from grpo_probe.probe.running.progress import Progress
from grpo_probe.probe.running.row_store import RowStore
from grpo_probe.probe.running.stack import Stack


def _check_same_stack(stack: Stack, folder: Path, store: RowStore) -> None:
    """Recompute some stored rows, since no hash can cover all that a user's code loads."""
    if stack.frozen.plan.accept_noise_floor:
        return
    cells = {cell.name: cell for cell in stack.frozen.cells}
    # Each policy's last cell is its noisiest, and so the likeliest to show a change.
    jobs = {
        cells[name].policy: (Job(cells[name], seed, draw), digest)
        for name, seed, draw, digest in sorted(
            store.witnesses, key=lambda row: list(cells).index(row[0])
        )
    }
    digests = dict(jobs.values())
    for episode in stack.runner.run(digests):
        digest = short_digests(pl.DataFrame({"digest": [episode.row()["digest"]]})).item()
        if digest != digests[episode.job]:
            raise InputError(
                f"out: {episode.job} no longer gives its row in {folder}, so the policy or the env "
                "has changed, or is not deterministic; choose another folder."
            )


def drive(stack: Stack, folder: Path, store: RowStore, progress: Progress) -> None:
    """Run every episode of the plan that has no row yet."""
    plan, cells = stack.frozen.plan, stack.frozen.cells
    if plan.episode_seconds is not None and stack.pool.facts().ticks_per_second is None:
        progress.note(f"{plan.env} does not state its rate, so episode-seconds has no effect.")
    for name, policy in stack.policies.items():
        if (steps := getattr(policy, "own_steps", plan.flow_steps)) != plan.flow_steps:
            progress.note(f"{name} is set up for {steps} steps; flow-steps is {plan.flow_steps}.")
    if store.done:
        _check_same_stack(stack, folder, store)
        progress.note(f"Resuming {folder}, which holds {len(store.done)} episodes.")

    def jobs_left(some_cells: Sequence[Cell]) -> Iterator[Job]:
        for cell in some_cells:
            for seed in plan.seeds:
                for draw in range(cell.draws):
                    if (cell.name, seed, draw) not in store.done:
                        yield Job(cell, seed, draw)

    def run(some_cells: Sequence[Cell]) -> None:
        progress.add_work(sum(1 for _ in jobs_left(some_cells)))
        for episode in stack.runner.run(jobs_left(some_cells)):
            store.append(episode.row())
            progress.episode_ended(episode.job.cell.name)

    run([cell for cell in cells if cell.hedge_for is None])
    if any(cell.hedge_for for cell in cells):
        still_due = read_table(load_run(folder)).reads.not_run
        hedges = [cell for cell in cells if cell.hedge_for and cell.name in still_due]
        for hedge in (cell for cell in hedges if cell.is_stochastic):
            progress.note(f"{hedge.hedge_for} costs too much, so the hedge {hedge.name} runs too.")
        run(hedges)
