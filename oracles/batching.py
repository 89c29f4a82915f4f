"""Oracles on one policy call: it repeats itself, and ignores the rest of its batch."""

import itertools
from dataclasses import replace

from grpo_probe.oracles.divergence import gap
from grpo_probe.oracles.failure import OracleFailedError
from grpo_probe.oracles.subject import RecordedCall, StackUnderTest
from grpo_probe.probe.checks import NotApplicableError
from grpo_probe.sim.start import Start
from grpo_probe.sim.view import View
from grpo_probe.text import counted

_MOST_CALLS_BETWEEN = 32
_KEEPS_STATE = "the policy keeps state between calls, such as a queue of actions; see initial_state"


def policy_repeats(subject: StackUnderTest) -> str:
    unkeyed = {e.job.cell.policy: e for e in subject.episodes if e.job.cell.owns_noise}
    for episode in unkeyed.values():
        elsewhere = _other_calls(subject, episode.job.cell.view)[0]
        subject.refuse_hidden_state(RecordedCall(episode, 0), elsewhere)
    subject.keyed_cells()
    calls = subject.calls()
    for call in calls:
        size = gap(call.chunk.actions, subject.call_again(call)[subject.slot(call)].actions)
        if size is not None:
            subject.refuse_hidden_state(call)
            suspect = _KEEPS_STATE
            if not subject.quick:  # the quick oracles' episodes ran alone
                suspect += ", or depends on its batch neighbours"
            cause = subject.why_unrepeatable(call) or suspect
            raise OracleFailedError(
                f"{call}, the action differs by up to {size:.3g} when the same observation and "
                f"noise are given again. Likely cause: {cause}.",
                inexact=True,
            )
    for call in {call.cell.policy: call for call in calls}.values():
        _repeat_between_other_calls(subject, call)
    return f"{counted(len(calls), 'call')} gave the same actions when repeated."


def _repeat_between_other_calls(subject: StackUnderTest, call: RecordedCall) -> None:
    """A policy that serves an old plan repeats itself too, until other calls come between."""
    slot, job = subject.slot(call), call.episode.job._replace(draw=1000)
    other = RecordedCall(replace(call.episode, job=job), 0)
    for _ in range(_MOST_CALLS_BETWEEN):
        between, again = (subject.call_again(each)[slot].actions for each in (other, call))
        size = gap(call.chunk.actions, again)
        if size is not None:
            raise subject.failure(
                call,
                f"the action differs by up to {size:.3g} once another call has come between",
                _KEEPS_STATE,
            )
        if gap(between, again) is not None:  # it answers each call by its own inputs
            return


def neighbours(subject: StackUnderTest) -> str:
    subject.keyed_cells()
    width = subject.plan.batch_width
    if width == 1:
        raise NotApplicableError("At a batch-width of 1 a row has no neighbours.")
    calls = subject.calls()
    others = {view: _other_calls(subject, view) for view in {call.cell.view for call in calls}}
    by_slot, by_width = [0.0], [0.0]
    # Two slots are tried. If every row takes its noise from slot 0, say, that slot looks sound.
    for call, step in itertools.product(calls, (0, 1)):
        slot, batch = (subject.slot(call) + step) % width, list(others[call.cell.view])
        batch[slot] = call
        alone = subject.call_again(call)
        among_others = subject.call_again(call, batch=batch)[slot]
        size = gap(alone[slot].actions, among_others.actions)
        if size is not None:
            raise subject.failure(
                call,
                f"the action differs by up to {size:.3g} when the other rows of its batch change",
                "the policy mixes rows, as with batch norm in training mode, padding to the "
                "longest row, or one row's generator used for all",
            )
        if not subject.quick and step == 0:
            by_slot += [gap(alone.actions[slot], other) or 0 for other in alone.actions]
            (narrow,) = subject.call_again(call, batch=[call])
            by_width.append(gap(alone[slot].actions, narrow.actions) or 0)
    detail = f"In {counted(len(calls), 'call')}, a row's actions did not depend on its neighbours."
    if subject.quick:
        return detail
    return (
        f"{detail} They move by up to {max(by_slot):.2g} in another slot and {max(by_width):.2g} "
        "at width 1, which is why every episode keeps one slot and one width."
    )


def _other_calls(subject: StackUnderTest, view: View) -> list[RecordedCall]:
    """A batch of real observations from other starts, each with a key of its own."""
    episodes = [each for each in subject.episodes if each.job.cell.view == view]
    template = episodes[0]
    with subject.fresh_simulator() as simulator:
        seed, task = template.job.start
        starts = [*subject.plan.starts[1:4], Start(subject.seed_after(seed), task)]
        if subject.plan.suite:  # another task's instruction has another length
            starts[: len(starts) - 1] = subject.plan.starts_at(subject.plan.seeds[:1])[-3:]
        timesteps = [simulator.reset(start, view=view) for start in starts]
    timesteps += [timestep for each in episodes for timestep in each.timesteps[1:-1][-1:]]
    calls = []
    for slot in range(subject.plan.batch_width):
        job = template.job._replace(draw=1000 + slot)
        episode = replace(template, job=job, timesteps=[timesteps[slot % len(timesteps)]])
        calls.append(RecordedCall(episode, 0))
    return calls
