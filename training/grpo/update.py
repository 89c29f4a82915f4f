"""One update, from a batch of scored groups to new weights.

A term is one sampled token, SDE step or Gaussian tick that acts. Under a method whose objective is
no log-prob, it is one policy call, and that objective takes the log-prob's place.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from grpo_probe.arrays import Array, concatenate
from grpo_probe.policies.chunk import Calls, rows_among
from grpo_probe.policies.devices import repeatably
from grpo_probe.policies.memory import BatchSize
from grpo_probe.probe.analysis.measure import statistics
from grpo_probe.probe.analysis.measure.presets import (
    RLPR_DECAY,
    advantages,
    in_success_band,
    passes_rlpr,
)
from grpo_probe.probe.trainers import PRESETS
from grpo_probe.sim.start import Start
from grpo_probe.training.grpo.settings import Normaliser, TrainSettings

_MOST_GRADIENT_NORM = 1.0
_MOST_LOG_RATIO = 20.0


class Trajectory(NamedTuple):
    start: Start
    draw: int
    reward: float
    success: bool | None
    calls: Calls

    @property
    def terms(self) -> int:
        return int(self.calls.chunks.terms.sum())


Batch: TypeAlias = list[tuple[Trajectory, float]]  # each with its advantage
Score: TypeAlias = Callable[[Calls], Tensor]  # the learner's (calls, positions) log-probs


@dataclass
class UpdateStats:
    used: list[tuple[Start, int]] = field(default_factory=list)  # a start and draw for each use
    terms: int = 0
    clipped: int = 0
    losses: list[float] = field(default_factory=list)
    sampler_kl: float | None = None  # between the sampler and the learner, before any step


def with_advantages(
    groups: Sequence[Sequence[Trajectory]],
    settings: TrainSettings,
    mean_std: float | None,
    rng: np.random.Generator,
) -> tuple[Batch, float | None]:
    """The kept groups' trajectories with their advantages, and the running mean std of RLPR."""
    preset = PRESETS[settings.preset]
    trajectories = [each for group in groups for each in group]
    index = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    rewards = np.array([each.reward for each in trajectories])
    values = advantages(rewards, index, preset)
    stds = statistics.group_stds(rewards, index)
    if settings.shuffle_advantages:
        values = values[np.lexsort((rng.random(len(values)), index))]
    past = stds.mean() if mean_std is None else mean_std
    mean_std = float(RLPR_DECAY * past + (1 - RLPR_DECAY) * stds.mean())
    kept = np.ones(len(groups), bool)
    if preset.success_band:
        successes = np.array([bool(each.success) for each in trajectories], dtype=float)
        kept &= in_success_band(statistics.group_means(successes, index))
    if settings.rlpr_filter:
        kept &= passes_rlpr(stds, mean_std)
    rows = zip(trajectories, values.tolist(), kept[index], strict=True)
    return [(trajectory, value) for trajectory, value, keep in rows if keep], mean_std


def term_weights(lengths: Array, normaliser: Normaliser) -> Array:
    """The weight in the loss of each term of each episode, from the episodes' numbers of terms."""
    if normaliser == "token-mean":
        return np.full(len(lengths), 1 / lengths.sum())
    if normaliser == "episode-mean":
        return np.asarray(1 / (len(lengths) * lengths))
    return np.full(len(lengths), 1 / len(lengths))


def clipped_objective(
    learner: Tensor, sampler: Tensor, proximal: Tensor, advantage: Tensor, settings: TrainSettings
) -> tuple[Tensor, Tensor]:
    """Each term's objective, and whether the clip cut off its gradient.

    Without TIS, `proximal` is the sampler. With it, it is the learner as the update began: the
    ratio to the sampler is split there, and the part that lag caused is truncated, not clipped.
    """
    ratio = (learner - proximal).clamp(max=_MOST_LOG_RATIO).exp()
    plain = ratio * advantage
    limited = ratio.clamp(1 - settings.clip_low, 1 + settings.clip_high) * advantage
    correction = (proximal - sampler).exp().clamp(max=settings.tis_cap or 1.0)
    return correction * torch.minimum(plain, limited), limited < plain


def scores_of(parts: Sequence[Calls], score: Score, micro_batch: int) -> Tensor:
    """The scores of all these calls, with no gradient."""
    count = sum(map(len, parts))
    batches = np.split(np.arange(count), range(micro_batch, count, micro_batch))
    with torch.no_grad():
        return torch.cat([score(rows_among(parts, rows)) for rows in batches])


