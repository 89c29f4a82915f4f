"""The README's first two commands on ten ranges of seeds: the advice, the gain and the time."""

import tempfile
from pathlib import Path

import tyro

import grpo_probe
from benchmarks.measure import GRPO_PROBE, measure, pinned
from grpo_probe.training.grpo.results import TrainingResult

FLAGS = "--cells flow-sde0.5 --episode-seconds 12 --until-sure"
PILOT_FLAGS = "--steps 14 --eval-every 4 --held-out-seeds 100"


def main(ranges: int = 10, first_range: int = 0) -> None:
    """Range n probes from seed 1,000 n on, and its pilot trains on the starts of data seed n."""
    for number in range(first_range, ranges):
        seeds = f"{1000 * number}-{1000 * number + 14}"
        with pinned(2), tempfile.TemporaryDirectory() as folder:
            run, pilot = Path(folder, "run"), Path(folder, "pilot")
            probing = measure(*GRPO_PROBE, "run", *FLAGS.split(), "--seeds", seeds, "--out", run)
            flags = *PILOT_FLAGS.split(), "--data-seed", number, "--out", pilot
            training = measure(*GRPO_PROBE, "train", run, *flags)
            advice, result = grpo_probe.read(run).advice, TrainingResult.load(pilot)
        goal, expected = result.goal_gain, result.expected.usual
        print(
            f"seeds {seeds}: {advice.decision}, by {result.method} on {result.reward}. "
            f"{goal.before:.0%} to {goal.after:.0%} in {result.episodes} episodes, against a "
            f"forecast of {expected.gain:+.2f} {list(expected.ci80)}. The pilot says "
            f"{result.advice.decision}. {probing.wall_s:.0f} s and {training.wall_s:.0f} s.",
            flush=True,
        )


if __name__ == "__main__":
    tyro.cli(main)
