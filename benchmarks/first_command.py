"""The README's first command on ten ranges of seeds: what it decides, and how long it takes."""

import tempfile

import tyro

import grpo_probe
from benchmarks.measure import GRPO_PROBE, measure, pinned

FLAGS = "--cells flow-sde0.5 --episode-seconds 12 --until-sure"


def main(ranges: int = 10) -> None:
    """Range n begins at seed 1,000 n, so that the seeds which are added to two never meet."""
    for first in range(0, 1000 * ranges, 1000):
        with pinned(2), tempfile.TemporaryDirectory() as out:
            seeds = f"{first}-{first + 14}"
            usage = measure(*GRPO_PROBE, "run", *FLAGS.split(), "--seeds", seeds, "--out", out)
            reads = grpo_probe.read(out)
        cell, method = reads.advice.leading.cell, reads.advice.leading.method
        forecast, read = reads.leading_forecast, reads.advised.learnability[cell][method]
        print(
            f"seeds {seeds}: {reads.advice.decision}, {cell} by {method} on {reads.advice.reward}, "
            f"{read.seeds} seeds, {forecast.gain:+.2f} {list(forecast.ci80)}; {usage}",
            flush=True,
        )


if __name__ == "__main__":
    tyro.cli(main)
