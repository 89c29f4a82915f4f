"""Oracles on the env alone: an episode depends on its seed and its actions, and nothing else."""

import itertools
from dataclasses import replace
from functools import partial

from grpo_probe.oracles.divergence import first_divergence, timestep_divergence
from grpo_probe.oracles.failure import OracleFailedError
from grpo_probe.oracles.reference import replay_actions
from grpo_probe.oracles.slots import slots_agree
from grpo_probe.oracles.subject import CAUSES, START_CAUSE, StackUnderTest
from grpo_probe.probe.checks import NotApplicableError
from grpo_probe.probe.rollout.episode import Episode
from grpo_probe.sim.remote_simulator import RemoteSimulator
from grpo_probe.sim.start import Start
from grpo_probe.text import counted

_ISOLATION_CHUNKS, _ISOLATION_CHUNKS_WITH_CAMERAS = 20, 4
_CLOSING_CHUNKS = 2
_SHARED_CONTEXT = (
    "each env has a graphics context, and uses whichever is current; have it make its own current "
    "before it renders and before it closes"
)


def reset_again(subject: StackUnderTest) -> str:
    seeds = (*subject.plan.seeds, subject.seed_after(subject.plan.seeds[0]))
    tasks = subject.plan.tasks
    order = _reset_again(subject, [Start(seeds[n], tasks[0]) for n in (0, 1, 0)])
    for task in tasks[1:]:
        _reset_again(subject, [Start(seeds[0], task)] * 2)
    others = f" So it did in {counted(len(tasks) - 1, 'other task')}." if len(tasks) > 1 else ""
    return f"Resetting to {order} gave the first start again.{others}"


def _reset_again(subject: StackUnderTest, starts: list[Start]) -> str:
    with subject.fresh_simulator() as simulator:
        before, *_, after = map(simulator.reset, starts)
    order = ", then ".join(map(str, starts))
    if found := timestep_divergence(before, after):
        is_state = found.quantity == "state"
        raise OracleFailedError(
            f"After resetting to {order}: {found}. "
            f"Likely cause: {START_CAUSE if is_state else CAUSES[found.quantity]}.",
            inexact=found.quantity == "pixels",
        )
    return order


def env_reuse(subject: StackUnderTest) -> str:
    episodes = subject.episodes
    for task in dict.fromkeys(each.job.start.task for each in episodes):
        of_task = [each for each in episodes if each.job.start.task == task]
        with subject.fresh_simulator() as used:
            replay_actions(used, of_task[-1])
            for episode in of_task:
                with subject.fresh_simulator() as fresh:
                    expected = replay_actions(fresh, episode)
                subject.require_same(
                    expected, replay_actions(used, episode), "a fresh env and a reused one", ""
                )
    extent = "the first replans of " if subject.quick else ""
    return f"A reused env equals a fresh one over {extent}{counted(len(episodes), 'episode')}."


def env_isolation(subject: StackUnderTest) -> str:
    """Envs share a worker or a batched simulator, so one must not affect another."""
    count = _ISOLATION_CHUNKS_WITH_CAMERAS if subject.has_cameras else _ISOLATION_CHUNKS
    longer, elsewhere = _with_chunks(subject, count), _another_start(subject)
    if subject.resets_together:
        return slots_agree(subject, longer)
    with subject.fresh_simulator() as simulator, subject.fresh_simulator() as other:
        alone, again = (replay_actions(simulator, longer) for _ in range(2))
        disturbed = replay_actions(simulator, longer, lambda: other.reset(elsewhere))
    subject.require_same(alone, again, "two runs of the same actions", "")
    if found := first_divergence(alone, disturbed):
        cause = "the envs share a global generator or other state; use each env's np_random"
        raise OracleFailedError(
            f"{longer.job}: {found} when another env in the process is reset meanwhile. Likely "
            f"cause: {_SHARED_CONTEXT if found.quantity == 'pixels' else cause}."
        )
    return f"{counted(alone.replans, 'chunk')} gave the same states again, and beside another env."


def env_closing(subject: StackUnderTest) -> str:
    """A worker closes some envs while others run. Those may be older than it, or newer."""
    if subject.resets_together:
        raise NotApplicableError("A batched simulator closes no env while others run.")
    short, elsewhere = _with_chunks(subject, _CLOSING_CHUNKS), _another_start(subject)
    with subject.fresh_simulator() as simulator:
        alone, again = (replay_actions(simulator, short) for _ in range(2))
    if first_divergence(alone, again):
        raise NotApplicableError("The env does not repeat itself even when it is alone.")
    for is_older in True, False:
        with subject.fresh_simulator() as simulator, subject.fresh_simulator() as other:
            disturb = other.close if is_older else partial(_reset_and_close, other, elsewhere)
            if is_older:
                other.reset(elsewhere)
            disturbed = replay_actions(simulator, short, disturb)
        if found := first_divergence(alone, disturbed):
            cause = _SHARED_CONTEXT if found.quantity == "pixels" else "the envs share some state"
            raise OracleFailedError(
                f"{short.job}: {found} once another env in the process has been opened and closed. "
                f"Likely cause: {cause}."
            )
    return "Closing an older env or a newer one changed no state or picture of another."


def _reset_and_close(simulator: RemoteSimulator, start: Start) -> None:
    simulator.reset(start)
    simulator.close()


def _with_chunks(subject: StackUnderTest, count: int) -> Episode:
    """An episode's actions, cut or cycled to this length."""
    original = subject.episodes[-1]
    return replace(original, chunks=list(itertools.islice(itertools.cycle(original.chunks), count)))


def _another_start(subject: StackUnderTest) -> Start:
    """Of another task, if there is one, since its scene differs more."""
    ours = subject.episodes[-1].job.start
    tasks = [each.task for each in subject.starts if each.task != ours.task]
    return Start(subject.seed_after(ours.seed), next(iter(tasks), ours.task))
