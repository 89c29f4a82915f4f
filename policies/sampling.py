"""One policy call: a head, a decoder and a key for each row give a batch of action chunks."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias, cast

import numpy as np
import torch
from torch import Tensor

from grpo_probe.arrays import Array, Observation, combine, leaves
from grpo_probe.decoders import flow, gaussian, noise, tokens
from grpo_probe.decoders.noise import Domain, NoiseKey
from grpo_probe.decoders.settings import Decoder
from grpo_probe.errors import InputError, ProbeError
from grpo_probe.policies.bundled.flow_head import BundledFlowHead
from grpo_probe.policies.bundled.token_head import BundledTokenHead
from grpo_probe.policies.outputs import (
    as_actions,
    mean_and_std,
    next_logits,
    to_numpy,
    velocity_field,
)
from grpo_probe.policies.protocols import (
    FlowHead,
    GaussianHead,
    PlainPolicy,
    Policy,
    TokenHead,
    device_of,
    reuses_context,
)
from grpo_probe.policies.watchdog import watched

_NOISE_KEPT = 8
_DRAWN_AHEAD = 1200


@dataclass(frozen=True)
class Chunk:
    """One row of a policy call. A field is None where it does not apply."""

    actions: Array  # (ticks, action_dim)
    decoded: bool = True
    sample: Array | None = None  # the tokens, or the flow's path (only its two ends for an ODE)
    drawn: Array | None = None  # for each token or step: whether it was sampled
    log_prob: Array | None = None  # for each token or step
    entropy: Array | None = None  # for each token
    noise: Array | None = None  # the first few random numbers that it used
    second: "Chunk | None" = None  # another sample at the same observation

    @property
    def end(self) -> Array:
        """Where a flow's path ended: the chunk in the head's own units."""
        assert self.sample is not None
        return np.asarray(self.sample[-1])


Sampler: TypeAlias = Callable[[Sequence[NoiseKey]], list[Chunk]]


@watched
def sample_chunks(
    policy: Policy, decoder: Decoder, observations: Observation, keys: Sequence[NoiseKey]
) -> list[Chunk]:
    """Call the policy once on a batch."""
    with _without_gradients(policy):
        return _sampler(policy, decoder, observations)(keys)


@watched
def sample_chunks_twice(
    policy: Policy, decoder: Decoder, observations: Observation, keys: Sequence[NoiseKey]
) -> list[Chunk]:
    """The chunks of `sample_chunks`, each with a second sample under other noise."""
    sample: Sampler
    with _without_gradients(policy):
        if decoder.method == "gaussian" or (decoder.method != "plain" and reuses_context(policy)):
            sample = _sampler(policy, decoder, observations)
            chunks = sample(keys)
        else:
            # A copy is taken first, in case the policy changes its input.
            copy = combine(lambda leaf: leaf[0].copy(), [observations])
            sample = partial(sample_chunks, policy, decoder, copy)
            chunks = sample_chunks(policy, decoder, observations, keys)
        try:
            seconds = sample([key._replace(is_second=True) for key in keys])
        except ProbeError:
            raise
        except Exception:  # a sample that is never acted on must not cost an episode its row
            return chunks
    return [replace(chunk, second=second) for chunk, second in zip(chunks, seconds, strict=True)]


def _without_gradients(policy: Policy) -> AbstractContextManager[object]:
    """Inference mode is quicker, but a tensor that a user's head cached in it could not train."""
    is_ours = isinstance(policy, BundledTokenHead | BundledFlowHead)
    return torch.inference_mode() if is_ours else torch.no_grad()


def _sampler(policy: Policy, decoder: Decoder, observations: Observation) -> Sampler:
    """Do the part of a call that needs no noise, and return the rest."""
    if decoder.method == "plain":
        return partial(_sample_plain, cast(PlainPolicy, policy), decoder, observations)
    context = cast(FlowHead, policy).encode(observations)
    if decoder.method in ("greedy", "temperature"):
        return partial(_sample_token_head, cast(TokenHead, policy), decoder, context)
    if decoder.method == "gaussian":
        head, batch = cast(GaussianHead, policy), len(next(leaves(observations))[1])
        mean, std = mean_and_std(head, context, batch)
        return partial(_sample_gaussian_head, head, decoder, context, mean, std)
    return partial(_sample_flow_head, cast(FlowHead, policy), decoder, context)


def _sample_plain(
    policy: PlainPolicy, decoder: Decoder, observations: Observation, keys: Sequence[NoiseKey]
) -> list[Chunk]:
    rngs = [noise.stream(key, Domain.PLAIN) for key in keys]
    actions = as_actions(policy.act(observations, rngs), len(keys), decoder.ticks)
    # Actions of the wrong size are left as they are, for the caller to report.
    if not decoder.action_noise or actions.shape[2] != len(decoder.action_range[0]):
        return [Chunk(row) for row in actions]
    low, high = np.array(decoder.action_range)
    streams = [noise.stream(key, Domain.ACTION_NOISE) for key in keys]
    normal = _normal(streams, actions.shape[1:]).numpy()
    noisy = (actions + decoder.action_noise * (high - low) / 2 * normal).clip(low, high)
    rows = zip(np.where(np.isfinite(actions), noisy, actions), normal, strict=True)
    return [Chunk(row, noise=_first_noise(each)) for row, each in rows]


