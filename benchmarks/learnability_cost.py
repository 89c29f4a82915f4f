"""Whole runs with the default reads, in turn with the same runs under --learnability off."""

import statistics
import tempfile
from pathlib import Path
from typing import Literal

import tyro

from benchmarks import full_smolvla
from benchmarks.registered_plan import run_plan

TINY_PLAN = "--cells flow-sde0.5 --seeds 0-7 --episode-seconds 4 --batch-width 8"
FULL_PLAN = "--cells flow-sde0.5 --seeds 0-1 --draws 2 --episode-seconds 2 --ticks-per-replan 10"
FULL_PLAN += " --batch-width 2 --threads 2 --dtype float32 --skip-oracles"
Name = Literal["registered", "tiny", "full"]


def compare(label: str, flags: list[object], repeats: int) -> None:
    pairs = [
        [run_plan(2, *flags, "--learnability", reads) for reads in ("auto", "off")]
        for _ in range(repeats)
    ]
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


def main(plans: tuple[Name, ...] = ("registered", "tiny"), repeats: int = 3) -> None:
    """The plan `full` downloads SmolVLM2-500M, and takes about ten minutes a pair."""
    with tempfile.TemporaryDirectory() as name:
        if "registered" in plans:
            compare("the registered plan", [], repeats)
        if "tiny" in plans:
            flags = ["--policy", tiny_smolvla(Path(name, "tiny")), *TINY_PLAN.split()]
            compare("a two-layer SmolVLA", flags, repeats)
        if "full" in plans:
            flags = ["--policy", full_smolvla.build(Path(name, "full")), *FULL_PLAN.split()]
            compare("a full-size SmolVLA", flags, repeats)


if __name__ == "__main__":
    tyro.cli(main)
