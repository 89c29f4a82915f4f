"""Find a reused batch: its logged statistics repeat exactly, more often than its epochs allow."""

import itertools
import math
from collections import Counter
from typing import TypeAlias

import numpy as np

from grpo_probe.training.audit import logs
from grpo_probe.training.audit.outcomes import FEWEST_STEPS, Outcome, log_these

Batch: TypeAlias = tuple[float, ...]
_BY_CHANCE = 1e-3
_LONGEST_CYCLE, _FEWEST_RETURNS = 64, 16


def batch_reuse(arm: logs.Arm, epochs: int) -> Outcome:
    names = _telling_metrics(arm)
    steps = sorted(set.intersection(*(set(arm.metrics[name]) for name in names))) if names else []
    if len(steps) < FEWEST_STEPS:
        return log_these(logs.REWARDS[:3], logs.LENGTHS[:2])
    batches = {step: tuple(arm.metrics[name][step] for name in names) for step in steps}
    runs = [(batch, list(run)) for batch, run in itertools.groupby(steps, batches.__getitem__)]
    chances = _chances_of_a_repeat([batch for batch, _ in runs])
    long = [(batch, run) for batch, run in runs if len(run) > epochs]
    unlikely = [
        (batch, run)
        for batch, run in long
        if len(long) >= max(FEWEST_STEPS, len(runs) - 1)  # every batch is served again
        or (len(run) - epochs) * math.log(chances[batch]) < math.log(_BY_CHANCE / len(steps))
    ]
    # Round numbers also repeat when every episode succeeds, or fails, at the same length.
    if reused := [each for each in unlikely if logs.DATA[0] in names or not _is_round(each[0])]:
        batch, run = max(reused, key=lambda each: len(each[1]))
        shown = ", ".join(f"{name} {value:.6g}" for name, value in zip(names, batch, strict=True))
        text = (
            f"Steps {run[0]}-{run[-1]} report one batch {len(run)} times ({shown}), and --epochs "
            f"is {epochs}. Stretches like it: {len(reused)}."
        )
        return "found", text, [run[0], run[-1]]
    if cycle := _cycle(batches, epochs):
        return cycle
    if unlikely:
        return "cannot tell", f"Only round numbers repeat; log {logs.DATA[1]} too.", []
    return "clear", f"No batch repeats beyond chance in {', '.join(names)}.", []


def _telling_metrics(arm: logs.Arm) -> list[str]:
    known = [name for name in (*logs.REWARDS, *logs.LENGTHS, *logs.DATA) if name in arm.metrics]
    if {"critic/score/mean", "critic/rewards/mean"} <= set(known):
        known.remove("critic/rewards/mean")  # its KL penalty changes even on a reused batch
    most = max((len(arm.metrics[name]) for name in known), default=0)
    return [name for name in known if 2 * len(arm.metrics[name]) > most]


def _is_round(batch: Batch) -> bool:
    return all(math.isclose(value, round(value, 1), abs_tol=1e-7) for value in batch)


def _chances_of_a_repeat(batches: list[Batch]) -> dict[Batch, float]:
    """The chance that a new batch logs the same values. It is higher for coarse, common values."""
    counts, total, coarseness = Counter(batches), len(batches), 1.0
    for column in np.array(batches).T:
        if (moves := np.abs(np.diff(column))).any():
            coarseness *= np.diff(np.unique(column)).min() / np.median(moves[moves > 0])
    collisions = sum(count * (count - 1) for count in counts.values()) / total**2
    least = max(collisions, min(coarseness, 1) / 2, (total + 1) ** -2)
    return {batch: max((count - 1) / total, least) for batch, count in counts.items()}


def _cycle(batches: dict[int, Batch], epochs: int) -> Outcome | None:
    """Find a few batches that are served in a cycle, over and over."""
    steps, seen = list(batches), list(batches.values())
    for period in range(2, _LONGEST_CYCLE):
        returns = [seen[n - period] == seen[n] != seen[n - 1] for n in range(period, len(seen))]
        first = 0
        for is_return, stretch in itertools.groupby(returns):
            count = len(list(stretch))
            if is_return and count >= max(_FEWEST_RETURNS, epochs * period):
                span = [steps[first], steps[first + period + count - 1]]
                text = f"Steps {span[0]}-{span[1]} go round the same {period} batches."
                return "found", text, span
            first += count
    return None
