"""Flow heads and their one-step students. A term of the log-prob is one stochastic step."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from grpo_probe.arrays import Array, Observation, batch_size
from grpo_probe.decoders import flow, noise
from grpo_probe.decoders.noise import Domain, NoiseKey
from grpo_probe.decoders.settings import Decoder, FirstTicks
from grpo_probe.policies import acting
from grpo_probe.policies.chunk import Chunk
from grpo_probe.policies.families.family import (
    Family,
    Sampler,
    SamplerSettings,
    batch_of,
    first_noise,
    normal,
)
from grpo_probe.policies.members import is_count, require
from grpo_probe.policies.outputs import as_actions, to_numpy, velocity_field
from grpo_probe.policies.protocols import FlowHead, device_of

_HEUN_STEPS = 30
_ODE_SOLVERS = {"euler": flow.euler, "heun": flow.heun}


class FlowFamily(Family):
    name, kinds, noun = "flow", ("flow", "student"), "flow head"
    protocol, telling_member = FlowHead, "velocity"
    decoders = (*_ODE_SOLVERS, *flow.STEPS)

    def kind_of(self, policy: FlowHead) -> str:
        return "student" if getattr(policy, "one_step", False) else "flow"

    def check(self, policy: FlowHead) -> None:
        shape: object = policy.noise_shape
        is_shape = isinstance(shape, Iterable) and all(map(is_count, shape))
        require(is_shape, "noise_shape", shape, "a tuple of counts, such as (50, 7)")
        super().check(policy)

    def samplers(self, kind: str, settings: SamplerSettings) -> Iterator[Sampler]:
        def own_anchor(name: str, decoder: Decoder) -> Sampler:
            return Sampler(name, decoder, settings.draws + 1, anchor=name)

        if kind == "student":
            yield own_anchor("student-euler1", self.evaluation(kind, settings))
            return
        anchor = f"flow-euler{settings.flow_steps}"
        yield Sampler(anchor, self.evaluation(kind, settings))
        if not settings.is_for_a_trainer:  # no trainer has this solver
            yield own_anchor(f"flow-heun{_HEUN_STEPS}", Decoder("heun", steps=_HEUN_STEPS))
        stem, gentlest = f"flow-{settings.solver}", min(settings.noise_levels)
        hedges: dict[float, str | None] = dict.fromkeys(settings.noise_levels)
        if 0 < settings.hedge_noise_level < gentlest:
            hedges[settings.hedge_noise_level] = f"{stem}{gentlest}"
        for level, hedge_for in hedges.items():
            decoder = Decoder(settings.solver, steps=settings.flow_steps, noise_level=level)
            name = f"{stem}{level}"
            yield Sampler(name, decoder, settings.draws, anchor, hedge_for, runs_last=True)

    def evaluation(self, kind: str, settings: SamplerSettings) -> Decoder:
        return Decoder("euler", steps=1 if kind == "student" else settings.flow_steps)

    def sample(
        self, policy: FlowHead, decoder: Decoder, context: Any, keys: Sequence[NoiseKey]
    ) -> list[Chunk]:
        velocity, start = velocity_field(policy, context), initial_noise(policy, keys)
        starts, sde = to_numpy(start).copy(), None
        if solve := _ODE_SOLVERS.get(decoder.method):
            end = solve(velocity, start, decoder.steps)
            paths = np.stack([starts, to_numpy(end)], axis=1)
        else:
            sde = _sample_sde(velocity, start, decoder, keys)
            end, paths = sde.path[:, -1], to_numpy(sde.path)
        to_actions = _to_actions(policy, context, decoder.ticks)
        actions = to_actions(end.clone(memory_format=torch.contiguous_format))
        first_ticks = acting.confirmed_first_ticks(
            decoder, actions, to_actions, end, lambda: acting.far_from(end)
        )
        chunks = [
            Chunk(row, sample=path, noise=first_noise(first), first_ticks=ticks)
            for row, path, first, ticks in zip(actions, paths, starts, first_ticks, strict=True)
        ]
        if sde is None or not decoder.has_log_prob:
            return chunks
        rows = zip(chunks, *map(to_numpy, (sde.drawn, sde.log_prob, sde.means)), strict=True)
        return [
            _over_acting_values(
                replace(chunk, drawn=drawn, log_prob=log_prob, step_means=means, step_stds=sde.stds)
            )
            for chunk, drawn, log_prob, means in rows
        ]

    def first_ticks(self, policy: FlowHead, observations: Observation) -> FirstTicks:
        centre = torch.zeros((batch_size(observations), *policy.noise_shape))
        to_actions = _to_actions(policy, self.encode(policy, observations))
        return acting.find_first_ticks_around(to_actions, centre.to(device_of(policy)))

    def cut(self, chunk: Chunk, ticks: int) -> Chunk:
        return _over_acting_values(replace(chunk, actions=chunk.actions[:ticks]))

    def acting_count(self, chunk: Chunk) -> int:
        return super().acting_count(replace(chunk, sample=chunk.end))

    def scored_steps(self, chunk: Chunk) -> list[int]:
        assert chunk.drawn is not None
        return list(map(int, np.flatnonzero(chunk.drawn)))

    def log_probs(
        self, policy: FlowHead, decoder: Decoder, context: Any, chunks: Sequence[Chunk], step: int
    ) -> Tensor:
        both = batch_of(np.asarray(chunk.sample)[step : step + 2] for chunk in chunks)
        x, landed = (each.contiguous() for each in both.to(device_of(policy)).unbind(dim=1))
        v = velocity_field(policy, context)(x, flow.grid_time(step, decoder.steps))
        gaussian = flow.STEPS[decoder.method](x, v, step, decoder.steps, decoder.noise_level)
        log_prob = flow.gaussian_log_prob(landed, gaussian, acting.acting_values(chunks, x))
        is_term = batch_of(chunk.drawn for chunk in chunks) & (torch.arange(decoder.steps) == step)
        return log_prob[:, None].where(is_term.to(x.device), 0.0)


def initial_noise(head: FlowHead, keys: Sequence[NoiseKey]) -> Tensor:
    """(batch, *noise_shape), made on the CPU and moved to the head's `device`, if it has one."""
    streams = [noise.stream(key, Domain.FLOW_START) for key in keys]
    return normal(streams, tuple(head.noise_shape)).to(device_of(head))


