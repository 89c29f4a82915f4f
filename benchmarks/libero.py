"""LIBERO at 10 ticks a replan, beside the evaluation loop of lerobot-eval.

It needs the virtualenv of `make test-libero`, whose tests show that the policy's inputs are equal.
"""

import contextlib
import io
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.measure import pinned
from grpo_probe.probe.plan.plan_file import load_settings
from grpo_probe.probe.progress import Progress
from grpo_probe.probe.rollout.engine import Wanted, finished, open_engine
from grpo_probe.probe.rollout.episode import Job
from grpo_probe.probe.run.vector_collector import VectorCollector
from grpo_probe.probe.store.writing import open_run
from grpo_probe.sim.start import Start
from grpo_probe.timing import Timing

SUITE, EPISODES, TICKS, ROUNDS = "libero_spatial", 2, 40, 3
SIZE = {"observation_height": 256, "observation_width": 256}


def probe_seconds(checkpoint: Path, reads: str, folder: Path) -> float:
    settings = {"policy": checkpoint, "env": "lerobot:libero", "batch_width": 2, "max_ticks": TICKS}
    settings |= {"env_kwargs": {"task": SUITE, "task_id": 0}, "cells": "flow-sde0.5"}
    plan, execution = load_settings(None, settings | {"workers": 2, "learnability": reads})
    with open_engine(plan, execution, print) as engine, open_run(folder, engine.frozen) as run:
        wanted = Wanted(VectorCollector(engine, run, execution, Progress()).recipes)
        jobs = [Job(engine.frozen.cells[-1], Start(seed), 0) for seed in range(EPISODES)]
        seconds = []
        for _ in range(1 + ROUNDS):  # the first builds the envs, which neither side is timed on
            started, engine.timing = time.perf_counter(), Timing()
            results = finished(engine, jobs, wanted)
            seconds.append(time.perf_counter() - started)
        assert {each.row["ticks"] for each in results} == {TICKS}
        print(f"reads {list(results[0].vectors)}: {engine.timing.summary(workers=2, cores=2)}")
        print(f"Its rounds took {[round(each, 1) for each in seconds[1:]]} s.", flush=True)
    return statistics.median(seconds[1:])


def lerobot_seconds(checkpoint: Path, batch: int, is_async: bool) -> float:
    from lerobot.envs.factory import make_env, make_env_config
    from lerobot.policies.factory import get_policy_class, make_pre_post_processors
    from lerobot.scripts.lerobot_eval import eval_policy

    config = make_env_config("libero", task=SUITE, task_ids=[0], episode_length=TICKS, **SIZE)
    policy = get_policy_class("smolvla").from_pretrained(checkpoint)
    steps = *config.get_env_processors(), *make_pre_post_processors(policy.config, checkpoint)
    env = make_env(config, batch, is_async)[SUITE][0]
    with contextlib.closing(env), contextlib.redirect_stderr(io.StringIO()):
        env.reset(seed=0)
        started = time.perf_counter()
        eval_policy(env, policy, *steps, n_episodes=EPISODES, start_seed=0)
        return time.perf_counter() - started


def main() -> None:
    from tests.lerobot import tiny

    print(f"\n# {__doc__.splitlines()[0]}", flush=True)
    with pinned(2), tempfile.TemporaryDirectory() as name:
        checkpoint = tiny.build_for_libero(Path(name), n_action_steps=10)
        ours = {each: probe_seconds(checkpoint, each, Path(name, each)) for each in ("off", "auto")}
        theirs = {each: lerobot_seconds(checkpoint, *each) for each in [(2, True), (1, False)]}
        best = min(theirs, key=theirs.__getitem__)
        more = [lerobot_seconds(checkpoint, *best) for _ in range(ROUNDS - 1)]
    print("lerobot-eval by batch and async:", {each: round(s, 1) for each, s in theirs.items()})
    best_s = statistics.median([theirs[best], *more])
    for reads, seconds in ours.items():
        print(
            f"{EPISODES} episodes of {TICKS} ticks, reads {reads}: probe {seconds:.1f} s, ", end=""
        )
        print(f"lerobot-eval {best_s:.1f} s: {best_s / seconds:.1f} times")


if __name__ == "__main__":
    main()