def _sample_gaussian_head(
    head: GaussianHead,
    decoder: Decoder,
    context: Any,
    mean: Tensor,
    std: Tensor,
    keys: Sequence[NoiseKey],
) -> list[Chunk]:
    if not decoder.has_log_prob:
        actions = as_actions(head.to_actions(context, mean.clone()), len(keys), decoder.ticks)
        return [Chunk(row) for row in actions]
    normal = _normal([noise.stream(key, Domain.GAUSSIAN) for key in keys], tuple(mean.shape[1:]))
    std = decoder.noise_level * std
    x = mean + std * normal.to(mean.device)
    actions = as_actions(head.to_actions(context, x.clone()), len(keys), decoder.ticks)
    # A tick that never runs has no effect, so it earns no credit.
    log_probs = to_numpy(gaussian.tick_log_probs(x, mean, std))[:, : decoder.ticks]
    drawn = np.ones(log_probs.shape[1], bool)
    return [
        Chunk(row, sample=sample, drawn=drawn, log_prob=log_prob, noise=_first_noise(each))
        for row, sample, log_prob, each in zip(
            actions, to_numpy(x), log_probs, normal.numpy(), strict=True
        )
    ]


def initial_noise(head: FlowHead, keys: Sequence[NoiseKey]) -> Tensor:
    """(batch, *noise_shape), made on the CPU and moved to the head's `device`, if it has one."""
    streams = [noise.stream(key, Domain.FLOW_START) for key in keys]
    return _normal(streams, tuple(head.noise_shape)).to(device_of(head))


class _Uniforms:
    """Each row's token noise. It is drawn in bulk, since each call to a generator is slow."""

    def __init__(self, keys: Sequence[NoiseKey]) -> None:
        self._keys, self._ahead = keys, np.empty((len(keys), 0))
        self._streams: list[np.random.Generator] = []
        self.first = self._ahead

    def take(self, size: int) -> Tensor:
        if self._ahead.shape[1] < size:
            self._streams = self._streams or [noise.stream(k, Domain.TOKENS) for k in self._keys]
            more = np.stack([stream.random(max(size, _DRAWN_AHEAD)) for stream in self._streams])
            self._ahead = np.hstack([self._ahead, more])
            self.first = self.first if self.first.size else more[:, :_NOISE_KEPT].copy()
        taken, self._ahead = self._ahead[:, :size], self._ahead[:, size:]
        return torch.from_numpy(taken)


def _sample_token_head(
    head: TokenHead, decoder: Decoder, context: Any, keys: Sequence[NoiseKey]
) -> list[Chunk]:
    uniforms = _Uniforms(keys)
    sample = tokens.sample_tokens(
        lambda so_far: next_logits(head, context, so_far),
        uniforms.take,
        batch=len(keys),
        max_tokens=head.max_tokens,
        stop_token=head.stop_token,
        temperature=decoder.temperature,
    )
    result = head.to_actions(context, sample.tokens.to(device_of(head), copy=True))
    if not isinstance(result, tuple) or to_numpy(result[-1]).shape != (len(keys),):
        raise InputError(
            "policy: a token head's to_actions must return (actions, decoded), "
            "where decoded holds one bool for each row."
        )
    actions, decoded = (
        as_actions(result[0], len(keys), decoder.ticks),
        to_numpy(result[1]).astype(bool),
    )
    sequences, drawn, log_prob, entropy = (field.numpy() for field in sample)
    # An argmax over NaNs still gives a token. Fail the episode rather than act on it.
    broken = np.isnan(log_prob).any(axis=1)
    actions[broken], decoded[broken] = np.nan, True
    fields = [actions, decoded.tolist(), sequences]
    if decoder.has_log_prob:
        fields += [drawn, log_prob, entropy, uniforms.first]
    return [Chunk(*row) for row in zip(*fields, strict=True)]


def _sample_flow_head(
    head: FlowHead, decoder: Decoder, context: Any, keys: Sequence[NoiseKey]
) -> list[Chunk]:
    velocity, start = velocity_field(head, context), initial_noise(head, keys)
    starts = to_numpy(start).copy()
    if decoder.method in ("euler", "heun"):
        solve = flow.euler if decoder.method == "euler" else flow.heun
        end = solve(velocity, start, decoder.steps)
        ends = np.stack([starts, to_numpy(end)], axis=1)
        rows = zip(
            as_actions(head.to_actions(context, end), len(keys), decoder.ticks), ends, strict=True
        )
        return [Chunk(row, sample=path, noise=_first_noise(path[0])) for row, path in rows]

    streams = [noise.stream(key, Domain.FLOW_STEP) for key in keys]
    step_noise = _normal(streams, (decoder.steps, *head.noise_shape)).to(start.device)
    only_step = None
    if decoder.method == "onestep":
        chosen = [stream.integers(decoder.steps) for stream in streams]
        only_step = torch.tensor(chosen, device=start.device)
    sample = flow.sample_path(
        velocity, start, step_noise, flow.STEPS[decoder.method], decoder.noise_level, only_step
    )
    end = sample.path[:, -1].clone(memory_format=torch.contiguous_format)
    actions = as_actions(head.to_actions(context, end), len(keys), decoder.ticks)
    paths, drawn, log_prob = map(to_numpy, sample)
    chunks = [
        Chunk(actions[row], sample=paths[row], noise=_first_noise(starts[row]))
        for row in range(len(keys))
    ]
    if not decoder.has_log_prob:
        return chunks
    return [
        replace(each, drawn=drawn[row], log_prob=log_prob[row]) for row, each in enumerate(chunks)
    ]


def _first_noise(start: Array) -> Array:
    return start.ravel()[:_NOISE_KEPT]


def _normal(streams: Sequence[np.random.Generator], shape: tuple[int, ...]) -> Tensor:
    rows = [stream.standard_normal(shape, dtype=np.float32) for stream in streams]
    return torch.from_numpy(np.stack(rows))
