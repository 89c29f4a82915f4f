"""Collect groups with the probe's own runner, and score their calls again."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from grpo_probe.arrays import stack
from grpo_probe.decoders.settings import Decoder
from grpo_probe.policies import scores
from grpo_probe.policies.protocols import Policy
from grpo_probe.probe.rollout.episode import Episode
from grpo_probe.sim.start import Start
from grpo_probe.training.grpo.update import Attempt, Call, Score

_FIRST_HELD_OUT_SEED = 1_000_000
_FIRST_TRAINING_SEED = 2_000_000


def held_out_starts(count: int) -> list[Start]:
    return [Start(_FIRST_HELD_OUT_SEED + number) for number in range(count)]


def training_starts(data_seed: int, step: int, groups: int) -> list[Start]:
    """No seed comes twice in a run or is held out, and all stay under 2**31, as some envs need."""
    first = _FIRST_TRAINING_SEED + int(np.random.default_rng(data_seed).integers(2**30))
    return [Start(first + step * groups + group) for group in range(groups)]


def as_groups(episodes: Iterable[Episode]) -> list[list[Attempt]]:
    """In key order. Broken episodes are left out, and so is a group left with under two."""
    ordered = sorted(episodes, key=lambda episode: episode.job.key)
    attempts = [_attempt(episode) for episode in ordered if episode.row()["reward"] is not None]
    groups = [list(each) for _, each in itertools.groupby(attempts, lambda each: each.start)]
    return [group for group in groups if len(group) >= 2]


def _attempt(episode: Episode) -> Attempt:
    calls, row = [], episode.row()
    for timestep, chunk in zip(episode.timesteps, episode.chunks, strict=False):
        assert chunk.sample is not None and chunk.drawn is not None and chunk.log_prob is not None
        calls.append(Call(timestep.observation, chunk.sample, chunk.drawn, chunk.log_prob))
    return Attempt(episode.job.start, row["draw"], row["reward"], row["success"], calls)


def scorer(policy: Policy, decoder: Decoder) -> Score:
    def score(calls: Sequence[Call]) -> Tensor:
        observations, samples, drawn, _ = map(stack, zip(*calls, strict=True))
        tensors = torch.from_numpy(samples), torch.from_numpy(drawn)
        return scores.log_probs(policy, decoder, observations, *tensors)

    return score
