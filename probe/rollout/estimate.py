"""Project each cell's time from a batch of its episodes."""

import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from pydantic import BaseModel

from grpo_probe.errors import ProbeError
from grpo_probe.policies.chunk import Call
from grpo_probe.probe.methods import with_gradient
from grpo_probe.probe.plan.cells import Cell
from grpo_probe.probe.plan.execution import Execution, usable_cores
from grpo_probe.probe.rollout.engine import LocalEngine
from grpo_probe.probe.rollout.episode import Episode, jobs_of
from grpo_probe.probe.rollout.lanes import Request
from grpo_probe.probe.rollout.recipes import recipes_for
from grpo_probe.probe.rollout.stack import Stack
from grpo_probe.probe.rollout.trial_episodes import trial_coordinates
from grpo_probe.probe.rollout.vectors import Collector
from grpo_probe.sim.messages import Advance, Crash, Release, Reset
from grpo_probe.sim.pool import WorkerPool, ask

_SECONDS_IN_ALL = 40
_ORACLE_CALLS = 10  # about what the quick oracles make for each cell
_ORACLE_ENVS = 10  # and about how many envs they build, besides one for each task
_CALLS_TO_DIFFERENTIATE = 32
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


def estimate_plan(stack: Stack, start_up_s: float, execution: Execution, warn: Warn) -> RunEstimate:
    """The stages of --until-sure are not counted, since they depend on what is found."""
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
    return RunEstimate(cells=cells, start_up_seconds=start_up_s, total_seconds=total_s)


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
    episodes, starting_s = _time_a_batch(stack, cell, collector, allowed_s)
    timing, timed = stack.pool.timing.add(before, -1), sum(each.replans for each in episodes)
    longest = stack.pool.env_info().longest_episode_ticks
    replans = [
        each.replans
        if each.now.outcome is not None or longest is None
        else math.ceil(longest / len(each.chunks[0].actions))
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
    if collector is not None:
        inference_s += count * mean_replans * _vector_s_per_call(collector, episodes[0], warn)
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
    has_ended = all(each.now.outcome is not None for each in episodes)
    return CellEstimate(
        episodes=count,
        seconds=seconds,
        bound="about" if has_ended else "at least" if longest is None else "at most",
        is_hedge=cell.hedge_for is not None,
    )


def _time_a_batch(
    stack: Stack, cell: Cell, collector: Collector | None, allowed_s: float
) -> tuple[list[Episode], float]:
    """Episodes, and their resets' time. Policy and physics take turns, so each is timed alone."""
    plan, pool, deadline = stack.frozen.plan, stack.pool, time.monotonic() + allowed_s
    # Each task comes before any comes twice, since tasks differ in length.
    jobs = sorted(jobs_of([cell], plan.starts), key=lambda job: (job.draw, job.start.seed))
    if not isinstance(pool, WorkerPool):  # a wave holds one task
        jobs = [job for job in jobs if job.start.task == plan.tasks[0]]
    jobs = jobs[: min(plan.batch_width, pool.size.max_envs)]
    in_flight = {
        pool.new_episode_id(): Episode(job, plan.policy_seed, keep_trace=True) for job in jobs
    }
    before = replace(pool.timing)
    for episode_id, episode in in_flight.items():
        pool.submit(Reset(episode_id, episode.job.start, view=cell.view))
    _await_all(stack, in_flight)
    episodes, resets = list(in_flight.values()), pool.timing.add(before, -1)
    while in_flight and (not episodes[0].replans or time.monotonic() < deadline):
        requests = [
            Request(
                e.now.observation, e.key(), bool(collector and collector.differentiates(e.key()))
            )
            for e in in_flight.values()
        ]
        twice = collector is not None and collector.samples_twice
        chunks = stack.runner.chunks_for(cell, dict(enumerate(requests)), twice)
        for (episode_id, episode), chunk in zip(in_flight.items(), chunks.values(), strict=True):
            if isinstance(chunk, Crash):
                raise ProbeError(f"in {episode.job}, {chunk.error}")
            if collector and episode is episodes[0] and episode.replans < _CALLS_TO_DIFFERENTIATE:
                episode.waiting_calls.append(Call(episode.now.observation, episode.key(), chunk))
            episode.act(chunk)
            pool.submit(Advance(episode_id, chunk.actions, not chunk.decoded))
        _await_all(stack, in_flight)
        in_flight = {
            episode_id: each for episode_id, each in in_flight.items() if each.now.outcome is None
        }
    for episode_id in in_flight:
        ask(pool, Release(episode_id))
    return episodes, resets.physics_s + resets.rendering_s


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


def _vector_s_per_call(collector: Collector, episode: Episode, warn: Warn) -> float:
    calls = episode.waiting_calls
    for _ in range(2):  # the first backward pass of a process is far slower than the rest
        episode.waiting_calls, started = [], time.perf_counter()
        for call in calls:
            collector.add_call(episode, call)
        collector.fold(episode, episode.waiting_calls)
    for name, vector in episode.vectors.items():
        if isinstance(vector, str):
            warn(f"Warning: {episode.job} has no {name} vector ({vector}).")
    return (time.perf_counter() - started) / len(calls)


def _await_all(stack: Stack, in_flight: dict[int, Episode]) -> None:
    stack.pool.flush()
    owed = set(in_flight)
    while owed and not stack.pool.waits_for_actions():
        for episode_id, reply in stack.pool.collect(block=True):
            if isinstance(reply, Crash):
                raise ProbeError(f"in {in_flight[episode_id].job}, {reply.error}")
            if reply is not None:
                in_flight[episode_id].see(reply)
                del in_flight[episode_id].timesteps[:-1]  # every observation would fill the memory
                owed.remove(episode_id)
    for episode_id in owed:  # a batched simulator keeps these for a later wave
        ask(stack.pool, Release(episode_id))
        del in_flight[episode_id]
