"""The candidate reads. Each is made from a probe's episodes alone, and higher should mean gain."""

from dataclasses import replace

import numpy as np
import torch

from grpo_probe.arrays import Array
from grpo_probe.decoders.noise import NoiseKey
from grpo_probe.decoders.settings import Decoder
from grpo_probe.policies.parameters import trainable_parameters
from grpo_probe.policies.sampling import sample_chunks
from grpo_probe.probe.analysis.reads import analyse
from grpo_probe.probe.cells import Cell
from grpo_probe.probe.rollout.episode import Episode, jobs_of
from grpo_probe.probe.rollout.runner import Runner
from grpo_probe.probe.rollout.stack import Stack
from grpo_probe.probe.table import Table
from grpo_probe.sim.start import Start
from grpo_probe.training.grpo import batches

SEED_COUNTS = (15, 60)
COORDINATES = 8192  # of a gradient: a seeded sample, which bounds the memory for any head
SHUFFLES = 200
JITTER_DRAWS = 4
JITTER_OF_RANGE = 0.05 / 200  # 0.05 degrees on a joint of the arm


class Jittered:
    """The anchor's decoder under one fixed noise, with faint jitter on its actions."""

    def __init__(self, policy, decoder: Decoder, std: float):
        self._policy, self._decoder, self._std = policy, decoder, std

    def act(self, observations, rngs):
        keys = [NoiseKey(0, 0, 0, 0)] * len(rngs)
        chunks = sample_chunks(self._policy, self._decoder, observations, keys)
        pairs = zip(chunks, rngs, strict=True)
        return np.stack([c.actions + rng.normal(0, self._std, c.actions.shape) for c, rng in pairs])


def chaos_stds(stack: Stack, anchor: Cell, action_range: float) -> Array:
    """(seeds,): the reward's std under jitter alone."""
    policy = Jittered(stack.policies[anchor.policy], anchor.decoder, JITTER_OF_RANGE * action_range)
    cell, seeds = replace(anchor, decoder=Decoder("plain")), max(SEED_COUNTS)
    jobs = jobs_of([replace(cell, draws=JITTER_DRAWS)], list(map(Start, range(seeds))))
    rewards = np.zeros((seeds, JITTER_DRAWS))
    for episode in Runner(stack.frozen.plan, {cell.policy: policy}, stack.pool).run(jobs):
        rewards[episode.job.start.seed, episode.job.draw] = episode.row()["reward"]
    return rewards.std(axis=1)


def score_gradients(stack: Stack, cell: Cell, episodes: list[Episode]) -> tuple[Array, Array]:
    """(groups, K) rewards, and (groups, K, coordinates) gradients of the episodes' log-probs."""
    policy, groups = stack.policies[cell.policy], batches.as_groups(episodes)
    parameters, score = (
        list(trainable_parameters(policy).values()),
        batches.log_prob_scorer(policy, cell.decoder),
    )
    size = sum(each.numel() for each in parameters)
    kept = np.random.default_rng(0).choice(size, min(size, COORDINATES), replace=False)

    def gradient(attempt):
        parts = torch.autograd.grad(score(attempt.calls).sum(), parameters, materialize_grads=True)
        return torch.cat([part.reshape(-1) for part in parts]).numpy()[kept]

    rewards = np.array([[attempt.reward for attempt in group] for group in groups])
    return rewards, np.array([[gradient(attempt) for attempt in group] for group in groups])


def _agreement(rewards: Array, gradients: Array) -> float:
    """The mean cosine between different groups' gradients, whitened as Adam would."""
    deviations = rewards - rewards.mean(axis=1, keepdims=True)
    advantages = deviations / (rewards.std(axis=1, ddof=1, keepdims=True) + 1e-6)
    by_group = (advantages.astype(np.float32)[:, None] @ gradients)[rewards.std(axis=1) > 0, 0]
    if len(by_group) < 2:
        return 0.0
    by_group /= np.sqrt((by_group**2).mean(axis=0)) + 1e-12
    by_group /= np.linalg.norm(by_group, axis=1, keepdims=True) + 1e-12
    count = len(by_group)
    return float(((by_group.sum(axis=0) ** 2).sum() - (by_group**2).sum()) / count / (count - 1))


def agreement_z(rewards: Array, gradients: Array) -> tuple[float, float]:
    """In stds above what shuffled rewards give; and how often a shuffle would pass for z > 2."""
    rng = np.random.default_rng(0)
    null = np.array([_agreement(rng.permuted(rewards, axis=1), gradients) for _ in range(SHUFFLES)])
    if null.std() == 0:
        return 0.0, 0.0
    scores = (np.append(null, _agreement(rewards, gradients)) - null.mean()) / null.std()
    return float(scores[-1]), float(np.mean(scores[:-1] > 2))


def read_case(stack: Stack, action_range: float) -> dict[str, float | str]:
    (anchor, cell), effect = stack.frozen.cells, stack.frozen.plan.effect
    jobs = jobs_of([anchor, cell], list(map(Start, range(max(SEED_COUNTS)))))
    episodes = list(stack.runner.run(jobs, keep_traces=True))
    rows = [episode.row() for episode in episodes]
    rewards, gradients = score_gradients(stack, cell, [e for e in episodes if e.job.cell == cell])
    chaos, found = chaos_stds(stack, anchor, action_range), {}
    for seeds in SEED_COUNTS:
        reads = analyse(Table.of((row for row in rows if row["seed"] < seeds), stack.frozen)).reads
        read, some = reads.cells[cell.name], rewards[:seeds]
        agreement, false_alarms = agreement_z(some, gradients[:seeds])
        values = {
            "decision": reads.verdict.decision,
            "spread": read.median_std / effect,
            "mixed": read.mixed_fraction,
            "pass_gap": read.pass_at_k[cell.draws] - read.pass_at_k[1],
            "headroom": float((some.max(axis=1) - some.mean(axis=1)).mean() / effect),
            "anchor_gap": -read.cost.mean / effect,
            "over_chaos": (read.median_std - float(np.median(chaos[:seeds]))) / effect,
            "agreement": agreement,
            "agreed_spread": max(agreement, 0) * float(some.std(axis=1).mean()) / effect,
            "false_alarms": false_alarms,
        }
        found |= {f"{name}_{seeds}": value for name, value in values.items()}
    found["decision"] = found.pop("decision_15")
    return found | {"success_rate": read.success_rate}
