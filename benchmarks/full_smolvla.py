"""A full-size SmolVLA on the real SmolVLM2-500M backbone: its memory, and its rows by workers.

It downloads the backbone. The action expert is untrained, so the rewards mean nothing.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import GRPO_PROBE, measure

BUILD = """
import pathlib, sys
from tests.lerobot import tiny
tiny.build(
    "smolvla", pathlib.Path(sys.argv[1]), image_size=224, resize_imgs_with_padding=(512, 512),
    vlm_model_name="HuggingFaceTB/SmolVLM2-500M-Video-Instruct", load_vlm_weights=True,
    num_vlm_layers=16, chunk_size=50, n_action_steps=50,
)
"""
PLAN = "--cells flow-sde0.5 --seeds 0-1 --draws 2 --episode-seconds 3 --batch-width 2 --threads 2"
PLAN += " --learnability off"


def build(folder: Path) -> Path:
    """In a process of its own, which gives its memory back."""
    folder.mkdir(exist_ok=True)
    subprocess.run([sys.executable, "-c", BUILD, folder], check=True)
    return folder


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        build(Path(folder))
        rows = []
        for workers in 1, 2:
            out = Path(folder, f"run{workers}")
            flags = "--policy", folder, "--dtype", "float32", "--skip-oracles", *PLAN.split()
            usage = measure(*GRPO_PROBE, "run", *flags, "--workers", workers, "--out", out)
            rows.append(sorted((out / "rows.jsonl").read_text().splitlines()))
            print(f"{workers} workers: {usage.wall_s:.0f} s, {usage.peak_gb:.2f} GB", flush=True)
    if rows[0] != rows[1]:
        raise SystemExit("The rows differ.")
    print(f"All {len(rows[0])} rows are bit-identical.")


if __name__ == "__main__":
    main()