def _sample_sde(
    velocity: flow.Velocity, start: Tensor, decoder: Decoder, keys: Sequence[NoiseKey]
) -> flow.FlowSample:
    streams = [noise.stream(key, Domain.FLOW_STEP) for key in keys]
    step_noise = normal(streams, (decoder.steps, *start.shape[1:])).to(start.device)
    only_step = None
    if decoder.method == "onestep":
        chosen = [stream.integers(decoder.steps) for stream in streams]
        only_step = torch.tensor(chosen, device=start.device)
    take_step = flow.STEPS[decoder.method]
    return flow.sample_path(velocity, start, step_noise, take_step, decoder.noise_level, only_step)


def _to_actions(head: FlowHead, context: Any, ticks: int | None = None) -> acting.ToActions:
    def to_actions(x: Tensor) -> Array:
        return as_actions(head.to_actions(context, x), len(x), ticks)

    return to_actions


def _over_acting_values(chunk: Chunk) -> Chunk:
    """The chunk with the sampler's log-prob of the values that act, in place of that of all."""
    acts = chunk.acts
    if chunk.drawn is None or acts is None:
        return chunk
    assert chunk.sample is not None and chunk.step_means is not None and chunk.step_stds
    landed, means = torch.tensor(chunk.sample[1:, acts]), torch.tensor(chunk.step_means[:, acts])
    log_prob = np.zeros(len(chunk.drawn))
    for step in np.flatnonzero(chunk.drawn):
        gaussian = flow.Gaussian(means[step, None], chunk.step_stds[step])
        log_prob[step] = flow.gaussian_log_prob(landed[step, None], gaussian).item()
    return replace(chunk, log_prob=log_prob)
