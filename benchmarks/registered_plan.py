"""The registered plan, beside a plain loop over its episodes and beside their bare physics."""

import json
import statistics
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import mujoco
import numpy as np

from benchmarks.measure import GRPO_PROBE, measure
from grpo_probe.arrays import Array, stack
from grpo_probe.decoders.noise import NoiseKey
from grpo_probe.policies.sampling import sample_chunks
from grpo_probe.probe.frozen_plan import FrozenPlan
from grpo_probe.probe.running.episode import Job
from grpo_probe.probe.running.stack import Stack, open_stack
from grpo_probe.sim import scene, so101
from grpo_probe.sim.pick_place import PickPlaceEnv


def plain_loop(loaded: Stack, jobs: list[Job]) -> int:
    """One episode at a time, at batch size 1, through `env.step`. Returns the ticks."""
    env, ticks = gym.make(loaded.frozen.plan.env), 0
    for cell, seed, draw in jobs:
        (observation, _), replan, ended = env.reset(seed=seed), 0, False
        while not ended:
            key = NoiseKey(0, seed, replan, draw)
            policy = loaded.policies[cell.policy]
            (chunk,) = sample_chunks(policy, cell.decoder, stack([observation]), [key])
            replan += 1
            for action in chunk.actions:
                observation, _, terminated, truncated, _ = env.step(action)
                ticks += 1
                if ended := terminated or truncated:
                    break
    return ticks


def record_controls(loaded: Stack, jobs: list[Job]) -> list[tuple[int, Array, Array]]:
    """Each episode's seed, its (ticks, 6) controls and its final qpos."""
    recorded = []
    for episode in loaded.runner.run(jobs, keep_traces=True):
        actions = np.concatenate([chunk.actions for chunk in episode.chunks])
        controls = so101.to_radians(actions[: episode.row()["ticks"]])
        recorded.append((episode.job.seed, controls, episode.now.state[-25:-12]))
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


def main() -> None:
    help_s = statistics.median(measure(*GRPO_PROBE, "--help").wall_s for _ in range(9))
    print(f"--help: {help_s:.2f} s")
    with tempfile.TemporaryDirectory() as folder:
        usage = measure(*GRPO_PROBE, "run", "--out", folder, "--workers", 2)
        frozen = FrozenPlan.load(Path(folder))
        rows = [json.loads(line) for line in Path(folder, "rows.jsonl").read_text().splitlines()]
    ticks = sum(row["ticks"] for row in rows)
    print(frozen.provenance)
    print(
        f"grpo-probe run: {len(rows)} episodes, {ticks} ticks, {usage.wall_s:.1f} s, "
        f"{usage.cpu_s:.1f} CPU s, {usage.peak_gb:.2f} GB"
    )
    ran = {row["cell"] for row in rows}
    jobs = [
        Job(cell, seed, draw)
        for cell in frozen.cells
        if cell.name in ran
        for seed in frozen.plan.seeds
        for draw in range(cell.draws)
    ]
    with open_stack(frozen.plan, workers=2) as loaded:
        print(f"bare mj_step: {bare_physics_s(record_controls(loaded, jobs)):.1f} CPU s")
        started = time.perf_counter()
        loop_ticks = plain_loop(loaded, jobs)
        print(f"plain loop: {loop_ticks} ticks, {time.perf_counter() - started:.1f} s")


if __name__ == "__main__":
    main()
