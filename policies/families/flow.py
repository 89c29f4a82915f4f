"""Flow heads and their one-step students. A term of the log-prob is one stochastic step."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from grpo_probe.arrays import Array, Observation, batch_size
from grpo_probe.decoders import flow, noise
from grpo_probe.decoders.noise import Domain, NoiseKeys
from grpo_probe.decoders.settings import Decoder, FirstTicks
from grpo_probe.policies import acting
from grpo_probe.policies.chunk import Chunks
from grpo_probe.policies.devices import device_of
from grpo_probe.policies.families.family import (
    Family,
    Sampler,
    SamplerSettings,
    acting_counts_of,
    first_noise,
)
from grpo_probe.policies.members import is_count, require
from grpo_probe.policies.outputs import as_actions, to_numpy, velocity_field
from grpo_probe.policies.protocols import FlowHead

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

    def sample(self, policy: FlowHead, decoder: Decoder, context: Any, keys: NoiseKeys) -> Chunks:
        velocity = velocity_field(policy, context, decoder.steps)
        first = noise.normals(keys, Domain.FLOW_START, tuple(policy.noise_shape))
        start, sde = torch.tensor(first, device=device_of(policy)), None
        if solve := _ODE_SOLVERS.get(decoder.method):
            paths = torch.stack([start, solve(velocity, start.clone(), decoder.steps)], dim=1)
        else:
            sde = _sample_sde(velocity, start, decoder, keys)
            paths = sde.path
        end, to_actions = paths[:, -1], _to_actions(policy, context, decoder.ticks)
        actions = to_actions(end.clone(memory_format=torch.contiguous_format))
        first_ticks = acting.confirmed_first_ticks(
            decoder, actions, to_actions, end, lambda: acting.far_from(end)
        )
        chunks = Chunks.of(actions, sample=paths, noise=first_noise(first), first_ticks=first_ticks)
        if sde is None or not decoder.has_log_prob:
            return chunks
        chunks = replace(
            chunks,
            drawn=to_numpy(sde.drawn),
            log_prob=to_numpy(sde.log_prob),
            step_means=sde.means,
            step_stds=np.tile(sde.stds, (len(keys), 1)),
        )
        return _over_acting_values(chunks)

    def first_ticks(self, policy: FlowHead, observations: Observation) -> FirstTicks:
        centre = torch.zeros((batch_size(observations), *policy.noise_shape))
        to_actions = _to_actions(policy, self.encode(policy, observations))
        return acting.find_first_ticks_around(to_actions, centre.to(device_of(policy)))

    def cut(self, chunks: Chunks, ticks: Array) -> Chunks:
        return _over_acting_values(replace(chunks, ticks=ticks))

    def acting_counts(self, chunks: Chunks) -> Array:
        return acting_counts_of(chunks, chunks.samples[0, -1].numel())

    def scored_steps(self, chunks: Chunks) -> Array:
        return chunks.terms

    def log_probs(
        self, policy: FlowHead, decoder: Decoder, context: Any, chunks: Chunks, step: int
    ) -> Tensor:
        x, landed = (
            chunks.samples[:, each].to(device_of(policy), copy=True).contiguous()
            for each in (step, step + 1)
        )
        v = velocity_field(policy, context, decoder.steps)(x, flow.grid_time(step, decoder.steps))
        gaussian = flow.STEPS[decoder.method](x, v, step, decoder.steps, decoder.noise_level)
        log_prob = flow.gaussian_log_prob(landed, gaussian, acting.acting_values(chunks, x))
        is_term = torch.from_numpy(chunks.terms & (np.arange(decoder.steps) == step))
        return log_prob[:, None].where(is_term.to(x.device), 0.0)


def _sample_sde(
    velocity: flow.Velocity, start: Tensor, decoder: Decoder, keys: NoiseKeys
) -> flow.FlowSample:
    step_noise = np.empty((len(keys), decoder.steps, *start.shape[1:]), np.float32)
    chosen_steps = []
    for rng, row in zip(noise.streams_in_turn(keys, Domain.FLOW_STEP), step_noise, strict=True):
        rng.standard_normal(dtype=np.float32, out=row)
        if decoder.method == "onestep":
            chosen_steps.append(rng.integers(decoder.steps))
    return flow.sample_path(
        velocity,
        start,
        torch.from_numpy(step_noise).to(start.device),
        flow.STEPS[decoder.method],
        decoder.noise_level,
        torch.tensor(chosen_steps, device=start.device) if chosen_steps else None,
    )


def _to_actions(head: FlowHead, context: Any, ticks: int | None = None) -> acting.ToActions:
    def to_actions(x: Tensor) -> Array:
        return as_actions(head.to_actions(context, x), len(x), ticks)

    return to_actions


def _over_acting_values(chunks: Chunks) -> Chunks:
    """The chunks with the sampler's log-prob of the values that act, in place of that of all."""
    acts = chunks.acts
    if chunks.log_prob is None or acts is None:
        return chunks
    assert chunks.step_means is not None and chunks.step_stds is not None
    # Rows with the same mask are summed together, and a masked sum would round otherwise.
    rows_by_mask: dict[bytes, list[int]] = {}
    for row, mask in enumerate(acts):
        if not mask.all():
            rows_by_mask.setdefault(mask.tobytes(), []).append(row)
    log_prob = chunks.log_prob.copy()
    both = torch.stack([chunks.samples[:, 1:], chunks.step_means]).flatten(3)
    for rows in rows_by_mask.values():
        landed, means = both[:, rows][..., np.flatnonzero(acts[rows[0]])].cpu().contiguous()
        for step in np.flatnonzero(chunks.terms[rows].any(axis=0)):
            gaussian = flow.Gaussian(means[:, step], float(chunks.step_stds[0, step]))
            log_prob[rows, step] = flow.gaussian_log_prob(landed[:, step], gaussian).numpy()
    return replace(chunks, log_prob=np.where(chunks.terms, log_prob, 0.0))
