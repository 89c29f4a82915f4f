"""A policy that takes 25 ms a call, as on a GPU, beside running one seed's draws at a time."""

import itertools
import time

import numpy as np

from benchmarks.measure import pinned
from benchmarks.registered_plan import planned_jobs
from grpo_probe.probe.plan.execution import WorkerSettings
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.rollout.runner import Runner
from grpo_probe.probe.rollout.stack import Stack, open_stack

CALL_S = 0.025
PLAN = Plan.model_validate({"policy": "student", "seeds": "0-11", "batch_width": 9})


class Slowed:
    def __init__(self, head):
        self._head = head

    def __getattr__(self, name):
        return getattr(self._head, name)

    def encode(self, observations):
        time.sleep(CALL_S)
        return self._head.encode(observations)


def shares(stack: Stack, in_waves: bool) -> list[float]:
    """Seconds; then the useful slots and the policy's busy time, before the tail and in it."""
    runner = Runner(PLAN, {"student": Slowed(stack.policies["student"])}, stack.pool)
    jobs, timing = planned_jobs(stack), stack.pool.timing

    def mark() -> list[float]:
        return [timing.useful_slots, timing.inference_s, timing.slots, time.perf_counter()]

    waves = [
        list(each) for _, each in itertools.groupby(jobs, lambda job: in_waves and job.start.seed)
    ]
    marks = np.array([mark()] + [mark() for wave in waves for _ in runner.run(wave)])
    # The tail begins when too few episodes are left to give each lane two.
    start, tail, end = marks[[0, len(jobs) - 2 * PLAN.batch_width, -1]]
    steady, last = tail - start, end - tail
    return [end[3] - start[3], *steady[:2] / steady[2:], *last[:2] / last[2:], last[3]]


def main(repeats: int) -> None:
    with pinned(2), open_stack(PLAN, WorkerSettings(workers=2)) as stack:
        for label, in_waves in ("lanes", False), ("one seed at a time", True):
            total_s, slots, busy, tail_slots, tail_busy, tail_s = np.median(
                [shares(stack, in_waves) for _ in range(repeats)], axis=0
            )
            print(
                f"{label}: {total_s:.1f} s; slots {slots:.0%} useful, policy {busy:.0%} busy; in "
                f"the {tail_s:.1f} s tail, {tail_slots:.0%} and {tail_busy:.0%}"
            )
