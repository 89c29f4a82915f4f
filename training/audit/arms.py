"""Compare the arms of an experiment: their configs, and their scores seed by seed."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from grpo_probe.text import shorten
from grpo_probe.training.audit import metrics
from grpo_probe.training.audit.results import Remark, remark
from grpo_probe.training.audit.runs import Run

_DIFFERS_ANYWAY = re.compile(r"(?:[._]seed|experiment_name|project_name|_dir|save_path)$")


def config_differences(runs: Sequence[Run]) -> Iterator[Remark]:
    """Each run is compared with the first of its arm, and each arm with the first arm."""
    runs = [run for run in runs if run.config]
    first_of_arm: dict[str, Run] = {}
    for run in runs:
        is_new_arm = first_of_arm.setdefault(run.arm, run) is run
        other = runs[0] if is_new_arm else first_of_arm[run.arm]
        names = [other.name, run.name]
        if differences := _differing_keys(other, run):
            yield remark("config", names, differences=differences, is_one_arm=not is_new_arm)
        elif is_new_arm and other is not run and other.logged_seed == run.logged_seed:
            yield remark("same-config", names)


def _differing_keys(a: Run, b: Run) -> dict[str, list[str]]:
    differences = {}
    for key in sorted(a.config.keys() | b.config.keys()):
        ours, theirs = (run.config.get(key, "unset") for run in (a, b))
        if ours != theirs and not _DIFFERS_ANYWAY.search(key):
            differences[key] = [shorten(ours), shorten(theirs)]
    return differences


def paired_differences(runs: Sequence[Run]) -> Iterator[Remark]:
    """Compare each arm with the first by seed, so that luck is not taken for a better method."""
    arms: dict[str, dict[int, Run]] = {}
    for run in runs:
        if run.seed is not None:
            arms.setdefault(run.arm, {}).setdefault(run.seed, run)
    names = list(arms)
    for name in names[1:]:
        baseline, other = arms[names[0]], arms[name]
        if max(len(baseline), len(other)) < 2:
            continue
        pairs = {seed: (baseline[seed], other[seed]) for seed in sorted(baseline) if seed in other}
        if figures := _differences(pairs):
            yield remark("paired-seeds", [names[0], name], **figures)
        if alone := sorted(baseline.keys() ^ other.keys()):
            yield remark("unpaired-seeds", [names[0], name], seeds=alone)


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
