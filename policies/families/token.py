"""Token heads. A term of the log-prob is one token."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from grpo_probe.arrays import Array, Observation, batch_size, copied
from grpo_probe.decoders import noise, tokens
from grpo_probe.decoders.bulk_noise import WORDS_PER_BLOCK
from grpo_probe.decoders.noise import Domain, NoiseKeys
from grpo_probe.decoders.settings import Decoder, FirstTicks
from grpo_probe.errors import InputError
from grpo_probe.policies import acting
from grpo_probe.policies.chunk import Chunks
from grpo_probe.policies.devices import device_of
from grpo_probe.policies.families.family import (
    NOISE_KEPT,
    Sampler,
    SamplerSettings,
    SequentialFamily,
    without_idle_terms,
)
from grpo_probe.policies.members import is_count, require
from grpo_probe.policies.outputs import as_actions, next_logits, to_numpy
from grpo_probe.policies.protocols import TokenHead
from grpo_probe.policies.recurrent import context_of

_DRAWN_AHEAD = 1200
_TOKENS_AT_ONCE = 32  # whose logits exist together, of a head that gives its hidden states


class TokenFamily(SequentialFamily):
    name, kinds, noun = "ar", ("token",), "token head"
    protocol, telling_member = TokenHead, "next_logits"
    decoders = ("greedy", "temperature")

    def check(self, policy: TokenHead) -> None:
        require(is_count(policy.max_tokens), "max_tokens", policy.max_tokens, "a count")
        is_token = policy.stop_token is None or is_count(policy.stop_token, least=-math.inf)
        require(is_token, "stop_token", policy.stop_token, "a token's number, or None")
        super().check(policy)

    def samplers(self, kind: str, settings: SamplerSettings) -> Iterator[Sampler]:
        yield Sampler("ar-greedy", self.evaluation(kind, settings))
        for temperature in settings.temperatures:
            decoder = Decoder("temperature", temperature=temperature, top_k=settings.top_k)
            yield Sampler(f"ar-t{temperature}", decoder, settings.draws, "ar-greedy")

    def evaluation(self, kind: str, settings: SamplerSettings) -> Decoder:
        return Decoder("greedy")

    def sample(self, policy: TokenHead, decoder: Decoder, context: Any, keys: NoiseKeys) -> Chunks:
        uniforms, legal = _Uniforms(keys), _LegalTokens(policy, context, decoder.first_ticks)
        settings: dict[str, Any] = {"temperature": decoder.temperature, "top_k": decoder.top_k}
        if legal.known_logits is not None:
            sample = tokens.sample_at_once(legal.known_logits, uniforms.take, **settings)
        else:
            settings |= {"max_tokens": policy.max_tokens, "stop_token": policy.stop_token}
            sample = tokens.sample_tokens(
                legal.next_logits, uniforms.take, batch=len(keys), **settings
            )
        actions, decoded = _decode(policy, context, sample.tokens, decoder.ticks)
        _, drawn, log_prob, entropy = (field.numpy() for field in sample)
        # An argmax over NaNs still gives a token. Fail the episode rather than act on it.
        broken = np.isnan(log_prob).any(axis=1)
        actions[broken], decoded[broken] = np.nan, True
        chunks = Chunks.of(actions, decoded=decoded, sample=sample.tokens)
        if not decoder.has_log_prob:
            return chunks
        first_ticks = acting.confirmed_first_ticks(
            decoder,
            np.where(decoded[:, None, None], actions, np.nan),
            _to_actions(policy, context),
            sample.tokens,
            lambda: legal.farthest_from(sample.tokens),
        )
        chunks = replace(chunks, drawn=drawn, log_prob=log_prob, entropy=entropy)
        return without_idle_terms(replace(chunks, noise=uniforms.first, first_ticks=first_ticks))

    def first_ticks(self, policy: TokenHead, observations: Observation) -> FirstTicks:
        every_position = ((1,) * policy.max_tokens,)
        context = self.encode(policy, copied(observations))
        legal = _LegalTokens(policy, context, every_position)
        greedy, drawn, *_ = tokens.sample_tokens(
            legal.next_logits,
            _Uniforms(noise.as_keys([])).take,
            batch=batch_size(observations),
            max_tokens=policy.max_tokens,
            stop_token=policy.stop_token,
            temperature=0,
        )
        pairs = [(greedy, end) for end in legal.ends(greedy)]
        (found,) = acting.find_first_ticks(_to_actions(policy, context), pairs)
        # The trial shows nothing of the stop token or what follows it, so those count.
        seen = int((drawn & (greedy != _stop_or_none(policy))).all(dim=0).sum())
        own, unseen = found[:seen], (0,) * (policy.max_tokens - seen)
        # A token that later ones are conditioned on acts through them.
        through_later = tuple(np.minimum.accumulate(own[::-1])[::-1].astype(int).tolist())
        sequences = greedy[:, :seen], legal.farthest_from(greedy)[:, :seen]
        if through_later != own and _reads_earlier_tokens(policy, observations, *sequences):
            own = through_later
        return (own + unseen,)

    def acting_counts(self, chunks: Chunks) -> Array:
        return np.asarray(chunks.terms.sum(axis=1))

    def log_probs(
        self, policy: TokenHead, decoder: Decoder, context: Any, chunks: Chunks, step: int
    ) -> Tensor:
        sequences, drawn = chunks.samples.clone(), torch.from_numpy(chunks.terms)
        length = 1 + int(np.flatnonzero(chunks.terms.any(axis=0)).max(initial=0))
        some = (each[:, :length].to(device_of(policy)) for each in (sequences, drawn))
        scores = token_log_probs(
            policy, context, *some, temperature=decoder.temperature, top_k=decoder.top_k
        )
        return torch.nn.functional.pad(scores, (0, drawn.shape[1] - length))


def token_log_probs(
    head: TokenHead,
    context: Any,
    sequences: Tensor,
    drawn: Tensor,
    *,
    temperature: float,
    top_k: int = 0,
) -> Tensor:
    """The (batch, n) log-probs of (batch, n) tokens, and 0 for those that are not `drawn`."""

    def scores(logits: Tensor, positions: slice) -> Tensor:
        # After its end a row's logits may be anything, and a NaN there would spread in a gradient.
        counts, chosen = (each[:, positions].to(logits.device) for each in (drawn, sequences))
        legal = tokens.among_the_top(logits.where(counts[..., None], 0.0), top_k, chosen)
        tempered = tokens.tempered_log_probs(legal, temperature)
        return tempered.gather(-1, chosen[..., None])[..., 0].where(counts, 0.0)

    def from_hidden(to_logits: Callable[[Tensor], Tensor], hidden: Tensor, at: slice) -> Tensor:
        return scores(to_logits(hidden[:, at]), at)

    length = sequences.shape[1]
    if hasattr(head, "all_hidden") and hasattr(head, "to_logits"):
        hidden = head.all_hidden(context, sequences)
        # The backward pass computes each block's logits again, so none is kept.
        blocks = (slice(n, n + _TOKENS_AT_ONCE) for n in range(0, length, _TOKENS_AT_ONCE))
        parts = [
            checkpoint(from_hidden, head.to_logits, hidden, block, use_reentrant=False)
            for block in blocks
        ]
        return torch.cat(parts, dim=1)
    if hasattr(head, "all_logits"):
        return scores(head.all_logits(context, sequences), slice(None))
    logits = [next_logits(head, context, sequences[:, :n]) for n in range(length)]
    return scores(torch.stack(logits, dim=1), slice(None))


class _Uniforms:
    """Each row's token noise. It is drawn in bulk, since each call to a generator is slow."""

    def __init__(self, keys: NoiseKeys) -> None:
        self._keys, self._ahead = keys, np.empty((len(keys), 0))
        self._blocks_drawn = 0
        self.first = self._ahead

    def take(self, size: int) -> Tensor:
        if self._ahead.shape[1] < size:
            blocks = math.ceil(max(size, _DRAWN_AHEAD) / WORDS_PER_BLOCK)
            streams = noise.streams_in_turn(self._keys, Domain.TOKENS, self._blocks_drawn)
            more = np.stack([rng.random(blocks * WORDS_PER_BLOCK) for rng in streams])
            self._blocks_drawn += blocks
            self._ahead = np.hstack([self._ahead, more])
            self.first = self.first if self.first.size else more[:, :NOISE_KEPT].copy()
        taken, self._ahead = self._ahead[:, :size], self._ahead[:, size:]
        return torch.from_numpy(taken)


