"""Find a reused batch: its logged statistics repeat exactly, more often than its epochs allow."""

import itertools
import math
from collections import Counter
from typing import TypeAlias

import numpy as np

from grpo_probe.training.audit import metrics
from grpo_probe.training.audit.results import FEWEST_STEPS, CheckResult, cannot_tell, clear, found
from grpo_probe.training.audit.runs import Run

Batch: TypeAlias = tuple[float, ...]
_BY_CHANCE = 1e-3
_NEARBY = 10  # steps
_LONGEST_CYCLE = 64
_FEWEST_RETURNS = 16


def batch_reuse(run: Run, epochs: int) -> CheckResult:
    """Whether a batch is served again: in a row, in a cycle, or in no order."""
    names = _logged_metrics(run)
    steps = sorted(set.intersection(*(set(run.metrics[name]) for name in names))) if names else []
    if len(steps) < FEWEST_STEPS:
        wanted = [(metrics.REWARD[0], metrics.REWARD[2]), metrics.LENGTH[:2]]
        return cannot_tell("metrics-unlogged", wanted=wanted)
    names = _independent({name: [run.metrics[name][step] for step in steps] for name in names})
    batches = {step: tuple(run.metrics[name][step] for name in names) for step in steps}
    unlikely = _unlikely_stretches(batches, epochs)
    # Round numbers also repeat when every episode succeeds, or fails, at the same length.
    reused = [each for each in unlikely if not _may_be_saturated(run, names, each[0])]
    if reused:
        longest = max(reused, key=len)
        return found(
            "batch-repeats",
            steps=[longest[0], longest[-1]],
            times=len(longest),
            values=dict(zip(names, batches[longest[0]], strict=True)),
            epochs=epochs,
            stretches=len(reused),
        )
    if result := _cycle(batches, epochs) or _returns(batches, names, epochs):
        return result
    return cannot_tell("batches-are-round") if unlikely else clear("batches-are-fresh", names=names)


def _unlikely_stretches(batches: dict[int, Batch], epochs: int) -> list[list[int]]:
    """The steps of each stretch that logs the same values for longer than chance would."""
    stretches = [list(steps) for _, steps in itertools.groupby(batches, batches.__getitem__)]
    long = [steps for steps in stretches if len(steps) > epochs]
    alike = max(Counter(map(len, long)).values(), default=0)
    if len(long) >= len(stretches) - 1 and alike >= max(FEWEST_STEPS, len(long) / 2):
        return long  # Every batch is served again, and many of them equally often.
    chances = _chances_of_a_repeat([batches[steps[0]] for steps in stretches])
    unlikely = []
    for steps in long:
        chance = max(chances[batches[steps[0]]], _share_nearby(batches, steps))
        if chance ** (len(steps) - epochs) < _BY_CHANCE / len(batches):
            unlikely.append(steps)
    return unlikely


def _logged_metrics(run: Run) -> list[str]:
    telling = *metrics.REWARD, *metrics.REWARD_DETAILS, *metrics.LENGTH, *metrics.DATA
    known = [name for name in telling if name in run.metrics]
    if {"critic/score/mean", "critic/rewards/mean"} <= set(known):
        known.remove("critic/rewards/mean")  # its KL penalty changes even on a reused batch
    most = max((len(run.metrics[name]) for name in known), default=0)
    return [name for name in known if 2 * len(run.metrics[name]) > most]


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


def _may_be_saturated(run: Run, names: list[str], step: int) -> bool:
    """Whether a step's values are round, or all of its episodes earn the same."""
    if metrics.FINGERPRINT in names:
        return False
    # A round return over a round length is not round.
    values = [run.metrics[name][step] for name in names if name != metrics.REWARD_PER_TICK]
    are_round = all(math.isclose(value, round(value, 1), abs_tol=1e-7) for value in values)
    return are_round or run.series(metrics.REWARD_STD).get(step) == 0


def _chances_of_a_repeat(batches: list[Batch]) -> dict[Batch, float]:
    """The chance that a new batch logs the same values. It is higher for coarse, common values."""
    counts = Counter(batches)
    total = len(batches)
    coarseness = 1.0
    for column in np.array(batches).T:
        moves = np.abs(np.diff(column))
        if moves.any():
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


def _cycle(batches: dict[int, Batch], epochs: int) -> CheckResult | None:
    """Find a few batches that are served in a cycle, over and over."""
    steps, seen = list(batches), list(batches.values())
    for period in range(2, _LONGEST_CYCLE):
        returns = [seen[n - period] == seen[n] != seen[n - 1] for n in range(period, len(seen))]
        first = 0
        for is_return, stretch in itertools.groupby(returns):
            count = len(list(stretch))
            if is_return and count >= max(_FEWEST_RETURNS, epochs * period):
                span = [steps[first], steps[first + period + count - 1]]
                return found("batches-cycle", steps=span, period=period)
            first += count
    return None


def _returns(batches: dict[int, Batch], names: list[str], epochs: int) -> CheckResult | None:
    """Find fingerprints that come back in no order, as from a replay buffer."""
    if metrics.FINGERPRINT not in names:
        return None
    counts = Counter(batches.values())
    at = names.index(metrics.FINGERPRINT)
    fingerprints = {batch[at] for batch in counts}
    statistics = {batch[:at] + batch[at + 1 :] for batch in counts}
    # New episodes from the same starts have the same fingerprint too, but other statistics.
    is_identity = len(fingerprints) == len(counts) and (
        len(names) == 1 or len(statistics) == len(counts)
    )
    steps = [step for step, batch in batches.items() if counts[batch] > epochs]
    if not steps or not is_identity or len(counts) < FEWEST_STEPS:
        return None
    return found(
        "batches-return",
        steps=[steps[0], steps[-1]],
        batches=len(batches),
        distinct=len(counts),
        times=max(counts.values()),
        epochs=epochs,
    )
