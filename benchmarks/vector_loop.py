"""The cell ar-t1.0, beside a batched loop on Gymnasium's vector envs."""

import statistics
import time
from collections import deque

import gymnasium as gym
import numpy as np

from benchmarks.measure import pinned
from benchmarks.registered_plan import planned_jobs
from grpo_probe.decoders.noise import NoiseKey
from grpo_probe.policies.sampling import sample_chunks
from grpo_probe.probe.plan.execution import WorkerSettings
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.rollout.episode import Job
from grpo_probe.probe.rollout.stack import Stack, open_stack
from grpo_probe.sim.bundled import BUNDLED_TASK

SETTINGS = [("sync", 8), ("sync", 16), ("sync", 32), ("async", 8)]


def vector_loop(stack: Stack, jobs: list[Job], mode: str, size: int) -> float:
    """Episodes a second in one cell. An env that ends takes the next job at the next replan."""
    envs = gym.make_vec(f"grpo_probe.sim.pick_place:{BUNDLED_TASK.id}", size, mode)
    cell, waiting = jobs[0].cell, deque(jobs)
    keys, is_free = [NoiseKey(0, 0, 0, 0)] * size, np.ones(size, bool)
    observations, _ = envs.reset(seed=0)
    started = time.perf_counter()
    while waiting or not is_free.all():
        refill = is_free & (is_free.cumsum() <= len(waiting))
        if refill.any():
            for place in np.flatnonzero(refill):
                job = waiting.popleft()
                keys[place] = NoiseKey(0, job.start.seed, 0, job.draw)
            seeds = [key.seed for key in keys]
            observations, _ = envs.reset(seed=seeds, options={"reset_mask": refill})
            is_free &= ~refill
        chunks = sample_chunks(stack.policies[cell.policy], cell.decoder, observations, keys)
        keys = [key._replace(replan=key.replan + 1) for key in keys]
        for actions in np.stack([chunk.actions for chunk in chunks], axis=1):
            observations, _, terminated, truncated, _ = envs.step(actions)
            is_free |= terminated | truncated
    elapsed_s = time.perf_counter() - started
    envs.close()
    return len(jobs) / elapsed_s


def main(repeats: int) -> None:
    with pinned(2), open_stack(Plan(cells=("ar-t1.0",)), WorkerSettings(workers=2)) as stack:
        jobs = [job for job in planned_jobs(stack) if job.cell.is_stochastic]
        trials = {each: vector_loop(stack, jobs[::2], *each) for each in SETTINGS}
        best = max(trials, key=trials.__getitem__)
        ours, theirs = [], []
        for _ in range(repeats):
            started = time.perf_counter()
            ours.append(len(list(stack.runner.run(jobs))) / (time.perf_counter() - started))
            theirs.append(vector_loop(stack, jobs, *best))
    probe, loop = statistics.median(ours), statistics.median(theirs)
    print("trials:", {each: round(rate, 1) for each, rate in trials.items()})
    print(f"probe {probe:.1f} episodes/s, {best} {loop:.1f}: {probe / loop:.2f} times")