class _LegalTokens:
    """Notes the lowest and highest legal token wherever one may not act, to try in its place."""

    def __init__(self, head: TokenHead, context: Any, first_ticks: FirstTicks) -> None:
        self._head, self._context, self._ends = head, context, dict[int, Tensor]()
        self._watched = {n for axis in first_ticks for n, first in enumerate(axis) if first}
        self.known_logits = _known_logits(head, context)

    def next_logits(self, so_far: Tensor) -> Tensor:
        if self.known_logits is not None:
            return self.known_logits[:, so_far.shape[1]]
        logits = next_logits(self._head, self._context, so_far)
        if so_far.shape[1] in self._watched:
            self._ends[so_far.shape[1]] = self._lowest_and_highest(logits)
        return logits

    def _lowest_and_highest(self, logits: Tensor) -> Tensor:
        """(2, ...) from (..., vocabulary) logits."""
        size = logits.shape[-1]
        is_no_stop = torch.arange(size, device=logits.device) != _stop_or_none(self._head)
        is_legal = ((logits > -torch.inf) & is_no_stop).byte()
        return torch.stack([is_legal.argmax(dim=-1), size - 1 - is_legal.flip(-1).argmax(dim=-1)])

    def ends(self, sequences: Tensor) -> Tensor:
        """(2, batch, n): the sequences with the lowest tokens, and with the highest."""
        ends = torch.stack([sequences, sequences])
        if self.known_logits is not None:
            watched = sorted(self._watched)
            ends[..., watched] = self._lowest_and_highest(self.known_logits[:, watched])
        elif self._ends:
            ends[..., list(self._ends)] = torch.stack(list(self._ends.values()), dim=-1).cpu()
        return ends

    def farthest_from(self, sequences: Tensor) -> Tensor:
        lowest, highest = self.ends(sequences)
        return torch.where(sequences - lowest > highest - sequences, lowest, highest)


