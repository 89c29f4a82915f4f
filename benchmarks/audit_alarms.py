"""How often `audit` raises a false alarm on healthy logs, and how often it finds a planted fault.

Each log is audited after every quarter of its steps, as someone who watches a run would do.

The public logs are those that authors published as their own method's results. They count as
healthy whatever their curves do, so every fall in them counts as a false alarm. A plateau
counts as false if the run goes on to gain a quarter of its whole range. `--public` names a folder
with clones of these GitHub repositories:

    nicklashansen/tdmpc2 at e9f5932, facebookresearch/drqv2 at c0c650b,
    eric-haibin-lin/verl-data at f07af32 (its branch experiments)

The thresholds were set on `--design`: other simulated seeds, and the baselines in tdmpc2's results.
"""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import tyro
from numpy.typing import NDArray
from scipy.signal import lfilter

import grpo_probe

Floats = NDArray[np.float64]
Shape = Callable[[np.random.Generator, int], Floats]  # a true success rate for each step
Noise = Callable[[np.random.Generator, Floats], dict[str, Floats]]
LOOKS = 4


class Log(NamedTuple):
    lines: list[str]  # a header, and then the steps
    scores: Floats
    is_rising: bool = False  # to its end, so that any plateau is false


def rising(rng: np.random.Generator, steps: int) -> Floats:
    start = rng.uniform(0.02, 0.7)
    gain = rng.uniform(0.15, 0.97 - start)
    return start + gain * np.linspace(0, 1, steps) ** rng.uniform(0.6, 1.5)


def collapsing(rng: np.random.Generator, steps: int) -> Floats:
    """It loses 70-100% of a rate of 0.4-0.9. A third of the falls come right after step 0."""
    first = 0 if rng.random() < 1 / 3 else rng.integers(1, 0.8 * steps)
    last = first + (rng.integers(1, steps // 10 + 1) if first else 1)
    high = rng.uniform(0.4, 0.9)
    return np.interp(np.arange(steps), [first, last], [high, high * rng.uniform(0, 0.3)])


def stalling(rng: np.random.Generator, steps: int) -> Floats:
    """It gains 0.2-0.4, and is flat from 20-50% of the way on."""
    start, stop = rng.uniform(0.1, 0.5), rng.uniform(0.2, 0.5) * steps
    return np.interp(np.arange(steps), [0, stop], [start, start + rng.uniform(0.2, 0.4)])


def batches(rng: np.random.Generator, rates: Floats) -> dict[str, Floats]:
    """RLinf's success rate in groups of 8, whose starts differ in how hard they are."""
    groups = rng.choice([2, 8, 16, 64])
    rate = rates.clip(1e-6, 1 - 1e-6)[:, None]
    wins = rng.binomial(8, rng.beta(2 * rate, 2 * (1 - rate), (len(rates), groups)))
    return {"env/success_once": wins.mean(axis=1) / 8}


def running_mean(rng: np.random.Generator, rates: Floats) -> dict[str, Floats]:
    """SB3's mean of the last 100 episodes, which begins as the mean of a few."""
    each = int(rng.choice([4, 16, 100]))
    wins = pl.Series(rng.binomial(1, rates.repeat(each))).rolling_mean(100, min_samples=1)
    return {"rollout/success_rate": wins.to_numpy()[each - 1 :: each]}


def wild_returns(rng: np.random.Generator, rates: Floats) -> dict[str, Floats]:
    """Returns of either sign, whose noise has heavy tails and lingers from step to step."""
    memory = rng.choice([0, 0.5, 0.8])
    noise = lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.standard_t(3, len(rates)))
    shift = rng.choice([0, -0.5, -1.2])
    return {"Train/mean_reward": 1000 * (rates + shift + rng.uniform(0.01, 0.06) * noise)}


def as_log(table: pl.DataFrame, is_rising: bool = False) -> Log:
    return Log(table.write_csv().splitlines(), table[:, -1].to_numpy(), is_rising)


def simulated(shape: Shape, noise: Noise, count: int, seed: int) -> Iterator[Log]:
    for index in range(count):
        rng = np.random.default_rng([seed, index])
        columns = noise(rng, shape(rng, int(rng.choice([30, 100, 300, 1000]))))
        yield as_log(pl.DataFrame(columns).with_row_index("step"), shape is rising)


def published(paths: Iterable[Path], step: str = "step") -> Iterator[Log]:
    for path in sorted(paths):
        table = pl.read_csv(path, infer_schema_length=None)
        score = next(name for name in ("success", "reward", "episode_reward") if name in table)
        for run in table.partition_by("seed"):
            yield as_log(run.sort(step).select(pl.col(step).alias("step"), eval_reward=score))


def consoles(paths: Iterable[Path]) -> Iterator[Log]:
    for path in sorted(paths):
        lines = [line for line in path.read_text("utf-8").split("\n") if "score/mean:" in line]
        scores = [float(line.split("critic/score/mean:")[1].split()[0]) for line in lines]
        if lines:
            yield Log(["", *lines], np.array(scores))


def said_of(log: Log, steps: int, path: Path) -> set[str]:
    path.write_text("\n".join(log.lines[: steps + 1]) + "\n", "utf-8")
    audit = grpo_probe.audit(path, forecast_step=1)  # a step in the past saves the forecast's time
    return {remark.name for remark in audit.remarks} | (set() if audit.passed else {"found"})


def false_alarms(log: Log, steps: int, path: Path) -> set[str]:
    said, tenth = said_of(log, steps, path) - {"always-zero"}, max(1, len(log.scores) // 10)
    later_gain = log.scores[-tenth:].mean() - log.scores[steps - tenth : steps].mean()
    return said if log.is_rising or later_gain > np.ptp(log.scores) / 4 else said - {"plateau"}


def count_false_alarms(title: str, logs: Iterable[Log], path: Path) -> None:
    counts = Counter[str]()
    for log in logs:
        ends = (len(log.scores) * look // LOOKS for look in range(1, LOOKS + 1))
        looks = [false_alarms(log, steps, path) for steps in ends]
        ever = set().union(*looks)
        counts.update(["runs", *ever, *["ever"] * bool(ever), *["end"] * bool(looks[-1])])
    shown = "runs", "end", "ever", "collapse", "decline", "plateau", "no-gradient", "found"
    print(f"| {title} | " + " | ".join(str(counts[name]) for name in shown) + " |", flush=True)


def main(public: Path | None = None, runs: int = 300, design: bool = False) -> None:
    seed, noises = int(not design), (batches, running_mean, wild_returns)
    healthy = {noise.__name__: simulated(rising, noise, runs, seed) for noise in noises}
    if public:
        methods = ("sac", "dreamerv3", "tdmpc") if design else ("tdmpc2",)
        for method in methods:
            healthy[method] = published((public / "tdmpc2/results" / method).glob("*.csv"))
    if public and not design:
        healthy["drqv2"] = published((public / "drqv2/curves").glob("*.csv"), "frame")
        healthy["verl"] = consoles((public / "verl-data/gsm8k").glob("*.log"))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.txt")
        print(
            "| Healthy | Runs | End | Ever | collapse | decline | plateau | no-gradient | found |"
        )
        for title, logs in healthy.items():
            count_false_alarms(title, logs, path)
        print("\n| Planted | Noise | Runs | Found at the end |")
        for name, shape in ("collapse", collapsing), ("plateau", stalling):
            for noise in noises:
                logs = simulated(shape, noise, runs, seed)
                found = sum(name in said_of(log, len(log.scores), path) for log in logs)
                print(f"| {name} | {noise.__name__} | {runs} | {found} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