def _of_whole_calls(score: Score) -> Score:
    """A score with one position, which is the sum of a call's terms."""

    def summed(calls: Calls) -> Tensor:
        return score(calls).where(torch.from_numpy(calls.chunks.terms), 0.0).sum(1, keepdim=True)

    return summed


def update(
    batch: Batch,
    score: Score,
    optimiser: torch.optim.Optimizer,
    settings: TrainSettings,
    rng: np.random.Generator,
    self_imitation: float = 0.0,
    micro_batch: BatchSize | None = None,
) -> UpdateStats:
    """Take the clipped optimiser steps of one batch, over its epochs and minibatches."""
    stats, size = UpdateStats(), micro_batch or BatchSize(settings.micro_batch or 1)
    parameters = [each for group in optimiser.param_groups for each in group["params"]]
    loss = _Loss(batch, score, settings, self_imitation, size)

    def gradient(episodes: Array, calls_at_once: int) -> _Tally:
        optimiser.zero_grad()
        return loss.backward(episodes, calls_at_once)

    for _ in range(settings.epochs):
        order = rng.permutation(len(batch))
        for episodes in np.array_split(order, min(settings.minibatches, len(batch))):
            tally = repeatably(partial(size.run, partial(gradient, episodes)))
            torch.nn.utils.clip_grad_norm_(parameters, _MOST_GRADIENT_NORM, error_if_nonfinite=True)
            optimiser.step()
            stats.used += [(batch[each][0].start, batch[each][0].draw) for each in episodes]
            stats.terms += len(tally.log_ratios)
            stats.clipped += tally.clipped
            stats.losses.append(tally.loss)
            if stats.sampler_kl is None:
                shift = tally.log_ratios.clamp(max=_MOST_LOG_RATIO)
                stats.sampler_kl = float((shift.expm1() - shift).mean())
    return stats


class _Tally(NamedTuple):
    """Of one minibatch."""

    loss: float
    clipped: int
    log_ratios: Tensor  # (terms,) of the learner to the sampler


class _Loss:
    """The clipped loss of a batch. Its tensors have a row for each policy call."""

    def __init__(
        self,
        batch: Batch,
        score: Score,
        settings: TrainSettings,
        self_imitation: float,
        size: BatchSize,
    ) -> None:
        self._settings, self._self_imitation = settings, self_imitation
        self._parts = parts = [trajectory.calls for trajectory, _ in batch]
        self._owner = owner = np.repeat(np.arange(len(batch)), list(map(len, parts)))
        self._advantage = torch.tensor([each for _, each in batch], dtype=torch.float64)[
            owner, None
        ]
        drawn = torch.from_numpy(np.concatenate([each.chunks.terms for each in parts]))
        sampler = proximal = torch.from_numpy(concatenate([each.chunks.log_prob for each in parts]))
        if settings.tis_cap is not None:
            proximal = size.run(partial(scores_of, parts, score)).where(drawn, 0.0)
        if settings.ratio_of == "call":
            score = _of_whole_calls(score)
            sampler, proximal = (
                each.where(drawn, 0.0).sum(1, True) for each in (sampler, proximal)
            )
            drawn = drawn.any(1, keepdim=True)
        self._score, self._drawn, self._sampler, self._proximal = score, drawn, sampler, proximal
        self._lengths = np.bincount(owner, drawn.sum(dim=1).numpy(), len(batch))

    def backward(self, episodes: Array, calls_at_once: int) -> _Tally:
        """Add the gradient of a minibatch. The weights cover all of it, so its parts add up."""
        weights = np.zeros(len(self._parts))
        weights[episodes] = term_weights(self._lengths[episodes], self._settings.normaliser)
        every_row = np.flatnonzero(np.isin(self._owner, episodes))
        total, clipped_terms, log_ratios = 0.0, 0, []
        for rows in np.split(every_row, range(calls_at_once, len(every_row), calls_at_once)):
            drawn, sampler = self._drawn[rows], self._sampler[rows]
            learner = self._score(rows_among(self._parts, rows)).where(drawn, 0.0)
            objective, clipped = clipped_objective(
                learner, sampler, self._proximal[rows], self._advantage[rows], self._settings
            )
            weight = torch.from_numpy(weights[self._owner[rows], None]) * drawn
            loss = -(weight * objective).sum()
            imitation = -self._self_imitation * (weight * learner).sum()
            (loss + imitation).backward()  # type: ignore[no-untyped-call]
            total += loss.item()
            clipped_terms += int(clipped[drawn].sum())
            log_ratios.append((learner.detach() - sampler)[drawn])
        return _Tally(total, clipped_terms, torch.cat(log_ratios))
