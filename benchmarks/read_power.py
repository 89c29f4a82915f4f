"""z on a dozen cases on MuJoCo's tasks, from this checkout and from another, at equal CPU time.

The other checkout probes 60 seeds. This one then gets as many as it can probe in the same time.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import tyro

from benchmarks.cloned import cases as cloned
from benchmarks.cloned.case import Case
from benchmarks.cloned.reacher import reacher_case

CASES = [*cloned.CASES, reacher_case("ar"), reacher_case("flow")]
SEEDS = 60
# It times the episodes and their reads, without the imports, the oracles or the report.
PROBE = """
import json, sys, time, psutil
from grpo_probe.api import run_with_progress
from grpo_probe.probe.run.driver import Driver
from grpo_probe.probe.progress import Progress

settings, as_if_costly = json.loads(sys.argv[1])
if as_if_costly:
    from grpo_probe.probe.rollout import recipes
    recipes.is_costly = lambda *_: True

def cpu_s():
    return time.process_time() + sum(sum(p.cpu_times()[:2]) for p in psutil.Process().children())

def timed(driver, drive=Driver.drive):
    before, reads = cpu_s(), drive(driver).reads
    z = {name: read.z for each in reads.learnability.values() for name, read in each.items()}
    print(json.dumps({"cpu_s": cpu_s() - before, "z": z}))
    raise KeyboardInterrupt

Driver.drive = timed
try:
    run_with_progress(None, settings, Progress())
except KeyboardInterrupt:
    pass
"""


def probe(checkout: Path, plan: dict, seeds: int, as_if_costly: bool = False) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        settings = plan | {"seeds": f"0-{seeds - 1}", "out": folder}
        printed = subprocess.check_output(
            [sys.executable, "-P", "-c", PROBE, json.dumps([settings, as_if_costly])],
            env=os.environ | {"PYTHONPATH": str(checkout.resolve()), "OMP_NUM_THREADS": "1"},
        )
    return json.loads(printed) | {"seeds": seeds}


def measure(case: Case, before: Path, heads: Path) -> dict:
    here = Path(__file__).parents[1]
    plan = case.plan(heads) | {"cells": case.cell, "workers": 1, "skip_oracles": True}
    found = {"before": probe(before, plan, SEEDS), "same seeds": probe(here, plan, SEEDS)}
    seeds = round(SEEDS * found["before"]["cpu_s"] / found["same seeds"]["cpu_s"])
    found["same time"] = probe(here, plan, seeds)
    found["sampled"] = probe(here, plan, SEEDS, as_if_costly=True)
    return {"case": case.name} | {k: v | {"z": v["z"][case.method]} for k, v in found.items()}


def main(before: Path, out: Path = Path("runs/read-power.jsonl"), part: str = "0/1") -> None:
    """Run the cases that `out` does not hold yet, and print them all.

    Args:
        before: A checkout of the commit to compare with.
        out: It gets a line for each case as that ends.
        part: With I/N, only every Nth case from the Ith, so that several processes can share them.
    """
    (heads := out.resolve().parent / "study/heads").mkdir(parents=True, exist_ok=True)
    out.touch()
    first, stride = map(int, part.split("/"))
    for case in CASES[first::stride]:
        if case.name not in (json.loads(line)["case"] for line in out.read_text().splitlines()):
            line = json.dumps(measure(case, before, heads))
            with out.open("a") as file:
                print(line, file=file)
    for line in map(json.loads, out.read_text().splitlines()):
        name = line.pop("case")
        parts = (
            f"{k}: z {v['z']:.1f} ({v['seeds']} seeds, {v['cpu_s']:.1f} s)" for k, v in line.items()
        )
        print(name, *parts, sep="; ")


if __name__ == "__main__":
    tyro.cli(main)
