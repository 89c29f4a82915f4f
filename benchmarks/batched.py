"""A batched simulator with 1,024 slots and a small MLP, beside a bare loop of the same two."""

import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import gymnasium as gym
import torch
import tyro

from benchmarks.measure import GRPO_PROBE, measure
from grpo_probe import GaussianHead
from grpo_probe.probe.plan.plan_file import load_settings
from grpo_probe.probe.progress import Progress
from grpo_probe.probe.rollout.engine import Wanted, open_engine
from grpo_probe.probe.rollout.episode import jobs_of
from grpo_probe.probe.run.vector_collector import VectorCollector
from grpo_probe.probe.store.writing import open_run
from grpo_probe.sim.batched.slots import Slots

SLOTS, DRAWS = 1024, 8


def ants(num_envs: int) -> gym.vector.VectorEnv:
    ant = partial(gym.make, "Ant-v5", disable_env_checker=True, terminate_when_unhealthy=False)
    return gym.vector.SyncVectorEnv([ant] * num_envs)


@torch.no_grad()
def bare_rate(slots: Slots, policy: GaussianHead, ticks: int) -> float:
    started = time.process_time()
    seen, _ = slots.env.reset(seed=[0] * SLOTS)
    for _ in range(ticks):
        mean, std = policy.mean_and_std(policy.encode(seen))
        actions = policy.to_actions(mean, mean + std * torch.randn_like(mean))
        seen, *_ = slots.env.step(actions[:, 0].numpy())
    return SLOTS * ticks / (time.process_time() - started)


def memory() -> None:
    """The peak of whole runs with the reads on, on a simulator that itself takes none."""
    flags = "--policy examples/mlp_head.py:Mlp --env tests.toys.batched:SeededPoints --std-scales 1"
    for seeds in 256, 2560:
        with tempfile.TemporaryDirectory() as out:
            size = "--seeds", f"0-{seeds - 1}", "--batch-width", SLOTS, "--out", out
            print(f"{seeds} seeds: {measure(*GRPO_PROBE, 'run', *flags.split(), *size)}")


def speed(env: str = "benchmarks.batched:ants", ticks: int = 20, rounds: int = 3) -> None:
    """Print the steps a CPU second, with resets. Both sides run in one process, on one thread."""
    settings = {"policy": "examples/mlp_head.py:Mlp", "env": env, "cells": "gaussian-std1.0"}
    settings |= {
        "batch_width": SLOTS,
        "seeds": range(2 * SLOTS // DRAWS),
        "draws": DRAWS,
        "max_ticks": ticks,
    }
    plan, execution = load_settings(None, settings)
    with (
        tempfile.TemporaryDirectory() as folder,
        open_engine(plan, execution, print) as engine,
        open_run(Path(folder), engine.frozen) as run,
    ):
        reads = {
            "off": Wanted(),
            "on": Wanted(VectorCollector(engine, run, execution, Progress()).recipes),
        }
        jobs = jobs_of(engine.frozen.cells[-1:], plan.starts)
        slots, policy = engine.apply(
            lambda stack: (stack.pool._slots, stack.policies[plan.policy[0]])
        )
        shares: dict[str, list[float]] = {name: [] for name in reads}
        for _ in range(rounds):  # in turn, so that a drift in the machine's speed hits all alike
            bare = bare_rate(slots, policy, ticks)
            print(f"A bare loop: {bare:,.0f} steps a second.")
            for name, wanted in reads.items():
                started = time.process_time()
                steps = sum(result.row["ticks"] for result in engine.results(jobs, wanted))
                shares[name].append(steps / (time.process_time() - started) / bare)
    for name, each in shares.items():
        spread = f"{min(each):.0%} to {max(each):.0%}"
        print(f"The probe, with the reads {name}: {statistics.median(each):.0%} of it ({spread}).")


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"speed": speed, "memory": memory})
