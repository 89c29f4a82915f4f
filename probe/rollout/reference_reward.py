"""RLPR's reward: how likely a demonstration's closing actions are, from the state reached."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from grpo_probe.arrays import Array, Observation, stack
from grpo_probe.errors import InputError
from grpo_probe.policies.devices import device_of
from grpo_probe.policies.families.token import token_log_probs
from grpo_probe.probe.rollout.episode import Episode
from grpo_probe.tabular import values
from grpo_probe.tabular.files import open_file, sheet_of_object
from grpo_probe.tabular.limits import check_sizes
from grpo_probe.tabular.sheet import Sheet

_NOT_ACTIONS = ("seed", "tick")


def debiased_probability(after: Array, before: Array) -> float:
    """From the reference tokens' log-probs after the attempt, and with no attempt."""
    return float(np.clip(np.exp(after).mean() - np.exp(before).mean(), 0, 1))


class ReferenceReward:
    def __init__(self, path: Path, action_dim: int) -> None:
        self._path, self._demonstrations = path, _read_demonstrations(path, action_dim)
        self.is_by_seed = None not in self._demonstrations

    def score(self, head: Any, episode: Episode) -> float:
        seed, ends = episode.job.start.seed, (episode.now.observation, episode.first_observation)
        actions = self._demonstrations.get(seed, self._demonstrations.get(None))
        if actions is None:
            raise InputError(
                f"reference: {self._path} has no demonstration for seed {seed}; add one, or leave "
                "out the seed column to use one demonstration for all."
            )
        return debiased_probability(*(_log_probs(head, each, actions) for each in ends))


def _log_probs(head: Any, observation: Observation, actions: Array) -> Array:
    # Always a batch of one, so that the reward depends on no other episode.
    batch = stack([observation])
    with torch.no_grad():
        tokens = torch.as_tensor(head.to_tokens(batch, torch.from_numpy(actions)[None]))
        everywhere = torch.ones(tokens.shape, dtype=torch.bool)
        on_device = tokens.to(device_of(head))
        scores = token_log_probs(head, head.encode(batch), on_device, everywhere, temperature=1.0)
        return scores[0].cpu().numpy()


def _read_demonstrations(path: Path, action_dim: int) -> dict[int | None, Array]:
    """(ticks, action_dim) actions by seed, or under None if one demonstration serves them all."""
    check_sizes([path])
    opened = open_file(path, lambda name: name in _NOT_ACTIONS, [])
    sheet = opened if isinstance(opened, Sheet) else sheet_of_object(path, opened)
    names = [name for name in sheet.frame.columns if name not in _NOT_ACTIONS]
    if len(names) != action_dim:
        raise InputError(
            f"reference: {path} has {len(names)} action columns, and the env takes {action_dim}; "
            "give a header, then a row for each tick."
        )
    actions = np.column_stack([values.numbers(sheet, name) for name in names]).astype(np.float32)
    gaps = np.flatnonzero(~np.isfinite(actions).all(axis=1))
    if len(gaps):
        raise InputError(f"reference: {sheet.place(int(gaps[0]))} lacks a value; fill it in.")
    ticks = (
        values.numbers(sheet, "tick").to_numpy() if sheet.has("tick") else np.zeros(len(actions))
    )
    order = ticks.argsort(kind="stable")
    if not sheet.has("seed"):
        return {None: actions[order]}
    seeds = values.keys(sheet, "seed").to_numpy()[order]
    return {seed: actions[order][seeds == seed] for seed in np.unique(seeds).tolist()}
