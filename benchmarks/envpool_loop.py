"""HalfCheetah and a small MLP on two cores, beside EnvPool's own loop. It needs `envpool`."""

import statistics
import time

import envpool
import torch
import tyro

from benchmarks.measure import pinned
from grpo_probe import GaussianHead
from grpo_probe.probe.plan.plan_file import load_settings
from grpo_probe.probe.rollout.episode import jobs_of
from grpo_probe.probe.rollout.stack import open_stack

TASK, ENVS, DRAWS, TICKS, WAVES = "HalfCheetah-v4", 64, 8, 200, 4


@torch.no_grad()
def envpool_rate(policy: GaussianHead) -> float:
    envs = envpool.make_gymnasium(TASK, num_envs=ENVS, num_threads=2)
    started = time.perf_counter()
    for _ in range(WAVES):
        seen, _ = envs.reset()
        for _ in range(TICKS):
            mean, std = policy.mean_and_std(policy.encode(seen))
            actions = policy.to_actions(mean, mean + std * torch.randn_like(mean))
            seen, *_ = envs.step(actions[:, 0].double().numpy())
    return WAVES * ENVS * TICKS / (time.perf_counter() - started)


def main(repeats: int = 3) -> None:
    settings = {"policy": "examples/mlp_head.py:Mlp", "env": TASK, "cells": "gaussian-std1.0"}
    settings |= {"seeds": range(WAVES * ENVS // DRAWS), "draws": DRAWS, "max_ticks": TICKS}
    plan, execution = load_settings(None, settings | {"batch_width": ENVS, "workers": 2})
    ours, theirs = [], []
    with pinned(2), open_stack(plan, execution) as stack:
        jobs = jobs_of(stack.frozen.cells[-1:], plan.starts)
        list(stack.runner.run(jobs))  # this builds the envs, which neither side is timed on
        for _ in range(repeats):
            started = time.perf_counter()
            steps = sum(episode.row()["ticks"] for episode in stack.runner.run(jobs))
            ours.append(steps / (time.perf_counter() - started))
            theirs.append(envpool_rate(stack.policies[plan.policy[0]]))
    probe, loop = statistics.median(ours), statistics.median(theirs)
    print(
        f"The probe: {probe:,.0f} steps a second. EnvPool: {loop:,.0f}. That is {probe / loop:.0%}."
    )


if __name__ == "__main__":
    tyro.cli(main)
