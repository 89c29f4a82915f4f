"""Whole runs with the learnability reads, in turn with the same runs under --learnability off."""

import statistics
import tempfile
from pathlib import Path

import tyro

from benchmarks.registered_plan import run_plan

SMOLVLA_PLAN = "--cells flow-sde0.5 --seeds 0-7 --episode-seconds 4 --batch-width 8"


def compare(label: str, flags: list[object], repeats: int) -> None:
    pairs = [
        [run_plan(2, *flags, "--learnability", reads).wall_s for reads in ("all", "off")]
        for _ in range(repeats)
    ]
    ratio = statistics.median(with_reads / without for with_reads, without in pairs)
    print(f"{label}: {ratio:.2f} times, from {[[round(s, 1) for s in pair] for pair in pairs]} s")


def main(repeats: int = 3) -> None:
    compare("the registered plan", [], repeats)
    from tests.lerobot import tiny

    with tempfile.TemporaryDirectory() as name:
        sizes = {"resize_imgs_with_padding": (224, 224), "chunk_size": 30, "n_action_steps": 30}
        backbone = tiny.save_backbone(Path(name, "vlm"), image_size=224)
        folder = tiny.build("smolvla", Path(name), image_size=224, vlm_model_name=backbone, **sizes)
        compare("a two-layer SmolVLA", ["--policy", folder, *SMOLVLA_PLAN.split()], repeats)


if __name__ == "__main__":
    tyro.cli(main)
