"""Turn the engine's episodes into groups, and score their calls by a method's objective."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from grpo_probe.arrays import Array
from grpo_probe.policies.chunk import Call
from grpo_probe.policies.sampling import SampledHead
from grpo_probe.probe.methods.method import Method
from grpo_probe.probe.rollout.engine import Result
from grpo_probe.training.grpo.update import Score, Trajectory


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
    groups = as_groups(results)
    rewards = [[trajectory.reward for trajectory in group] for group in groups]
    outcomes = [trajectory.success for group in groups for trajectory in group]
    return GroupRewards(
        np.array([np.mean(each) for each in rewards]),
        np.array([np.std(each) if np.ptp(each) > 0 else 0.0 for each in rewards]),
        None if set(outcomes) <= {None} else outcomes.count(True) / len(outcomes),
    )


def as_groups(results: Iterable[Result]) -> list[list[Trajectory]]:
    """The groups in key order, without broken episodes or a group that is left with under two."""
    trajectories = [
        Trajectory(
            each.job.start, each.job.draw, each.row["reward"], each.row["success"], each.calls
        )
        for each in sorted(results, key=lambda result: result.job.key)
        if each.row["reward"] is not None
    ]
    groups = [list(each) for _, each in itertools.groupby(trajectories, lambda each: each.start)]
    return [group for group in groups if len(group) >= 2]


def scorer(head: SampledHead, method: Method) -> Score:
    """A function that gives the objective of each term of some calls, under the present weights."""

    def score(calls: Sequence[Call]) -> Tensor:
        rows_of: dict[int, list[int]] = {}  # a head takes one step for a whole batch
        for row, call in enumerate(calls):
            for step in method.trained_steps(head, call):
                rows_of.setdefault(step, []).append(row)
        contexts: dict[tuple[int, ...], Any] = {}
        total = torch.zeros((), dtype=torch.float64)
        for step, rows in sorted(rows_of.items()):
            some = [calls[row] for row in rows]
            if tuple(rows) not in contexts:
                contexts[tuple(rows)] = head.contexts_of(some)()
            objective = method.objective(head, contexts[tuple(rows)], some, step)
            terms = objective([call.chunk for call in some]).cpu().double()
            spread_out = terms.new_zeros((len(calls), terms.shape[1]))
            total = total + spread_out.index_copy(0, torch.tensor(rows), terms)
        return total

    return score


def with_recorded_scores(
    groups: list[list[Trajectory]], score: Score, micro_batch: int
) -> list[list[Trajectory]]:
    """Make each call one term, and record its score. The head must have the sampler's weights."""
    calls = [call for group in groups for trajectory in group for call in trajectory.calls]
    with torch.no_grad():
        parts = [score(calls[n : n + micro_batch]) for n in range(0, len(calls), micro_batch)]
    recorded = (row for part in parts for row in part.numpy())

    def as_one_term(call: Call) -> Call:
        chunk = replace(call.chunk, drawn=np.ones(1, bool), log_prob=next(recorded))
        return call._replace(chunk=chunk)

    return [
        [each._replace(calls=list(map(as_one_term, each.calls))) for each in group]
        for group in groups
    ]
