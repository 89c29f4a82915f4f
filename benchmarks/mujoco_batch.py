"""The bundled task's physics through MuJoCo's own `mujoco.batch`, beside a loop of `mj_step`."""

import statistics
import time

import mujoco
import numpy as np
from mujoco.batch import Batch

from benchmarks.registered_plan import record_controls
from grpo_probe.arrays import Array
from grpo_probe.probe.plan.execution import WorkerSettings
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.rollout.stack import open_stack
from grpo_probe.sim.pick_place.env import PickPlaceEnv
from grpo_probe.sim.pick_place.scene import STEPS_PER_TICK

TICKS, REPEATS = 150, 5


def by_a_loop(envs: list[PickPlaceEnv], controls: Array) -> Array:
    for env, own in zip(envs, controls, strict=True):
        for env.data.ctrl[:] in own:
            mujoco.mj_step(env.model, env.data, STEPS_PER_TICK)
    return np.array([env.data.qpos for env in envs])


def by_a_batch(envs: list[PickPlaceEnv], controls: Array) -> Array:
    batch = Batch(envs[0].model, nsim=len(envs), nthread=1)
    for field in "qpos", "qvel", "qacc_warmstart":
        batch.bind(field)[:] = [getattr(env.data, field) for env in envs]
    for batch.bind("ctrl")[:] in controls.swapaxes(0, 1):
        batch.step(nstep=STEPS_PER_TICK)
    return batch.bind("qpos").copy()


def main() -> None:
    plan = Plan(cells=("flow-sde0.5",), seeds=(0, 1, 2, 3), max_ticks=TICKS)
    with open_stack(plan, WorkerSettings(workers=2)) as stack:
        recorded = [each for each in record_controls(stack) if len(each[1]) == TICKS]
    seeds, controls, final_qpos = map(np.array, zip(*recorded, strict=True))
    envs, seconds = [PickPlaceEnv() for _ in seeds], {by_a_loop: [], by_a_batch: []}
    for step_all in [*seconds] * REPEATS:
        for env, seed in zip(envs, seeds.tolist(), strict=True):
            env.reset(seed=seed)
        started = time.process_time()
        assert np.array_equal(step_all(envs, controls), final_qpos)
        seconds[step_all].append(time.process_time() - started)
    for step_all, each in seconds.items():
        tick_s = statistics.median(each) / TICKS / len(envs)
        print(f"{step_all.__name__}: {1e6 * tick_s:.0f} µs a tick")


if __name__ == "__main__":
    main()
