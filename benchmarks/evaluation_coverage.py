"""How often a comparison of evaluations holds the true difference, by seeded simulation."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
import tyro
from scipy.special import ndtr, ndtri

from grpo_probe.arrays import Array
from grpo_probe.probe.analysis.compare.changes import (
    RATE_MARGIN,
    Criteria,
    episodes_to_settle,
    finding_of,
)
from grpo_probe.probe.analysis.compare.differences import (
    TAIL,
    DifferenceEstimate,
    Rewards,
    Starts,
    estimate,
)
from grpo_probe.probe.analysis.compare.evaluations import compare_evaluations
from grpo_probe.probe.table import Evaluations

RATE = Rewards(0, 1, is_two_valued=True)


class Policy(NamedTuple):
    reward: Callable[[Array], Array]  # of an episode's standard normal luck
    mean: float
    is_binary: bool = False


def coin(rate: float) -> Policy:
    return Policy(lambda luck: (luck < ndtri(rate)) * 1.0, rate, is_binary=True)


def normal(mean: float, std: float) -> Policy:
    return Policy(lambda luck: mean + std * luck, mean)


def lognormal(scale: float) -> Policy:
    return Policy(lambda luck: scale * np.exp(luck), scale * np.exp(0.5))


def sparse(rate: float) -> Policy:
    """Mostly 0, and otherwise between 50 and 100."""
    return Policy(lambda x: np.where(ndtr(x) < rate, 50 + 50 * ndtr(x) / rate, 0), 75 * rate)


RATES = (0, 0.02), (0.01, 0.01), (0.02, 0.1), (0.3, 0.6), (0.5, 0.5), (0.8, 0.95), (0.97, 0.995)
KINDS = {
    "success, 0% to 100%": [(coin(a), coin(b)) for a, b in (*RATES, (0.9, 1), (0.05, 0.95))],
    "normal": [(normal(0, 1), normal(0, 1)), (normal(0, 1), normal(1, 3))],
    "log-normal": [(lognormal(1), lognormal(1)), (lognormal(1), lognormal(2))],
    "mostly zero": [(sparse(0.1), sparse(0.1)), (sparse(0.05), sparse(0.3))],
}


class Design(NamedTuple):
    shared: float  # the share of the first evaluation's starts that the second has too
    ratio: int = 1  # the second has this many times the episodes
    tasks: int = 1
    by_seed: float = 0  # the share of an episode's own luck that its seed has in every task


DESIGNS = {
    "paired": Design(1),
    "half of the starts shared": Design(0.5),
    "unpaired": Design(0),
    "unpaired, one five times the other": Design(0, ratio=5),
    "paired, 10 tasks": Design(1, tasks=10),
    "paired, 10 tasks that share each seed's luck": Design(1, tasks=10, by_seed=0.5),
}


def sample(
    policies: tuple[Policy, ...], design: Design, count: int, rng: np.random.Generator
) -> list[Array]:
    """(tasks, seeds) rewards of each policy. Half of the variance of luck is the start's."""
    offset = count - round(design.shared * count)
    shape = design.tasks, offset + design.ratio * count
    start, sides = rng.normal(size=shape), []
    for number, policy in enumerate(policies):
        own = np.sqrt(1 - design.by_seed) * rng.normal(size=shape)
        own += np.sqrt(design.by_seed) * rng.normal(size=shape[1])
        is_run = np.arange(shape[1]) >= offset if number else np.arange(shape[1]) < count
        sides.append(np.where(is_run, policy.reward((start + own) / np.sqrt(2)), np.nan))
    return sides


def estimates(
    pair: tuple[Policy, Policy], design: Design, count: int, repeats: int, seed: int = 0
) -> Iterator[DifferenceEstimate]:
    rng = np.random.default_rng([count, seed])
    for _ in range(repeats):
        sides = np.array(sample(pair, design, count, rng))
        task, seeds = np.indices(sides[0].shape).reshape(2, -1)
        rewards = RATE if pair[0].is_binary else Rewards(np.nanmin(sides), np.nanmax(sides), False)
        yield estimate(Starts(task, seeds, *sides.reshape(2, -1)), rewards)


