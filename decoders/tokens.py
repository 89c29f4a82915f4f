"""Greedy and temperature sampling of action tokens."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

ONE_STAGE_UP_TO, _BLOCK = 4096, 512


class TokenSample(NamedTuple):
    """A batch of sequences. Each field is (batch, max_tokens).

    Positions after a row's stop token hold that token, with `drawn` false and zeros elsewhere.
    A log-prob of NaN marks a position where the head's logits were NaN, or were all -inf.
    """

    tokens: Tensor
    drawn: Tensor
    log_prob: Tensor
    entropy: Tensor


def tempered_log_probs(logits: Tensor, temperature: float) -> Tensor:
    """The distribution sampled from, (..., vocabulary). Illegal tokens stay at -inf."""
    return torch.log_softmax(logits.double() / temperature, dim=-1)


def among_the_top(logits: Tensor, top_k: int, chosen: Tensor | None = None) -> Tensor:
    """The logits, with those below the k-th largest made illegal. A `top_k` of 0 keeps all.

    If an update has pushed out a `chosen` token since it was drawn, that takes the k-th place. So
    its log-prob does not jump as two tokens change ranks.
    """
    if not 0 < top_k < logits.shape[-1]:
        return logits
    top = logits.topk(top_k).values
    is_kept = logits >= top[..., -1:]
    if chosen is not None:
        is_kept = is_kept.where(is_kept.gather(-1, chosen[..., None]), logits >= top[..., -2:-1])
        is_kept = is_kept.scatter(-1, chosen[..., None], True)
    return logits.where(is_kept | logits.isnan(), -torch.inf)


def entropy(log_probs: Tensor) -> Tensor:
    """Entropy in nats over the last axis, where illegal tokens count for nothing."""
    return -(log_probs.exp() * log_probs.nan_to_num(nan=torch.nan, neginf=0.0)).sum(dim=-1)


def gumbel_max(log_probs: Tensor, uniform: Tensor) -> Tensor:
    """Sample one token a row, given uniform noise in [0, 1) of the same shape."""
    tiny = torch.finfo(uniform.dtype).tiny
    return torch.argmax(log_probs - torch.log(-torch.log(uniform.clamp_min(tiny))), dim=-1)


def choose(log_probs: Tensor, next_uniform: Callable[[int], Tensor]) -> Tensor:
    """Sample a token a row, on the CPU. A language model's vocabulary is taken in two stages."""
    batch, size = log_probs.shape
    if size <= ONE_STAGE_UP_TO:
        return gumbel_max(log_probs.cpu(), next_uniform(size))
    # Sampling a block, then a token within it, gives the same distribution from far less noise.
    padded = torch.nn.functional.pad(log_probs, (0, -size % _BLOCK), value=-torch.inf)
    blocks = padded.view(batch, -1, _BLOCK)
    block = gumbel_max(blocks.logsumexp(dim=-1).cpu(), next_uniform(blocks.shape[1]))
    within = gumbel_max(blocks[torch.arange(batch), block].cpu(), next_uniform(_BLOCK))
    return (block * _BLOCK + within).clamp_max(size - 1)


def sample_tokens(
    next_logits: Callable[[Tensor], Tensor],
    next_uniform: Callable[[int], Tensor],
    *,
    batch: int,
    max_tokens: int,
    stop_token: int | None,
    temperature: float,
    top_k: int = 0,
) -> TokenSample:
    """Decode greedily at temperature 0, where log-probs and entropies are 0.

    `next_logits` maps the (batch, n) tokens so far to (batch, vocabulary) logits.
    `next_uniform` maps a size to the next (batch, size) noise.
    """
    tokens = torch.full((batch, max_tokens), stop_token or 0)
    drawn = torch.zeros((batch, max_tokens), dtype=torch.bool)
    log_prob, entropies = torch.zeros((2, batch, max_tokens), dtype=torch.float64)
    running = torch.ones(batch, dtype=torch.bool)
    for position in range(max_tokens):
        logits = next_logits(tokens[:, :position])
        logits = logits if logits.is_cuda else logits.cpu()  # not every device has float64
        if temperature == 0:
            best, chosen = (each.cpu() for each in logits.max(dim=-1))
            log_prob[:, position] = torch.where(best.isfinite(), 0.0, torch.nan)
        else:
            log_probs = tempered_log_probs(among_the_top(logits, top_k), temperature)
            chosen = choose(log_probs, next_uniform)
            log_prob[:, position] = log_probs[torch.arange(batch), chosen]
            entropies[:, position] = entropy(log_probs)
        drawn[:, position] = running
        if stop_token is None:
            tokens[:, position] = chosen
            continue
        tokens[:, position] = torch.where(running, chosen, stop_token)
        running = running & (chosen != stop_token)
        if not running.any():
            break
    return TokenSample(tokens, drawn, log_prob.where(drawn, 0.0), entropies.where(drawn, 0.0))


def sample_at_once(
    logits: Tensor, next_uniform: Callable[[int], Tensor], *, temperature: float, top_k: int = 0
) -> TokenSample:
    """What `sample_tokens` gives, for (batch, tokens, vocabulary) logits that are known ahead."""
    batch, length, _ = logits.shape
    each_alone = sample_tokens(
        lambda _: logits.flatten(0, 1),
        lambda size: next_uniform(length * size).reshape(batch * length, size),
        batch=batch * length,
        max_tokens=1,
        stop_token=None,
        temperature=temperature,
        top_k=top_k,
    )
    return TokenSample(*(field.view(batch, length) for field in each_alone))
