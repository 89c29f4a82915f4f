"""Oracles on the env alone: an episode depends on its seed and its actions, and nothing else."""

from grpo_probe.oracles.divergence import moment_divergence
from grpo_probe.oracles.outcomes import FailedError
from grpo_probe.oracles.reference import replay_actions
from grpo_probe.oracles.subject import CAUSES, START_CAUSE, Subject


def reset_again(subject: Subject) -> str:
    first, second = subject.seeds[0], (*subject.seeds, subject.seeds[0] + 1)[1]
    with subject.fresh_simulator() as simulator:
        before, _, after = [simulator.reset(seed) for seed in (first, second, first)]
    if found := moment_divergence(before, after):
        is_state = found.quantity == "state"
        raise FailedError(
            f"Seed {first}: {found} after resetting to seeds {first}, {second}, {first}. "
            f"Likely cause: {START_CAUSE if is_state else CAUSES[found.quantity]}.",
            inexact=found.quantity == "pixels",
        )
    return f"Resetting to seeds {first}, {second}, {first} gave the first start again."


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
