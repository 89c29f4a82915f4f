"""The default step size against a grid of fixed rates, for each bundled head. It resumes."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import tyro

import grpo_probe
from grpo_probe.probe.store.training import RESULT_FILE
from grpo_probe.training.grpo.results import TrainingResult

SHORT = {"episode_seconds": 12, "steps": 12, "eval_every": 0, "skip_anchor": True, "workers": 1}
RATES = {
    "ar-t1.0 grpo": (5e-5, 2e-4, 8e-4),
    "flow-sde0.5 fpo": (2e-5, 8e-5, 3.2e-4),
    "flow-sde0.5 grpo": (5e-6, 2e-5, 8e-5),
    "student-euler1 fpo": (2e-5, 8e-5, 3.2e-4),
}


def _train(case: str, rate: float | None, seed: int, out: Path) -> TrainingResult:
    cell, method = case.split()
    folder = out / f"{cell}-{method}-{rate or 'default'}-{seed}"
    if (folder / RESULT_FILE).exists():
        return TrainingResult.load(folder)
    settings = {"cell": cell, "method": method, "learning_rate": rate, "data_seed": seed}
    return grpo_probe.train(**SHORT, **settings, control=not rate, skip_oracles=True, out=folder)


def main(
    cases: tuple[str, ...] = tuple(RATES),
    data_seeds: tuple[int, ...] = (0,),
    out: Path = Path("runs/step-size"),
) -> None:
    """Print each gain in cm and the success after it. Two trainings run at a time."""
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        runs = {
            case: {
                rate: [pool.submit(_train, case, rate, seed, out) for seed in data_seeds]
                for rate in (*RATES[case], None)
            }
            for case in cases
        }
        for case, by_rate in runs.items():
            means = {}
            for rate, futures in by_rate.items():
                results = [each.result() for each in futures]
                arms = {rate or "default": [each.held_out[each.cell] for each in results]}
                arms |= {} if rate else {"control": [each.control.held_out for each in results]}
                for name, gains in arms.items():
                    means[name] = np.mean([each["reward"].gain for each in gains])
                    each_seed = (
                        f"{g['reward'].gain:+.2f} ({g['success'].after:.0%})" for g in gains
                    )
                    print(f"{case}, {name}: {means[name]:+.2f}, from", ", ".join(each_seed))
            best = max(means[rate] for rate in RATES[case])
            print(f"{case}: the default has {means['default'] / best:.0%} of the best", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
