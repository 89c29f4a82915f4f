"""How often `run --until-sure` finds something to learn where the reward is pure luck.

Each probe has one sampled cell, so that the error rate is shared as little as it ever is.
"""

import itertools
import json
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import tyro
from scipy import stats

from grpo_probe.probe.plan.execution import usable_cores
from grpo_probe.probe.plan.plan_file import load_settings
from grpo_probe.probe.progress import Progress
from grpo_probe.probe.rollout.engine import open_engine
from grpo_probe.probe.run.driver import Driver
from grpo_probe.probe.store.writing import open_run

ENVS = ("Luck", "LuckEndsEarly", "LuckLasts", "RareLuck", "LuckWaitsForAPush")
HEADS = dict.fromkeys(["LopsidedTokens", "RareTokens", "SharpTokens"], "ar-t1.0")
HEADS |= {"LopsidedFlow": "flow-sde0.5", "SmoothFlow": "flow-sde0.5", "LopsidedPlain": "sampled"}
CASES = list(itertools.product(ENVS, HEADS))
_NOISY_SIMULATOR = {
    "env": "tests.toys.batched:SeededPoints",
    "env_kwargs": {"jitter": 0.02, "pays": 0},
    "policy": "tests.toys.recurrent:Gaussian",
    "cells": "gaussian-std1.0",
    "accept_noise_floor": True,
}


def probe(number: int, is_batched: bool, with_measures: bool) -> dict[str, object]:
    """The whole procedure of `run`, without its oracles and its report."""
    env, head = CASES[number % len(CASES)]
    settings = {"env": f"tests.toys.luck_envs:{env}", "env_kwargs": {"salt": number}, "effect": 0.1}
    settings |= {
        "policy": f"tests.toys.learnable:{head}",
        "cells": HEADS[head],
        "policy_seed": number,
    }
    settings |= {"flow_steps": 3, "batch_width": 64, "workers": 1, "until_sure": True}
    if with_measures:
        settings["env"] = "tests.toys.luck_envs:with_measures"
        settings["env_kwargs"] = {"salt": number, "kind": env}
    if is_batched:
        env, head = "SeededPoints", "Gaussian"
        settings |= _NOISY_SIMULATOR
    plan, execution = load_settings(None, settings)
    with (
        tempfile.TemporaryDirectory() as folder,
        open_engine(plan, execution, Progress().log) as engine,
        open_run(Path(folder), engine.frozen) as run,
    ):
        reads = Driver(engine, run, execution, Progress(), None).drive().reads
    p_values = [read.p for read in reads.learnability[plan.cells[0]].values()]
    decisions = {"advice": reads.advice.decision, "verdict": reads.verdict.decision}
    rewards = reads.rewards[plan.cells[0]]
    # The batched simulator's `height` does follow the actions, so a signal in it is no false alarm.
    findings = [each.finding for name, each in rewards.items() if name != "height"]
    signals = {"p": p_values, "has_a_signal": "learnable" in findings}
    return {"number": number, "env": env, "head": head} | signals | decisions


def main(
    probes: int = 240,
    out: Path = Path("runs/false-alarms.jsonl"),
    jobs: int = 0,
    batched: bool = False,
    measures: bool = False,
) -> None:
    """Run the probes that `out` does not hold yet, and print the rates.

    With `batched`, the luck is that of a batched simulator which does not repeat itself. With
    `measures`, the env also signals success and has six numbers in its info, all of them luck.
    """
    out.parent.mkdir(parents=True, exist_ok=True)
    out.touch()
    lines = [json.loads(line) for line in out.read_text().splitlines()]
    left = sorted(set(range(probes)) - {line["number"] for line in lines})
    pool = ProcessPoolExecutor(jobs or usable_cores(), get_context("spawn"))
    with pool, out.open("a") as file:
        for line in pool.map(probe, left, itertools.repeat(batched), itertools.repeat(measures)):
            lines.append(line)
            print(json.dumps(line), file=file, flush=True)
    for name in ["all"] if batched else [*ENVS, *HEADS, "all"]:
        some = [line for line in lines if name in (line["env"], line["head"], "all")]
        advice = Counter(line["advice"] for line in some)
        low, high = stats.binomtest(advice["train"], len(some)).proportion_ci()
        print(f"{name}: {dict(advice)}; false alarms {low:.1%} to {high:.1%}")
    print("a signal in any measure:", sum(line["has_a_signal"] for line in lines))
    print("registered verdicts:", dict(Counter(line["verdict"] for line in lines)))


if __name__ == "__main__":
    tyro.cli(main)