def coverage(pair: tuple[Policy, Policy], design: Design, count: int, repeats: int) -> float:
    """Where there is no interval, nothing false is claimed."""
    truth = pair[1].mean - pair[0].mean
    intervals = (each.interval() for each in estimates(pair, design, count, repeats))
    return float(np.mean([not each or each[0] <= truth <= each[1] for each in intervals]))


def settled(pair: tuple[Policy, Policy], design: Design, count: int, repeats: int) -> list[float]:
    """The episodes asked for by unclear samples near the truth, and how often those settle it."""
    truth = pair[1].mean - pair[0].mean
    criteria = Criteria(RATE, RATE_MARGIN if pair[0].is_binary else None, TAIL)
    asked = [
        episodes_to_settle(each, criteria)
        for each in estimates(pair, design, count, repeats)
        if finding_of(each, criteria) == "unclear" and abs(each.mean - truth) < 0.15 * each.error
    ]
    needed = int(np.median([each for each in asked if each]))
    again = estimates(pair, design, needed, repeats, seed=1)
    return [needed, float(np.mean([finding_of(each, criteria) != "unclear" for each in again]))]


def false_findings(files: int, tasks: int, count: int, repeats: int) -> Array:
    """How often equal policies are said to differ: overall, and in a task of the second file."""
    rng, found = np.random.default_rng(files), []
    task, seed = (
        pl.Series(each).cast(pl.String) for each in np.indices((tasks, count)).reshape(2, -1)
    )
    for _ in range(repeats):
        sides = sample((coin(0.6),) * files, Design(1, tasks=tasks), count, rng)
        rows = {
            str(n): pl.DataFrame(
                {"task": task, "seed": seed, "reward": x.ravel(), "success": x.ravel() > 0}
            )
            for n, x in enumerate(sides)
        }
        given = Evaluations(rows, {}, "seed", "seed", None, [], [])
        pairs = compare_evaluations(given, "success", None).comparisons
        changes = [each.overall for each in pairs], pairs[0].tasks.values()
        found.append([any(c.finding in ("higher", "lower") for c in each) for each in changes])
    return np.asarray(np.mean(found, axis=0))


def main(repeats: int = 1_000) -> None:
    counts = 5, 10, 20, 50, 200
    print("The lowest coverage among each kind's policies, by the starts of a task.")
    print("| Reward | Design |", " | ".join(map(str, counts)), "|")
    for (kind, pairs), (name, design) in itertools.product(KINDS.items(), DESIGNS.items()):
        lowest = (min(coverage(pair, design, n, repeats) for pair in pairs) for n in counts)
        print(f"| {kind} | {name} |", " | ".join(f"{each:.1%}" for each in lowest), "|", flush=True)
    print("\n| Means | Design | Episodes asked for after 30 | Then settled |")
    pairs = [(coin(a), coin(b)) for a, b in ((0.5, 0.6), (0.5, 0.5), (0.9, 0.9 + 1 / 15))]
    pairs += [(normal(0, 1), normal(0.25, 1)), (lognormal(1), lognormal(1.3))]
    for pair, name in itertools.product(pairs, ("paired", "unpaired")):
        needed, share = settled(pair, DESIGNS[name], 30, repeats)
        print(f"| {pair[0].mean:.2f}, {pair[1].mean:.2f} | {name} | {needed:,} | {share:.0%} |")
    print("\n| Files of one policy | Tasks | Said to differ | A task said to differ |")
    for files, tasks in (2, 10), (5, 1), (10, 1):
        overall, in_a_task = false_findings(files, tasks, 50, repeats // 4)
        print(f"| {files} | {tasks} | {overall:.1%} | {in_a_task:.1%} |")


if __name__ == "__main__":
    tyro.cli(main)
