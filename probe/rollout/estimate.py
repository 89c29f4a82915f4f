"""Project each cell's time from a batch of its episodes."""

import math
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import BaseModel

from grpo_probe.arrays import Array
from grpo_probe.decoders.noise import NoiseKeys
from grpo_probe.probe.methods import with_gradient
from grpo_probe.probe.plan.cells import Cell
from grpo_probe.probe.plan.execution import Execution, usable_cores
from grpo_probe.probe.rollout.call_buffer import CallBuffer
from grpo_probe.probe.rollout.collecting import CallCollector
from grpo_probe.probe.rollout.engine import LocalEngine
from grpo_probe.probe.rollout.episode import Episode, Job, jobs_of
from grpo_probe.probe.rollout.recipes import recipes_for
from grpo_probe.probe.rollout.runner import RunOptions
from grpo_probe.probe.rollout.stack import Stack
from grpo_probe.probe.rollout.trial_episodes import trial_coordinates
from grpo_probe.probe.rollout.vectors import Collector
from grpo_probe.sim.messages import Release, Reset
from grpo_probe.sim.pool import ask

_SECONDS_IN_ALL = 40
_ORACLE_CALLS = 10  # about what the quick oracles make for each cell
_ORACLE_ENVS = 10  # and about how many envs they build, besides one for each task
_CALLS_TO_DIFFERENTIATE = 32  # of each episode that a read is timed on
_REPORT_SECONDS = 3.0
Warn = Callable[[str], object]


class CellEstimate(BaseModel):
    episodes: int
    seconds: float
    # Unless the timed episodes ended, their length is the longest allowed, or is unknown.
    bound: Literal["about", "at most", "at least"]
    is_hedge: bool


class RunEstimate(BaseModel):
    format: Literal[1] = 1
    cells: dict[str, CellEstimate]
    start_up_seconds: float = 0.0
    total_seconds: float = 0.0  # with the report, and without any hedge
    until_sure_seconds: float = 0.0  # the most that its stages could add


def estimate_plan(stack: Stack, start_up_s: float, execution: Execution, warn: Warn) -> RunEstimate:
    started = time.monotonic()
    collectors = _collectors(stack, execution, warn)
    start_up_s += time.monotonic() - started
    planned, deadline = stack.frozen.cells, time.monotonic() + _SECONDS_IN_ALL
    reset_s, build_s = _time_an_env(stack)
    # The quick oracles build each task's env and reset it twice, one after another.
    start_up_s += len(stack.frozen.plan.tasks) * (build_s + 2 * reset_s)
    start_up_s += _ORACLE_ENVS * (build_s + 2 * reset_s)
    cells = {
        cell.name: _estimate(
            stack,
            cell,
            collectors.get(cell.name),
            (deadline - time.monotonic()) / cells_left,
            reset_s,
            build_s,
            warn,
        )
        for cell, cells_left in zip(planned, range(len(planned), 0, -1), strict=True)
    }
    episodes_s = sum(cell.seconds for cell in cells.values() if not cell.is_hedge)
    total_s = start_up_s + episodes_s + _REPORT_SECONDS
    return RunEstimate(
        cells=cells,
        start_up_seconds=start_up_s,
        total_seconds=total_s,
        until_sure_seconds=episodes_s * _passes_until_sure(stack, execution, collectors),
    )


def _passes_until_sure(
    stack: Stack, execution: Execution, collectors: Mapping[str, Collector]
) -> float:
    """The most episodes that --until-sure could add, as a multiple of the plan's own."""
    if not (execution.until_sure and collectors):
        return 0.0
    seeds = len(stack.frozen.plan.seeds)
    most_seeds = min([execution.max_seeds, *stack.frozen.stored_starts.values()])
    passes = max(most_seeds, seeds) / seeds
    reads = [each for one in collectors.values() for each in one.recipe.reads.values()]
    if not all(each.is_every_call for each in reads):  # a miss is read again, on every call
        passes *= 2
    return passes - 1


def _time_an_env(stack: Stack) -> tuple[float, float]:
    """The seconds of a reset, and those that a new env takes besides."""
    start, times, episode_id = stack.frozen.plan.starts[0], [], stack.pool.new_episode_id()
    for _ in range(2):
        started = time.perf_counter()
        ask(stack.pool, Reset(episode_id, start, own_env=True))  # the episodes report a failure
        times.append(time.perf_counter() - started)
    ask(stack.pool, Release(episode_id))
    return times[1], max(0.0, times[0] - times[1])


