"""Turn the engine's episodes into groups, and score their calls by a method's objective."""

import itertools
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from grpo_probe.arrays import Array, take
from grpo_probe.policies.chunk import Calls
from grpo_probe.policies.sampling import SampledHead
from grpo_probe.probe.methods.method import Method
from grpo_probe.probe.rollout.engine import Result
from grpo_probe.training.grpo.update import Score, Trajectory, scores_of


class GroupRewards(NamedTuple):
    means: Array  # (groups,)
    stds: Array  # (groups,), exactly 0 for a flat group
    success: float | None

    @property
    def error_of_the_mean(self) -> float | None:
        groups = len(self.means)
        return float(self.means.std(ddof=1) / np.sqrt(groups)) if groups > 1 else None


def group_rewards(results: Iterable[Result]) -> GroupRewards:
    """The mean and std of each group's rewards, and the success rate of them all."""
    groups = _sound_groups(results)
    rewards = [[each.row["reward"] for each in group] for group in groups]
    outcomes = [each.row["success"] for group in groups for each in group]
    return GroupRewards(
        np.array([np.mean(each) for each in rewards]),
        np.array([np.std(each) if np.ptp(each) > 0 else 0.0 for each in rewards]),
        None if set(outcomes) <= {None} else outcomes.count(True) / len(outcomes),
    )


def as_groups(results: Iterable[Result]) -> list[list[Trajectory]]:
    """The groups to learn from, of results that came with their calls."""
    return [list(map(_as_trajectory, group)) for group in _sound_groups(results)]


def _as_trajectory(result: Result) -> Trajectory:
    assert result.calls is not None
    job, row = result.job, result.row
    return Trajectory(job.start, job.draw, row["reward"], row["success"], result.calls)


def _sound_groups(results: Iterable[Result]) -> list[list[Result]]:
    """The groups in key order, without broken episodes or a group that is left with under two."""
    sound = [each for each in results if each.row["reward"] is not None]
    sound.sort(key=lambda result: result.job.key)
    groups = [list(each) for _, each in itertools.groupby(sound, lambda each: each.job.start)]
    return [group for group in groups if len(group) >= 2]


def scorer(head: SampledHead, method: Method) -> Score:
    """A function that gives the objective of each term of some calls, under the present weights."""

    def score(calls: Calls) -> Tensor:
        has_step = method.trained_steps(head, calls)
        parts: dict[bytes, tuple[Calls, Any]] = {}  # by the rows that they are, with their context
        total = torch.zeros((), dtype=torch.float64)
        for step in np.flatnonzero(has_step.any(axis=0)).tolist():
            rows = np.flatnonzero(has_step[:, step])  # a head takes one step for a whole batch
            if rows.tobytes() not in parts:
                some = calls if len(rows) == len(calls) else take(calls, rows)
                parts[rows.tobytes()] = some, head.contexts_of(some)()
            some, context = parts[rows.tobytes()]
            terms = method.objective(head, context, some, step)(some.chunks).cpu().double()
            spread_out = terms.new_zeros((len(calls), terms.shape[1]))
            total = total + spread_out.index_copy(0, torch.from_numpy(rows), terms)
        return total

    return score


def with_recorded_scores(
    groups: list[list[Trajectory]], score: Score, micro_batch: int
) -> list[list[Trajectory]]:
    """Make each call one term, and record its score. The head must have the sampler's weights."""
    parts = [trajectory.calls for group in groups for trajectory in group]
    ends = np.cumsum(list(map(len, parts)))
    recorded = iter(np.split(scores_of(parts, score, micro_batch).numpy(), ends[:-1]))

    def as_one_term(calls: Calls) -> Calls:
        chunks = replace(
            calls.chunks, drawn=np.ones((len(calls), 1), bool), log_prob=next(recorded)
        )
        return replace(calls, chunks=chunks)

    return [[each._replace(calls=as_one_term(each.calls)) for each in group] for group in groups]