def _known_logits(head: TokenHead, context: Any) -> Tensor | None:
    """(batch, max_tokens, vocabulary) on the host, if the head gives them before any is drawn."""
    if not hasattr(head, "chunk_logits") or head.stop_token is not None:
        return None
    logits: Tensor = head.chunk_logits(context)
    if logits.ndim != 3 or logits.shape[1] != head.max_tokens:
        raise InputError(
            f"policy: chunk_logits gave the shape {tuple(logits.shape)}; it must be "
            f"(batch, {head.max_tokens}, vocabulary)."
        )
    # A larger vocabulary is sampled in two stages, on its device.
    return logits.cpu() if logits.shape[2] <= tokens.ONE_STAGE_UP_TO else None


def _stop_or_none(head: TokenHead) -> int:
    """The stop token, or a number that is no token."""
    return -1 if head.stop_token is None else head.stop_token


def _decode(
    head: TokenHead, context: Any, sequences: Tensor, ticks: int | None = None
) -> tuple[Array, Array]:
    """The actions, and for each row whether it decoded."""
    result = head.to_actions(context, sequences.to(device_of(head), copy=True))
    if not isinstance(result, tuple) or to_numpy(result[-1]).shape != (len(sequences),):
        raise InputError(
            "policy: a token head's to_actions must return (actions, decoded), "
            "where decoded holds one bool for each row."
        )
    return as_actions(result[0], len(sequences), ticks), to_numpy(result[1]).astype(bool)


def _to_actions(head: TokenHead, context: Any) -> acting.ToActions:
    def to_actions(sequences: Tensor) -> Array:
        actions, decoded = _decode(head, context, sequences)
        return np.where(decoded[:, None, None], actions, np.nan)

    return to_actions


def _reads_earlier_tokens(
    head: TokenHead, observations: Observation, first: Tensor, second: Tensor
) -> bool:
    contexts = [context_of(head, copied(observations)) for _ in range(2)]
    return any(
        not torch.equal(
            next_logits(head, contexts[0], first[:, :n]),
            next_logits(head, contexts[1], second[:, :n]),
        )
        for n in range(first.shape[1])
    )
