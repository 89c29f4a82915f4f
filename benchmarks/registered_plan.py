"""The registered plan on two cores and on one, beside its bare physics and `verify`."""

import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import mujoco
import numpy as np

from benchmarks.measure import GRPO_PROBE, Usage, measure, median_usage, pinned
from grpo_probe.arrays import Array
from grpo_probe.probe.plan.execution import WorkerSettings
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.rollout.episode import Job, jobs_of
from grpo_probe.probe.rollout.stack import Stack, open_stack
from grpo_probe.sim.pick_place import scene, so101
from grpo_probe.sim.pick_place.env import PickPlaceEnv

ROWS_ONLY = ("--learnability", "off")


def planned_jobs(stack: Stack) -> list[Job]:
    cells = [cell for cell in stack.frozen.cells if cell.hedge_for is None]
    return jobs_of(cells, stack.frozen.plan.starts)


def record_controls(stack: Stack) -> list[tuple[int, Array, Array]]:
    """Each episode's seed, its (ticks, 6) controls and its final qpos."""
    recorded = []
    for episode in stack.runner.run(planned_jobs(stack), keep_traces=True):
        actions = np.concatenate([chunk.actions for chunk in episode.chunks])
        controls = so101.to_radians(actions[: episode.row()["ticks"]])
        recorded.append((episode.job.start.seed, controls, episode.now.state[-25:-12]))
    return recorded


def bare_physics_s(recorded: list[tuple[int, Array, Array]]) -> float:
    """The CPU time of `mj_step` alone on the same controls."""
    env, total_s = PickPlaceEnv(), 0.0
    model, data, ctrl = env.model, env.data, env.data.ctrl
    for seed, controls, final_qpos in recorded:
        env.reset(seed=seed)
        started = time.thread_time()
        for ctrl[:] in controls:
            mujoco.mj_step(model, data, scene.STEPS_PER_TICK)
        total_s += time.thread_time() - started
        assert np.array_equal(data.qpos, final_qpos), "the replay is not the same episode"
    return total_s


def run_plan(cores: int, *flags: object) -> Usage:
    with tempfile.TemporaryDirectory() as folder, pinned(cores):
        return measure(*GRPO_PROBE, "run", "--out", folder, *flags)


def main(repeats: int) -> None:
    started = time.perf_counter()
    with pinned(2), open_stack(Plan(), WorkerSettings(workers=2)) as stack:
        print(f"start-up: {time.perf_counter() - started:.1f} s\n{stack.frozen.provenance}")
        recorded = record_controls(stack)
        print(stack.pool.timing.summary(workers=2, cores=2))
    print(f"{len(recorded)} episodes, {sum(len(each[1]) for each in recorded)} ticks")
    two, one, bare, verify = [], [], [], []
    with pinned(2), ProcessPoolExecutor(2, get_context("spawn")) as pool:
        for _ in range(repeats):  # in turn, so that a drift in the machine's speed hits all alike
            two.append(run_plan(2, *ROWS_ONLY))
            bare.append(sum(pool.map(bare_physics_s, [recorded[::2], recorded[1::2]])))
            one.append(run_plan(1, *ROWS_ONLY))
            verify.append(measure(*GRPO_PROBE, "verify"))
    on_two, on_one, bare_s = median_usage(two), median_usage(one), statistics.median(bare)
    print(f"two of {os.cpu_count()} cores: {on_two}, of {[round(u.wall_s, 1) for u in two]}")
    print(f"bare mj_step: {bare_s:.1f} CPU s; the run takes {on_two.cpu_s / bare_s:.2f} times that")
    print(f"one core: {on_one}; two are {on_one.wall_s / on_two.wall_s:.2f} times as fast")
    verified = median_usage(verify)
    print(f"verify: {verified}; that is {verified.wall_s / on_two.wall_s:.2f} of the plan's time")
