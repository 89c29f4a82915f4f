"""Greedy and temperature sampling of action tokens."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


class TokenSample(NamedTuple):
    """A batch of sequences. Each field is (batch, max_tokens).

    Places after a row's stop token hold that token, with `drawn` false and zeros elsewhere.
    A log-prob of NaN marks a place where the head's logits were no distribution.
    """

    tokens: Tensor
    drawn: Tensor
    log_prob: Tensor
    entropy: Tensor


def tempered_log_probs(logits: Tensor, temperature: float) -> Tensor:
    """The distribution sampled from, (..., vocabulary). Illegal tokens stay at -inf."""
    return torch.log_softmax(logits.double() / temperature, dim=-1)


def entropy(log_probs: Tensor) -> Tensor:
    """Entropy in nats over the last axis, where illegal tokens count for nothing."""
    return -(log_probs.exp() * log_probs.nan_to_num(nan=torch.nan, neginf=0.0)).sum(dim=-1)


def gumbel_max(log_probs: Tensor, uniform: Tensor) -> Tensor:
    """Sample one token a row, given uniform noise in [0, 1) of the same shape."""
    tiny = torch.finfo(uniform.dtype).tiny
    return torch.argmax(log_probs - torch.log(-torch.log(uniform.clamp_min(tiny))), dim=-1)


def sample_tokens(
    next_logits: Callable[[Tensor], Tensor],
    next_uniform: Callable[[int], Tensor],
    *,
    batch: int,
    max_tokens: int,
    stop_token: int | None,
    temperature: float,
) -> TokenSample:
    """Decode on the CPU, greedily at temperature 0, where log-probs and entropies are 0.

    `next_logits` maps the (batch, n) tokens so far to (batch, vocabulary) logits.
    `next_uniform` maps the vocabulary's size to the next (batch, vocabulary) noise.
    """
    tokens = torch.full((batch, max_tokens), stop_token or 0)
    drawn = torch.zeros((batch, max_tokens), dtype=torch.bool)
    log_prob, entropies = torch.zeros((2, batch, max_tokens), dtype=torch.float64)
    running = torch.ones(batch, dtype=torch.bool)
    for place in range(max_tokens):
        logits = next_logits(tokens[:, :place]).cpu()
        if temperature == 0:
            best, chosen = logits.max(dim=-1)
            log_prob[:, place] = torch.where(best.isfinite(), 0.0, torch.nan)
        else:
            log_probs = tempered_log_probs(logits, temperature)
            chosen = gumbel_max(log_probs, next_uniform(logits.shape[-1]))
            log_prob[:, place] = log_probs.gather(-1, chosen[:, None])[:, 0]
            entropies[:, place] = entropy(log_probs)
        drawn[:, place] = running
        if stop_token is None:
            tokens[:, place] = chosen
            continue
        tokens[:, place] = torch.where(running, chosen, stop_token)
        running = running & (chosen != stop_token)
        if not running.any():
            break
    return TokenSample(tokens, drawn, log_prob.where(drawn, 0.0), entropies.where(drawn, 0.0))
