"""Compare arms seed by seed, so that a lucky seed is not taken for a better method."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from grpo_probe.training.audit import metrics
from grpo_probe.training.audit.results import (
    Remark,
    remark,
)
from grpo_probe.training.audit.runs import Run


def paired_differences(runs: Sequence[Run]) -> Iterator[Remark]:
    """Each arm is compared with the first, if either ran several seeds."""
    arms: dict[str, dict[int, Run]] = {}
    for run in runs:
        if run.seed is not None:
            arms.setdefault(run.arm, {}).setdefault(run.seed, run)
    for name in list(arms)[1:]:
        first = next(iter(arms))
        baseline, other = arms[first], arms[name]
        if max(len(baseline), len(other)) < 2:
            continue
        pairs = {seed: (baseline[seed], other[seed]) for seed in sorted(baseline) if seed in other}
        if figures := _differences(pairs):
            yield remark("paired-seeds", [first, name], **figures)
        if alone := sorted(baseline.keys() ^ other.keys()):
            yield remark("unpaired-seeds", [first, name], seeds=alone)


def _differences(pairs: dict[int, tuple[Run, Run]]) -> dict[str, Any] | None:
    """Each pair's final difference, in the first score that all the runs logged at one step."""
    runs = [run for pair in pairs.values() for run in pair]
    if not runs:
        return None
    named = runs[0].named_score
    for name in [named] if named else [*runs[0].evaluations, *metrics.TRAINING_SCORE]:
        steps = sorted(set.intersection(*(set(run.series(name)) for run in runs)))
        if not steps:
            continue
        # One batch's reward is noisy, so the last tenth of the training is averaged.
        last = steps[-1:] if name in runs[0].evaluations else steps[-max(1, len(steps) // 10) :]
        by_seed = {
            seed: float(np.mean([b.metrics[name][step] - a.metrics[name][step] for step in last]))
            for seed, (a, b) in pairs.items()
        }
        return {"metric": name, "over": [last[0], last[-1]], "by_seed": by_seed}
    return None