def _estimate(
    stack: Stack,
    cell: Cell,
    collector: Collector | None,
    allowed_s: float,
    reset_s: float,
    build_s: float,
    warn: Warn,
) -> CellEstimate:
    plan, before = stack.frozen.plan, replace(stack.pool.timing)
    jobs = _one_batch(stack, cell)
    timed_read = None if collector is None else _TimedRead(collector, jobs)
    episodes = _run_until(stack, jobs, timed_read, time.monotonic() + allowed_s, warn)
    timing, timed = stack.pool.timing.add(before, -1), sum(each.replans for each in episodes)
    starting_s, longest = timing.resetting_s, stack.pool.env_info().longest_episode_ticks
    replans = [
        each.replans
        if each.outcome is not None or longest is None
        else math.ceil(longest * each.replans / each.totals.ticks_sent)
        for each in episodes
    ]
    mean_replans, count = sum(replans) / len(replans), len(plan.starts) * cell.draws
    lanes = Counter(job.slot(plan.batch_width) for job in jobs_of([cell], plan.starts))
    # A cell takes as many calls as its longest lane, whose last episode is likely a long one.
    turns = max(*lanes.values(), count / stack.pool.size.max_envs)
    calls = (turns - 1) * mean_replans + max(replans) + _ORACLE_CALLS
    waves = (
        len(plan.tasks) * math.ceil(count / len(plan.tasks) / len(episodes)) if timing.waves else 0
    )
    calls = max(calls, waves * max(replans))
    inference_s = calls * timing.inference_s * plan.batch_width / timing.slots
    if timed_read is not None:
        inference_s += count * mean_replans * timed_read.seconds / max(timed_read.calls, 1)
    chunk_s = (timing.physics_s + timing.rendering_s - starting_s) / timed
    # In a suite, each cell builds the envs of each task anew.
    envs = min(stack.pool.size.max_envs, 2 * plan.batch_width)
    builds = min(count, len(plan.tasks) * envs) if plan.suite else 0
    simulation_s = count * (mean_replans * chunk_s + reset_s) + builds * build_s
    on_cpu = stack.frozen.provenance["device"] == ["cpu"]
    cpu_s = simulation_s + on_cpu * plan.threads * inference_s
    seconds = max(inference_s, simulation_s / stack.pool.size.workers, cpu_s / usable_cores())
    if waves:  # each lasts as long as its longest episode, and nothing runs beside it
        round_s = chunk_s * timed / max(each.replans for each in episodes)
        seconds = inference_s + waves * (starting_s + max(replans) * round_s)
    has_ended = all(each.outcome is not None for each in episodes)
    return CellEstimate(
        episodes=count,
        seconds=seconds,
        bound="about" if has_ended else "at least" if longest is None else "at most",
        is_hedge=cell.hedge_for is not None,
    )


def _one_batch(stack: Stack, cell: Cell) -> list[Job]:
    """A job for each slot that has any, so that the policy and the physics take turns."""
    plan, env = stack.frozen.plan, stack.pool.env_info()
    tasks = plan.tasks[:1] if env.slots else plan.tasks  # a wave holds one task
    jobs = jobs_of([cell], [start for start in plan.starts if start.task in tasks])
    by_slot: dict[int, Job] = {}
    # Each task comes before any comes twice, since tasks differ in length.
    for job in sorted(jobs, key=lambda job: (job.draw, job.start.seed)):
        by_slot.setdefault(job.slot(plan.batch_width), job)
    return list(by_slot.values())[: stack.pool.size.max_envs]


class _TimedRead(CallCollector):
    """Times a collector on the first calls of as many episodes as share a backward pass."""

    def __init__(self, collector: Collector, jobs: list[Job]) -> None:
        self._collector, self.samples_twice = collector, collector.samples_twice
        self.most_calls_held = collector.most_calls_held
        self._jobs = [job for job in jobs if collector.takes(job)][: collector.episodes_at_once]
        self.seconds, self.calls = 0.0, 0

    def takes(self, job: Job) -> bool:
        return job in self._jobs

    def reads(self, keys: NoiseKeys) -> Array:
        return np.asarray(self._collector.reads(keys) & (keys["replan"] < _CALLS_TO_DIFFERENTIATE))

    def differentiates(self, keys: NoiseKeys) -> Array:
        return self._collector.differentiates(keys)

    def fold(self, episodes: Mapping[int, Episode], held: CallBuffer) -> None:
        if not self.seconds:  # the first backward pass of a process is far slower than the rest
            self._collector.fold(episodes, held)
        started = time.perf_counter()
        self._collector.fold(episodes, held)
        self.seconds += time.perf_counter() - started
        # An episode has its count of replans only once it is over.
        self.calls += sum(min(each.replans, _CALLS_TO_DIFFERENTIATE) for each in episodes.values())


def _run_until(
    stack: Stack, jobs: list[Job], read: _TimedRead | None, deadline: float, warn: Warn
) -> list[Episode]:
    collectors = {} if read is None else {jobs[0].cell.name: read}
    options = RunOptions(collectors=collectors, needs_reward=False, deadline=deadline)
    episodes = []
    for episode in stack.runner.tries(jobs, options):
        if episode.crash is not None:
            raise episode.crash.raised(episode.job, episode.job.start)
        episodes.append(episode)
    errors = {n: v for each in episodes for n, v in each.vectors.items() if isinstance(v, str)}
    for name, error in errors.items():
        warn(f"Warning: {jobs[0].cell.name} has no {name} vector ({error}).")
    return episodes


def _collectors(stack: Stack, execution: Execution, warn: Warn) -> dict[str, Collector]:
    recipes, collectors = recipes_for(stack, execution), {}
    coordinates: dict[str, dict[str, list[int]] | str | None] = {}
    for cell in stack.frozen.cells:
        recipe = recipes.get(cell.name)
        if recipe is None or not recipe.reads:
            continue
        if cell.policy not in coordinates and with_gradient(recipe.reads):
            coordinates[cell.policy] = trial_coordinates(stack, cell, recipe)
        found = coordinates.get(cell.policy)
        if isinstance(found, str):
            warn(f"Warning: a trial gradient of {cell.name} failed ({found}), so no read is timed.")
            continue
        collectors[cell.name] = LocalEngine(stack).collector(
            cell, recipe._replace(coordinates=found)
        )
    return collectors
