"""Find a data seed that did not arrive: runs whose seeds differ see the same data."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from grpo_probe.training.audit import metrics
from grpo_probe.training.audit.results import (
    FEWEST_STEPS,
    CheckResult,
    Remark,
    cannot_tell,
    clear,
    found,
    remark,
)
from grpo_probe.training.audit.runs import Run

_MOST_STEPS = 0.9


class _Match(NamedTuple):
    """How the data of two runs compare in one metric. Without `steps`, they differ."""

    metric: str
    steps: tuple[int, int] | None = None  # the first and the last with the same value
    same: int = 0
    compared: int = 0
    first_value: float | None = None


def data_seed(runs: Sequence[Run]) -> list[tuple[list[str], CheckResult]]:
    """Each pair of runs that shows the fault, or else one result, with the runs that it is for."""
    pairs = [(a, b) for a, b in itertools.combinations(runs, 2) if not _share_a_seed(a, b)]
    results = [([a.name, b.name], _seed_arrived(a, b)) for a, b in pairs]
    faults = [(names, each) for names, each in results if each.status == "found"]
    doubts = [(names, each) for names, each in results if each.status == "cannot tell"]
    of_all = results[0][1] if results else cannot_tell("one-data-seed")
    return faults or doubts[:1] or [([run.name for run in runs], of_all)]


def shared_seeds(runs: Sequence[Run]) -> Iterator[Remark]:
    """Remark on runs that see the same data when they may, or other data when they should not."""
    told: set[str] = set()
    for a, b in itertools.combinations(runs, 2):
        if _seeds_differ(a, b) or b.name in told:
            continue
        match = _compare_data(a, b)
        if match is not None and (match.steps or _share_a_seed(a, b)):
            told.add(b.name)
            yield remark("shared-seed", [a.name, b.name], seed=a.seed, match=match._asdict())


def _seeds_differ(a: Run, b: Run) -> bool:
    claims = (a.seed, b.seed), (a.logged_seed, b.logged_seed)
    return any(None not in pair and pair[0] != pair[1] for pair in claims)


def _share_a_seed(a: Run, b: Run) -> bool:
    return None not in (a.seed, b.seed) and not _seeds_differ(a, b)


def _seed_arrived(a: Run, b: Run) -> CheckResult:
    match = _compare_data(a, b)
    if match is None:
        if _seeds_differ(a, b) and a.logged_seed is not None and a.logged_seed == b.logged_seed:
            return found("data-seed-not-logged", named=[a.seed, b.seed], logged=a.logged_seed)
        return cannot_tell("metrics-unlogged", wanted=[metrics.DATA[::-1]])
    if not match.steps:
        return clear("data-differ", **match._asdict())
    if _seeds_differ(a, b):
        return found("data-seed-lost", **match._asdict())
    return cannot_tell("data-seeds-unnamed")


def _compare_data(a: Run, b: Run) -> _Match | None:
    """The best evidence on whether two runs see the same data, which need not be a fault."""
    for name in metrics.DATA:
        if match := _same_values(a, b, name):
            return match
    if match := _same_prompt_tokens(a, b):
        return match
    for name in *metrics.TRAINING_SCORE, *metrics.LENGTH:
        match = _same_values(a, b, name)
        if match and match.steps:  # these can differ on the same data
            return match
    return None


def _same_values(a: Run, b: Run, name: str) -> _Match | None:
    ours, theirs = a.series(name), b.series(name)
    steps = [step for step in ours if step in theirs]
    if len({ours[step] for step in steps}) < FEWEST_STEPS:
        return None
    same = [step for step in steps if ours[step] == theirs[step]]
    counts = Counter(ours[step] for step in same)
    # Any two runs agree while they sit at the ceiling, so the commonest value counts once.
    free = max(counts.values(), default=1) - 1
    if len(counts) < FEWEST_STEPS or len(same) - free < _MOST_STEPS * (len(steps) - free):
        return _Match(name)
    return _Match(name, (same[0], same[-1]), len(same), len(steps), ours[same[0]])


def _same_prompt_tokens(a: Run, b: Run) -> _Match | None:
    """TRL logs no prompt length, but its count of tokens rises by prompts + n × mean completion.

    It does not log n either. If two runs have the same prompts, one whole n explains all the
    differences between their rises.
    """
    ours, theirs = _token_rises(a), _token_rises(b)
    spans = [span for span in ours if span in theirs]
    if len(spans) < FEWEST_STEPS:
        return None
    both = np.array([[run[span] for span in spans] for run in (ours, theirs)])
    rises, lengths = both[..., 0], both[..., 1]  # each is (run, step)
    gaps = lengths[0] - lengths[1]
    ratios = np.sort((rises[0] - rises[1])[gaps != 0] / gaps[gaps != 0])
    completions = max(np.round(ratios[len(ratios) // 2]), 0) if len(ratios) else 0
    prompts = rises - completions * lengths
    slack = 0.5 + 1e-6 * rises.max()  # the mean length is a 32-bit float
    is_same = np.abs(prompts[0] - prompts[1]) < slack
    if is_same.mean() < 1 / 3:
        return _Match(metrics.TOKENS_SO_FAR)
    kinds = 1 + (np.diff(np.sort(prompts[0][is_same])) > slack).sum()
    if is_same.mean() < _MOST_STEPS or kinds < FEWEST_STEPS:  # prompts of one length prove nothing
        return None
    same = [step for (_, step), each in zip(spans, is_same, strict=True) if each]
    first_value = round(prompts[0][is_same][0])
    return _Match(metrics.TOKENS_SO_FAR, (same[0], same[-1]), len(same), len(spans), first_value)


def _token_rises(run: Run) -> dict[tuple[int, int], tuple[float, float]]:
    """The new tokens and the mean completion length, between one logged step and the next."""
    tokens = {0: 0.0} | run.series(metrics.TOKENS_SO_FAR)
    lengths = run.series(metrics.COMPLETION_LENGTH)
    return {
        (before, step): (tokens[step] - tokens[before], lengths[step])
        for before, step in itertools.pairwise(tokens)
        if step in lengths
    }
