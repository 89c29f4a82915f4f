"""Oracles on the env alone: an episode depends on its seed and its actions, and nothing else."""

import itertools
from dataclasses import replace

from grpo_probe.oracles.divergence import first_divergence, timestep_divergence
from grpo_probe.oracles.outcomes import FailedError
from grpo_probe.oracles.reference import replay_actions
from grpo_probe.oracles.subject import CAUSES, START_CAUSE, Subject

_ISOLATION_CHUNKS = 20


def reset_again(subject: Subject) -> str:
    first, second = subject.starts[0], (*subject.starts, subject.starts[0].next_seed())[1]
    with subject.fresh_simulator() as simulator:
        before, _, after = [simulator.reset(start) for start in (first, second, first)]
    order = f"{first}, then {second}, then {first}"
    if found := timestep_divergence(before, after):
        is_state = found.quantity == "state"
        raise FailedError(
            f"After resetting to {order}: {found}. "
            f"Likely cause: {START_CAUSE if is_state else CAUSES[found.quantity]}.",
            inexact=found.quantity == "pixels",
        )
    return f"Resetting to {order} gave the first start again."


def env_reuse(subject: Subject) -> str:
    episodes = subject.episodes
    with subject.fresh_simulator() as used:
        replay_actions(used, episodes[-1])
        for episode in episodes:
            with subject.fresh_simulator() as fresh:
                expected = replay_actions(fresh, episode)
            subject.require_same(
                expected, replay_actions(used, episode), "a fresh env and a reused one", ""
            )
    extent = "the first replans of " if subject.quick else ""
    return f"A reused env equals a fresh one over {extent}{len(episodes)} episodes."


def env_isolation(subject: Subject) -> str:
    """Envs share a worker, so one must not affect another. Actions are cycled for a longer test."""
    original = subject.episodes[-1]
    chunks = list(itertools.islice(itertools.cycle(original.chunks), _ISOLATION_CHUNKS))
    longer = replace(original, chunks=chunks)
    with subject.fresh_simulator() as simulator, subject.fresh_simulator() as other:
        alone, again = (replay_actions(simulator, longer) for _ in range(2))
        disturbed = replay_actions(
            simulator, longer, lambda: other.reset(original.job.start.next_seed())
        )
    subject.require_same(alone, again, "two runs of the same actions", "")
    if found := first_divergence(alone, disturbed):
        raise FailedError(
            f"{original.job}: {found} when another env in the process is reset meanwhile. Likely "
            "cause: the envs share a global generator or other state; use each env's np_random."
        )
    return f"{alone.replans} chunks gave the same states again, and beside another env."
