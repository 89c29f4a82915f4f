"""Project each cell's time from a batch of its episodes."""

import math
import time
from collections import Counter
from dataclasses import replace
from typing import Literal

from pydantic import BaseModel

from grpo_probe.errors import ProbeError
from grpo_probe.probe.cells import Cell
from grpo_probe.probe.rollout.episode import Episode, Job
from grpo_probe.probe.rollout.lanes import Request, slot_of
from grpo_probe.probe.rollout.stack import Stack
from grpo_probe.probe.settings import usable_cores
from grpo_probe.sim.messages import Advance, Close, Reset
from grpo_probe.sim.pool import Mishap

_SECONDS_IN_ALL = 40
_ORACLE_CALLS = 10  # about what the quick oracles make for each cell
REPORT_SECONDS = 3.0


class CellEstimate(BaseModel):
    episodes: int
    seconds: float
    # Unless the timed episodes ended, their length is the longest allowed, or is unknown.
    bound: Literal["about", "at most", "at least"]
    is_hedge: bool


class Estimate(BaseModel):
    format: Literal[1] = 1
    cells: dict[str, CellEstimate]
    start_up_seconds: float = 0.0
    total_seconds: float = 0.0  # with the report, and without any hedge


def estimate_cells(stack: Stack, workers: int) -> dict[str, CellEstimate]:
    cells, deadline = stack.frozen.cells, time.monotonic() + _SECONDS_IN_ALL
    return {
        cell.name: _estimate(stack, cell, workers, (deadline - time.monotonic()) / cells_left)
        for cell, cells_left in zip(cells, range(len(cells), 0, -1), strict=True)
    }


def _estimate(stack: Stack, cell: Cell, workers: int, allowed_s: float) -> CellEstimate:
    plan, before = stack.frozen.plan, replace(stack.pool.timing)
    episodes, reset_s = _time_a_batch(stack, cell, allowed_s)
    timing, timed = stack.pool.timing.add(before, -1), sum(each.replans for each in episodes)
    longest = stack.pool.facts().max_ticks
    replans = [
        each.replans
        if each.now.outcome is not None or longest is None
        else math.ceil(longest / len(each.chunks[0].actions))
        for each in episodes
    ]
    mean_replans, count = sum(replans) / len(replans), len(plan.seeds) * cell.draws
    lanes = Counter(
        slot_of(seed, draw, plan.batch_width) for seed in plan.seeds for draw in range(cell.draws)
    )
    # A cell takes as many calls as its longest lane, whose last episode is likely a long one.
    calls = (max(lanes.values()) - 1) * mean_replans + max(replans) + _ORACLE_CALLS
    inference_s = calls * timing.inference_s * plan.batch_width / timing.slots
    chunk_s = (timing.physics_s + timing.rendering_s - reset_s) / timed
    simulation_s = count * (mean_replans * chunk_s + reset_s / len(episodes))
    on_cpu = stack.frozen.provenance["device"] == ["cpu"]
    cpu_s = simulation_s + on_cpu * plan.threads * inference_s
    has_ended = all(each.now.outcome is not None for each in episodes)
    return CellEstimate(
        episodes=count,
        seconds=max(inference_s, simulation_s / workers, cpu_s / usable_cores()),
        bound="about" if has_ended else "at least" if longest is None else "at most",
        is_hedge=cell.hedge_for is not None,
    )


def _time_a_batch(stack: Stack, cell: Cell, allowed_s: float) -> tuple[list[Episode], float]:
    """Episodes, and their resets' time. Policy and physics take turns, so each is timed alone."""
    plan, pool, deadline = stack.frozen.plan, stack.pool, time.monotonic() + allowed_s
    jobs = [
        Job(cell, plan.seeds[slot % len(plan.seeds)], slot // len(plan.seeds))
        for slot in range(min(plan.batch_width, len(plan.seeds) * cell.draws))
    ]
    flying = {pool.new_ticket(): Episode(job, plan.policy_seed, keep_trace=True) for job in jobs}
    episodes, before = list(flying.values()), replace(pool.timing)
    for ticket, episode in flying.items():
        pool.submit(Reset(ticket, episode.job.seed))
    _await_all(stack, flying)
    resets = pool.timing.add(before, -1)
    while flying and (not episodes[0].replans or time.monotonic() < deadline):
        requests = [Request(each.now.observation, each.key()) for each in flying.values()]
        chunks = stack.runner.chunks_for(cell, dict(enumerate(requests)))
        for (ticket, episode), chunk in zip(flying.items(), chunks.values(), strict=True):
            if isinstance(chunk, Mishap):
                raise ProbeError(f"in {episode.job}, {chunk.error}")
            episode.act(chunk)
            pool.submit(Advance(ticket, chunk.actions, not chunk.decoded))
        _await_all(stack, flying)
        flying = {ticket: each for ticket, each in flying.items() if each.now.outcome is None}
    for ticket in flying:
        pool.ask(Close(ticket))
    return episodes, resets.physics_s + resets.rendering_s


def _await_all(stack: Stack, flying: dict[int, Episode]) -> None:
    stack.pool.flush()
    owed = set(flying)
    while owed:
        for ticket, reply in stack.pool.collect(block=True):
            if isinstance(reply, Mishap):
                raise ProbeError(f"in {flying[ticket].job}, {reply.error}")
            if reply is not None:
                flying[ticket].moments = [reply]  # images would pile up
                owed.remove(ticket)
