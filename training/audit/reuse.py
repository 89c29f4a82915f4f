"""Find a reused batch: its logged statistics repeat exactly, more often than its epochs allow."""

import itertools
import math
from collections import Counter
from typing import TypeAlias

import numpy as np

from grpo_probe.training.audit import metrics
from grpo_probe.training.audit.outcomes import FEWEST_STEPS, Outcome, log_these
from grpo_probe.training.audit.runs import Run

Batch: TypeAlias = tuple[float, ...]
_BY_CHANCE, _NEARBY = 1e-3, 10
_LONGEST_CYCLE, _FEWEST_RETURNS = 64, 16


def batch_reuse(log: Run, epochs: int) -> Outcome:
    names = _logged_metrics(log)
    steps = sorted(set.intersection(*(set(log.metrics[name]) for name in names))) if names else []
    if len(steps) < FEWEST_STEPS:
        return log_these(metrics.REWARD[:3], metrics.LENGTH[:2])
    names = _independent({name: [log.metrics[name][step] for step in steps] for name in names})
    batches = {step: tuple(log.metrics[name][step] for name in names) for step in steps}
    runs = [(batch, list(run)) for batch, run in itertools.groupby(steps, batches.__getitem__)]
    chances = _chances_of_a_repeat([batch for batch, _ in runs])
    long = [(batch, run) for batch, run in runs if len(run) > epochs]
    # Every batch is served again, and many of them equally often.
    alike = max(Counter(len(run) for _, run in long).values(), default=0)
    is_routine = len(long) >= len(runs) - 1 and alike >= max(FEWEST_STEPS, len(long) / 2)
    unlikely = [
        (batch, run)
        for batch, run in long
        if is_routine
        or max(chances[batch], _share_nearby(batches, run)) ** (len(run) - epochs)
        < _BY_CHANCE / len(steps)
    ]
    # Round numbers also repeat when every episode succeeds, or fails, at the same length.
    if reused := [each for each in unlikely if not _may_be_saturated(log, names, *each)]:
        batch, run = max(reused, key=lambda each: len(each[1]))
        shown = ", ".join(f"{name} {value:.6g}" for name, value in zip(names, batch, strict=True))
        text = (
            f"Steps {run[0]}-{run[-1]} report one batch {len(run)} times ({shown}), and --epochs "
            f"is {epochs}."
        ) + f" There are {len(reused)} such stretches." * (len(reused) > 1)
        return "found", text, [run[0], run[-1]]
    if cycle := _cycle(batches, epochs):
        return cycle
    if metrics.FINGERPRINT in names and (returns := _returns(batches, names, epochs)):
        return returns
    if unlikely:
        return "cannot tell", f"Only round numbers repeat; log {metrics.FINGERPRINT} too.", []
    return "clear", f"No batch repeats beyond chance in {', '.join(names)}.", []


def _logged_metrics(log: Run) -> list[str]:
    telling = *metrics.REWARD, *metrics.REWARD_DETAILS, *metrics.LENGTH, *metrics.DATA
    known = [name for name in telling if name in log.metrics]
    if {"critic/score/mean", "critic/rewards/mean"} <= set(known):
        known.remove("critic/rewards/mean")  # its KL penalty changes even on a reused batch
    most = max((len(log.metrics[name]) for name in known), default=0)
    return [name for name in known if 2 * len(log.metrics[name]) > most]


def _independent(columns: dict[str, list[float]]) -> list[str]:
    """Leave out constants and copies, such as a return that is the success rate over again."""
    kept: list[str] = []
    for name, column in columns.items():
        if len(set(column)) > 1 and not any(_is_copy(column, columns[each]) for each in kept):
            kept.append(name)
    return kept or list(columns)


def _is_copy(column: list[float], original: list[float]) -> bool:
    """Whether it rises or falls with the original without exception, as a rounded multiple does."""
    pairs = np.array(sorted(set(zip(original, column, strict=True))))
    moves = np.diff(pairs[:, 1])
    is_monotone = bool((moves >= 0).all() or (moves <= 0).all())
    return is_monotone and len(pairs) == len(set(original)) > 2  # any two points lie on a line


def _may_be_saturated(log: Run, names: list[str], batch: Batch, steps: list[int]) -> bool:
    """Whether its values are round, or all of its episodes earn the same."""
    if metrics.FINGERPRINT in names:
        return False
    return log.metrics.get(metrics.REWARD_STD, {}).get(steps[0]) == 0 or all(
        math.isclose(value, round(value, 1), abs_tol=1e-7)
        for name, value in zip(names, batch, strict=True)
        if name != metrics.REWARD_PER_TICK  # a round return over a round length is not round
    )


def _chances_of_a_repeat(batches: list[Batch]) -> dict[Batch, float]:
    """The chance that a new batch logs the same values. It is higher for coarse, common values."""
    counts, total, coarseness = Counter(batches), len(batches), 1.0
    for column in np.array(batches).T:
        if (moves := np.abs(np.diff(column))).any():
            coarseness *= np.diff(np.unique(column)).min() / np.median(moves[moves > 0])
    collisions = sum(count * (count - 1) for count in counts.values()) / total**2
    least = max(collisions, min(coarseness, 1) / 2, (total + 1) ** -2)
    return {batch: max((count - 1) / total, least) for batch, count in counts.items()}


def _share_nearby(batches: dict[int, Batch], stretch: list[int]) -> float:
    """How common a stretch's values are on either side of it. Near a ceiling, they are common."""
    steps = list(batches)
    first = steps.index(stretch[0])
    nearby = steps[max(first - _NEARBY, 0) : first] + steps[first + len(stretch) :][:_NEARBY]
    return sum(batches[step] == batches[stretch[0]] for step in nearby) / (2 * _NEARBY)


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


def _returns(batches: dict[int, Batch], names: list[str], epochs: int) -> Outcome | None:
    """Find fingerprints that come back in no order, as from a replay buffer."""
    counts, at = Counter(batches.values()), names.index(metrics.FINGERPRINT)
    fingerprints = {batch[at] for batch in counts}
    statistics = {batch[:at] + batch[at + 1 :] for batch in counts}
    # New episodes from the same starts have the same fingerprint too, but other statistics.
    is_identity = len(fingerprints) == len(counts) and (
        len(names) == 1 or len(statistics) == len(counts)
    )
    steps = [step for step, batch in batches.items() if counts[batch] > epochs]
    if not steps or not is_identity or len(counts) < FEWEST_STEPS:
        return None
    text = (
        f"{len(batches)} steps used only {len(counts)} distinct batches. One was used "
        f"{max(counts.values())} times, and --epochs is {epochs}."
    )
    return "found", text, [steps[0], steps[-1]]
