"""Recompute recorded log-probs from the stored samples, without the decoders' formulas."""

import math
from collections.abc import Callable
from typing import cast

import numpy as np
import torch

from grpo_probe.arrays import Array
from grpo_probe.decoders.flow import grid_time
from grpo_probe.oracles.reference import repeated
from grpo_probe.oracles.subject import RecordedCall, StackUnderTest
from grpo_probe.policies import outputs
from grpo_probe.policies.devices import device_of
from grpo_probe.policies.protocols import FlowHead, GaussianHead, Head, TokenHead
from grpo_probe.policies.recurrent import context_of
from grpo_probe.probe.checks import NotApplicableError

_CLIP_RANGE = (0.8, 1.28)  # SimpleVLA-RL's


def log_probs(subject: StackUnderTest) -> str:
    calls = [
        call
        for call in subject.calls()
        if call.cell.family in _FORMULAS
        if call.chunk.log_prob is not None and np.isfinite(call.chunk.log_prob).all()
    ]
    if not calls:
        raise NotApplicableError("No cell's decoder gave a log-prob.")
    width = subject.plan.batch_width
    gaps, shifts = [], []
    for call in calls:
        assert call.chunk.log_prob is not None
        recorded = call.chunk.log_prob[call.chunk.drawn]
        recomputed, tolerance = _rescore(subject, call, width, subject.slot(call))
        gaps.append(np.abs(recomputed - recorded))
        if not (gaps[-1] <= tolerance).all():
            raise subject.failure(
                call,
                f"the action's log-prob differs by up to {gaps[-1].max():.3g} when recomputed",
                "the sampler records another distribution's log-prob, or the head edits its input",
            )
        if not subject.quick:
            shifts.append(_rescore(subject, call, 1 if width > 1 else 2, 0, True)[0] - recorded)
    every_gap = np.concatenate(gaps)
    detail = (
        f"{len(every_gap)} log-probs equal their recomputation to within {every_gap.max():.1g}."
    )
    if subject.quick:
        return detail
    shift = np.concatenate(shifts)
    low, high = np.log(_CLIP_RANGE)
    return (
        f"{detail} Rescored at another batch shape, they move by up to {np.abs(shift).max():.2g}; "
        f"at learning rate 0 that would clip {np.mean((shift < low) | (shift > high)):.1%} of "
        f"the ratios to {list(_CLIP_RANGE)}."
    )


def _rescore(
    subject: StackUnderTest, call: RecordedCall, width: int, slot: int, as_trainer: bool = False
) -> tuple[Array, Array]:
    """The log-prob of each sampled token or step, and the error that rounding may explain."""
    head = cast(Head, subject.policy(call.cell))
    context = context_of(head, repeated(call.observation, width))
    sample = torch.from_numpy(repeated(call.chunk.sample, width)).to(device_of(head))
    return _FORMULAS[call.cell.family](head, context, sample, call, slot, as_trainer)


def _acts(call: RecordedCall) -> Array | bool:
    return True if call.chunk.acts is None else call.chunk.acts


def _rescore_gaussian(
    head: GaussianHead,
    context: object,
    x: torch.Tensor,
    call: RecordedCall,
    slot: int,
    as_trainer: bool,
) -> tuple[Array, Array]:
    assert call.chunk.drawn is not None and call.chunk.sample is not None
    mean, std = (each[slot].double().cpu() for each in outputs.mean_and_std(head, context, len(x)))
    normal = torch.distributions.Normal(mean, call.cell.decoder.noise_level * std, False)
    densities = torch.Tensor.where(normal.log_prob(torch.tensor(call.chunk.sample)), std > 0, 0.0)  # type: ignore[no-untyped-call]
    per_tick = (densities.numpy() * _acts(call))[np.flatnonzero(call.chunk.drawn)]
    return per_tick.sum(axis=1), 1e-5 * (1 + np.abs(per_tick)).sum(axis=1)


def _rescore_tokens(
    head: TokenHead,
    context: object,
    tokens: torch.Tensor,
    call: RecordedCall,
    slot: int,
    as_trainer: bool,
) -> tuple[Array, Array]:
    assert call.chunk.drawn is not None
    positions = range(np.flatnonzero(call.chunk.drawn).max(initial=0) + 1)
    if as_trainer and hasattr(head, "all_logits"):
        logits = iter(head.all_logits(context, tokens)[slot, positions])  # one pass, with no cache
    else:
        logits = (
            outputs.next_logits(head, context, tokens[:, :position])[slot] for position in positions
        )
    scores = []
    for position, row in zip(positions, logits, strict=True):
        scaled = row.double().cpu().numpy() / call.cell.decoder.temperature
        if 0 < call.cell.decoder.top_k < len(scaled):
            token, top = int(tokens[slot, position]), np.sort(scaled)[-call.cell.decoder.top_k :]
            least = top[0] if scaled[token] >= top[0] else top[1]  # or else it takes the last place
            scaled[(scaled < least) & (np.arange(len(scaled)) != token)] = -np.inf
        if call.chunk.drawn[position]:
            scores.append(scaled[int(tokens[slot, position])] - np.logaddexp.reduce(scaled))
    return np.array(scores), 1e-6 * (1 + np.abs(scores))


def _rescore_path(
    head: FlowHead,
    context: object,
    path: torch.Tensor,
    call: RecordedCall,
    slot: int,
    as_trainer: bool,
) -> tuple[Array, Array]:
    assert call.chunk.drawn is not None
    decoder = call.cell.decoder
    velocity = outputs.velocity_field(head, context, decoder.steps)
    h, a = 1 / decoder.steps, decoder.noise_level
    scores, tolerances = [], []
    for step in np.flatnonzero(call.chunk.drawn).tolist():
        t = grid_time(step, decoder.steps)
        v = velocity(path[:, step].contiguous(), t)[slot].double().cpu().numpy()
        x, landed = path[slot, step : step + 2].double().cpu().numpy()
        # Both steps written as weights on the predicted chunk and the predicted noise.
        if decoder.method == "cps":
            std = (t - h) * math.sin(math.pi * a / 2)
            noise_weight = math.sqrt(max((t - h) ** 2 - std**2, 0))
        else:
            std = a * math.sqrt(h * t / max(1 - t, h))
            noise_weight = t - h - std**2 / (2 * t)
        mean = (1 - t + h) * (x - t * v) + noise_weight * (x + (1 - t) * v)
        densities = -((landed - mean) ** 2) / (2 * std**2) - math.log(std) - math.log(math.tau) / 2
        scores.append(np.sum(densities * _acts(call)))
        # The sampler's mean is rounded to float32.
        scale = 1 + max(np.abs(x).max(), np.abs(v).max())
        tolerances.append(4e-6 * scale * math.sqrt(x.size) / std)
    return np.array(scores), np.array(tolerances)


# The families that have a formula here. Another family's log-probs go unchecked.
_FORMULAS: dict[str | None, Callable[..., tuple[Array, Array]]] = {
    "ar": _rescore_tokens,
    "gaussian": _rescore_gaussian,
    "flow": _rescore_path,
}
