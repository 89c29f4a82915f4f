"""Whole runs with the default reads, each paired with the same under --learnability off."""

import os
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Literal

import tyro

from benchmarks import full_smolvla
from benchmarks.measure import Usage
from benchmarks.registered_plan import run_plan

TINY_PLAN = "--cells flow-sde0.5 --seeds 0-7 --episode-seconds 4 --batch-width 8"
FULL_PLAN = "--cells flow-sde0.5 --seeds 0-1 --draws 2 --episode-seconds 2 --ticks-per-replan 10"
FULL_PLAN += " --batch-width 2 --threads 2 --dtype float32 --skip-oracles"
Name = Literal["registered", "tiny", "full"]


def run_on_one_core(core: int, flags: list[object]) -> Usage:
    os.sched_setaffinity(0, [core])
    return run_plan(1, *flags)


def pair(flags: list[object], side_by_side: bool) -> list[Usage]:
    arms = [[*flags, "--learnability", reads] for reads in ("auto", "off")]
    if not side_by_side:
        return [run_plan(2, *each) for each in arms]
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        return list(pool.map(run_on_one_core, sorted(os.sched_getaffinity(0)), arms))


def compare(label: str, flags: list[object], repeats: int, side_by_side: bool) -> None:
    pairs = [pair(flags, side_by_side) for _ in range(repeats)]
    cpu = statistics.median(with_reads.cpu_s / without.cpu_s for with_reads, without in pairs)
    memory = statistics.median(
        with_reads.peak_gb / without.peak_gb for with_reads, without in pairs
    )
    print(f"{label}: {cpu:.2f} times the CPU time, and {memory:.2f} times the memory")
    for with_reads, without in pairs:
        print(f"  {with_reads} against {without}", flush=True)


def tiny_smolvla(folder: Path) -> Path:
    from tests.lerobot import tiny

    sizes = {"resize_imgs_with_padding": (224, 224), "chunk_size": 30, "n_action_steps": 30}
    backbone = tiny.save_backbone(folder / "vlm", image_size=224)
    return tiny.build("smolvla", folder, image_size=224, vlm_model_name=backbone, **sizes)


def main(
    plans: tuple[Name, ...] = ("registered", "tiny"), repeats: int = 3, side_by_side: bool = False
) -> None:
    """Compare each plan's CPU time and memory.

    Args:
        plans: `full` downloads SmolVLM2-500M, and takes about twelve minutes a pair.
        repeats: The pairs of runs of each plan.
        side_by_side: Run a pair at once, on one core each, so that the machine's drift hits both.
    """
    with tempfile.TemporaryDirectory() as name:
        if "registered" in plans:
            compare("the registered plan", [], repeats, side_by_side)
        if "tiny" in plans:
            flags = ["--policy", tiny_smolvla(Path(name, "tiny")), *TINY_PLAN.split()]
            compare("a two-layer SmolVLA", flags, repeats, side_by_side)
        if "full" in plans:
            flags = ["--policy", full_smolvla.build(Path(name, "full")), *FULL_PLAN.split()]
            compare("a full-size SmolVLA", flags, repeats, side_by_side)


if __name__ == "__main__":
    tyro.cli(main)
