"""Oracles on the decoders: their limits, their noise, and the head's own sampler."""

from dataclasses import replace
from typing import cast

import numpy as np
import torch

from grpo_probe.decoders import noise
from grpo_probe.decoders.noise import Domain, NoiseKey
from grpo_probe.decoders.settings import Decoder
from grpo_probe.oracles.divergence import gap
from grpo_probe.oracles.failure import OracleFailedError
from grpo_probe.oracles.reference import repeated
from grpo_probe.oracles.subject import RecordedCall, StackUnderTest
from grpo_probe.policies import outputs
from grpo_probe.policies.devices import device_of
from grpo_probe.policies.protocols import FlowHead, OptionalMembers, TokenHead
from grpo_probe.policies.recurrent import context_of
from grpo_probe.probe.checks import NotApplicableError
from grpo_probe.text import counted

_COLD = 1e-12


def sde_without_noise(subject: StackUnderTest) -> str:
    calls = subject.calls("euler", "heun", "sde", "onestep", "cps")
    if not calls:
        raise NotApplicableError("The plan has no flow head.")
    suspect = "the SDE's time grid or drift is not Euler's"
    heads = {call.cell.policy: call for call in calls}
    for call in heads.values():
        euler = Decoder("euler", steps=subject.plan.flow_steps, ticks=call.cell.decoder.ticks)
        still = replace(euler, method="sde", noise_level=0.0)
        ode, sde = (subject.call_again(call, each)[subject.slot(call)] for each in (euler, still))
        size = gap(ode.actions, sde.actions)
        if size is not None:
            finding = f"the action differs by up to {size:.3g} between Euler and the SDE at a = 0"
            raise subject.failure(call, finding, suspect)
        if not subject.quick:
            job = call.episode.job
            jobs = [job._replace(cell=replace(job.cell, decoder=each)) for each in (euler, still)]
            episodes = subject.drive(jobs)
            first, second = (episodes[each] for each in jobs)
            subject.require_same(first, second, "Euler and the SDE at a = 0", suspect)
    extent = "one call" if subject.quick else "one call and a whole episode"
    return f"The SDE at a = 0 equals Euler bit for bit, for {extent} of each flow head."


def cold_tokens(subject: StackUnderTest) -> str:
    calls = subject.calls("greedy")
    if not calls:
        raise NotApplicableError("The plan has no token head.")
    for call in calls:
        slot = subject.slot(call)
        greedy = subject.call_again(call)[slot].sample
        cold = subject.call_again(call, Decoder("temperature", temperature=_COLD))[slot].sample
        assert greedy is not None and cold is not None
        positions = np.flatnonzero(greedy != cold)
        if len(positions) == 0:
            continue
        position = int(positions[0])
        head, width = cast(TokenHead, subject.policy(call.cell)), subject.plan.batch_width
        context = context_of(head, repeated(call.observation, width))
        tokens = torch.from_numpy(np.tile(greedy, (width, 1)))
        for length in range(position + 1):  # the context may hold a cache, so none is skipped
            logits = outputs.next_logits(head, context, tokens[:, :length])
        margin = abs(float(logits[slot, greedy[position]] - logits[slot, cold[position]]))
        if margin > 100 * _COLD:  # between tied logits, sampling may take either
            raise subject.failure(
                call,
                f"the action's token {position} differs from the greedy one at T = {_COLD}, though "
                f"their logits are {margin:.3g} apart",
                "the temperature does not reach the sampler",
            )
    tried = counted(len(calls), "call")
    return f"At T = {_COLD}, sampling gave the greedy tokens (or tied ones) in {tried}."


def own_sampler(subject: StackUnderTest) -> str:
    calls = [
        call
        for call in subject.calls("euler", "greedy")
        if hasattr(subject.policy(call.cell), "own_actions") and not call.cell.view.memory_bytes
    ]
    if not calls:
        raise NotApplicableError("No head offers a sampler of its own to compare with.")
    for call in calls:
        head, width = subject.policy(call.cell), subject.plan.batch_width
        start = None
        if call.cell.family == "flow":
            keys, shape = noise.as_keys([call.key] * width), cast(FlowHead, head).noise_shape
            first = noise.normals(keys, Domain.FLOW_START, tuple(shape))
            start = torch.from_numpy(first).to(device_of(head))
        ours = subject.call_again(call)
        if not ours[0].decoded:
            raise NotApplicableError(
                f"{call}, the greedy tokens do not decode, so they give no actions."
            )
        own_actions = cast(OptionalMembers, head).own_actions
        theirs = own_actions(repeated(call.observation, width), start, call.cell.decoder.steps)
        theirs = outputs.as_actions(theirs, width, call.cell.decoder.ticks)
        size = gap(ours.actions, theirs)
        if size is not None:
            suspect = (
                "the head's time runs the other way, or its velocity or scaling is not the model's"
            )
            if size < 1e-5 * (1 + np.abs(ours[0].actions).max()):
                suspect = (
                    "rounding alone; have own_actions take its times as 1.0 + i * (-1.0 / steps) "
                    "in Python floats, or remove that method"
                )
            between = "between our decoder and the head's own sampler"
            raise subject.failure(
                call, f"the action differs by up to {size:.3g} {between}", suspect
            )
    tried = counted(len(calls), "call")
    return f"Our decoder equals the head's own sampler bit for bit, in {tried}."


def noise_streams(subject: StackUnderTest) -> str:
    subject.keyed_cells()
    seen: dict[bytes, tuple[NoiseKey, Domain]] = {}
    for start in subject.starts:
        for replan, draw in np.ndindex(4, min(subject.plan.draws + 1, 64)):
            key = NoiseKey(subject.plan.policy_seed, start.seed, replan, draw, start.task_number)
            for domain in Domain:
                other = seen.setdefault(noise.stream(key, domain).bytes(16), (key, domain))
                if other != (key, domain):
                    raise OracleFailedError(
                        f"The noise is the same for {key}, {domain.name} as for {other[0]}, "
                        f"{other[1].name}. Likely cause: part of the key is dropped."
                    )
    consumed: dict[bytes, RecordedCall] = {}
    episodes = subject.episodes if subject.quick else subject.driven.values()
    for call in (RecordedCall(each, replan) for each in episodes for replan in range(each.replans)):
        if call.chunk.noise is not None:
            twin = consumed.setdefault(call.chunk.noise.tobytes(), call)
            if twin.key != call.key:
                raise OracleFailedError(
                    f"{call}, the noise is the same as in {twin}. Likely cause: the key that "
                    "reaches the sampler lacks the draw or the replan."
                )
    return f"{len(seen)} streams for different seeds, draws, replans and purposes all differ."


def draw_zero(subject: StackUnderTest) -> str:
    subject.keyed_cells()
    for job, single in subject.single_evaluations.items():
        subject.require_same(
            single,
            subject.driven[job],
            f"a single evaluation and K = {job.cell.draws}",
            "a row depends on the other draws in its batch",
        )
    return (
        f"In {len(subject.single_evaluations)} cells, draw 0 of a group equals a single evaluation."
    )
