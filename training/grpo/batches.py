"""Collect groups with the probe's own runner, and score their calls again."""

import itertools
from collections.abc import Iterable, Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor

from grpo_probe.arrays import stack
from grpo_probe.decoders import flow, noise
from grpo_probe.decoders.settings import Decoder
from grpo_probe.policies import scores
from grpo_probe.policies.protocols import FlowHead, Policy
from grpo_probe.probe.rollout.episode import Episode
from grpo_probe.training.grpo.update import Attempt, Call, Score


def as_groups(episodes: Iterable[Episode]) -> list[list[Attempt]]:
    """In key order. Broken episodes are left out, and so is a group left with under two."""
    ordered = sorted(episodes, key=lambda episode: episode.job.key)
    attempts = [_attempt(episode) for episode in ordered if episode.row()["reward"] is not None]
    groups = [list(each) for _, each in itertools.groupby(attempts, lambda each: each.start)]
    return [group for group in groups if len(group) >= 2]


def _attempt(episode: Episode) -> Attempt:
    calls, row = [], episode.row()
    for replan, chunk in enumerate(episode.chunks):
        assert chunk.sample is not None
        # An ODE has no terms of its own. FPO gives it some, in `with_flow_matching_terms`.
        drawn = np.zeros(0, bool) if chunk.drawn is None else chunk.drawn
        log_prob = np.zeros(0) if chunk.log_prob is None else chunk.log_prob
        observation = episode.timesteps[replan].observation
        calls.append(Call(observation, chunk.sample, drawn, log_prob, episode.key(replan)))
    return Attempt(episode.job.start, row["draw"], row["reward"], row["success"], calls)


def log_prob_scorer(policy: Policy, decoder: Decoder) -> Score:
    def score(calls: Sequence[Call]) -> Tensor:
        observations = stack([call.observation for call in calls])
        samples = torch.from_numpy(np.stack([call.sample for call in calls]))
        drawn = torch.from_numpy(np.stack([call.drawn for call in calls]))
        return scores.log_probs(policy, decoder, observations, samples, drawn)

    return score


def flow_matching_scorer(policy: Policy, decoder: Decoder) -> Score:
    """FPO's stand-in for a log-prob: minus the flow-matching loss of the chunk that was sampled.

    Each call has one time on the sampler's grid and one noise, which follow from its key.
    """
    head = cast(FlowHead, policy)

    def score(calls: Sequence[Call]) -> Tensor:
        streams = [noise.stream(call.key, noise.Domain.FLOW_MATCHING) for call in calls]
        steps = np.array([stream.integers(decoder.steps) for stream in streams])
        noises = np.stack([each.standard_normal(head.noise_shape, np.float32) for each in streams])
        chunks = np.stack([call.sample[-1] for call in calls])
        losses = torch.zeros(len(calls), dtype=torch.float64)
        for step in np.unique(steps).tolist():  # a head takes one time for a whole batch
            rows = np.flatnonzero(steps == step)
            context = head.encode(stack([calls[row].observation for row in rows.tolist()]))
            pair = torch.from_numpy(chunks[rows]), torch.from_numpy(noises[rows])
            t = flow.grid_time(step, decoder.steps)
            losses[rows] = scores.flow_matching_loss(head, context, *pair, t).double()
        return -losses[:, None]

    return score


def with_flow_matching_terms(
    groups: list[list[Attempt]], score: Score, micro_batch: int
) -> list[list[Attempt]]:
    """Make each call one term, and record its score. The head must have the sampler's weights."""
    calls = [call for group in groups for attempt in group for call in attempt.calls]
    with torch.no_grad():
        parts = [score(calls[n : n + micro_batch]) for n in range(0, len(calls), micro_batch)]
    recorded = (row for part in parts for row in part.numpy())

    def as_one_term(call: Call) -> Call:
        return call._replace(drawn=np.ones(1, bool), log_prob=next(recorded))

    return [[a._replace(calls=list(map(as_one_term, a.calls))) for a in group] for group in groups]
