"""The bundled token head: a causal transformer over quantised DCT coefficients."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from grpo_probe.arrays import Observation
from grpo_probe.policies import features

_TICKS, _JOINTS = features.CHUNK_SHAPE
_COEFFICIENTS = 4
_BINS = 95
_WIDTH, _HEADS, _LAYERS = 64, 4, 2
# Bins are even below this size and grow beyond it, since small moves need the most precision.
_FINE_BELOW = 0.15
_BIN_WIDTH = 0.085


def _cosines() -> Tensor:
    """The first DCT-II basis functions, (coefficients, ticks), each with a mean square of 1."""
    phase = torch.outer(torch.arange(_COEFFICIENTS), torch.arange(_TICKS) + 0.5) * math.pi / _TICKS
    return torch.cos(phase) * torch.tensor([1.0] + [math.sqrt(2)] * (_COEFFICIENTS - 1))[:, None]


def tokenise(chunk: Tensor) -> Tensor:
    """A normalised (batch, 30, 6) chunk to (batch, 24) tokens, lowest frequency first."""
    coefficients = (_cosines() @ chunk / _TICKS).flatten(1)
    bins = torch.round(torch.asinh(coefficients / _FINE_BELOW) / _BIN_WIDTH).long()
    return (bins + _BINS // 2).clamp(0, _BINS - 1)


def detokenise(tokens: Tensor) -> Tensor:
    coefficients = _FINE_BELOW * torch.sinh((tokens - _BINS // 2) * _BIN_WIDTH)
    return _cosines().T @ coefficients.view(-1, _COEFFICIENTS, _JOINTS)


@dataclass
class TokenContext:
    embedding: Tensor  # (batch, width)
    origin: Tensor  # (batch, 1, 6)
    cache: dict[int, Tensor] = field(default_factory=dict)  # each layer's keys and values


class _Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.LayerNorm(_WIDTH), nn.LayerNorm(_WIDTH)
        self.attention_in = nn.Linear(_WIDTH, 3 * _WIDTH)
        self.attention_out = nn.Linear(_WIDTH, _WIDTH)
        self.mlp_in, self.mlp_out = nn.Linear(_WIDTH, 3 * _WIDTH), nn.Linear(3 * _WIDTH, _WIDTH)

    def forward(self, x: Tensor, past: Tensor | None) -> tuple[Tensor, Tensor]:
        """Take a whole (batch, n, width) sequence, or one more place after `past`."""
        batch, length, _ = x.shape
        projected = self.attention_in(self.attention_norm(x)).view(batch, length, 3, _HEADS, -1)
        projected = projected.permute(2, 0, 3, 1, 4)
        keys_values = projected[1:] if past is None else torch.cat([past, projected[1:]], dim=3)
        attended = nn.functional.scaled_dot_product_attention(
            projected[0], keys_values[0], keys_values[1], is_causal=past is None
        )
        x = x + self.attention_out(attended.transpose(1, 2).flatten(2))
        return x + self.mlp_out(self.mlp_in(self.mlp_norm(x)).relu()), keys_values


class BundledTokenHead(nn.Module):
    """At each place, the bins outside the range that the demonstrations used are illegal."""

    max_tokens = _COEFFICIENTS * _JOINTS
    stop_token = None
    illegal: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Linear(features.FEATURES, 256),
            nn.SiLU(),
            nn.Linear(256, 256),
            nn.SiLU(),
            nn.Linear(256, _WIDTH),
        )
        # Neighbouring bins mean nearly the same, so bins are embedded through smooth waves.
        waves = torch.outer(torch.arange(_BINS) + 0.5, torch.arange(1, 33)) * math.pi / _BINS
        self.waves = torch.cos(waves) / torch.arange(1, 33).sqrt()
        self.token_in = nn.Linear(32, _WIDTH)
        self.places = nn.Parameter(0.5 * torch.randn(self.max_tokens, _WIDTH))
        self.layers = nn.ModuleList(_Layer() for _ in range(_LAYERS))
        self.norm = nn.LayerNorm(_WIDTH)
        self.waves_out, self.bins_out = nn.Linear(_WIDTH, 32), nn.Linear(_WIDTH, _BINS)
        self.register_buffer("illegal", torch.zeros((self.max_tokens, _BINS), dtype=torch.bool))

    def allow_range_of(self, tokens: Tensor) -> None:
        """Set the legal bins from (n, 24) demonstration tokens."""
        bins = torch.arange(_BINS)
        self.illegal = (bins < tokens.amin(0)[:, None]) | (bins > tokens.amax(0)[:, None])

    def encode(self, observations: Observation) -> TokenContext:
        embedding = self.encoder(features.state_features(observations))
        return TokenContext(embedding, features.chunk_origin(observations))

    def next_logits(self, context: TokenContext, tokens: Tensor) -> Tensor:
        place = tokens.shape[1]
        cached = context.cache[0].shape[3] if context.cache else 0
        if place == 0 or cached != place:
            context.cache.clear()
            return self._logits(context, tokens, first_place=0)[:, -1]
        return self._logits(context, tokens[:, -1:], first_place=place)[:, -1]

    def all_logits(self, context: TokenContext, tokens: Tensor) -> Tensor:
        """(batch, n, vocabulary): the logits that each of the (batch, n) tokens was drawn from."""
        context.cache.clear()
        return self._logits(context, tokens[:, :-1], first_place=0)

    def to_actions(self, context: TokenContext, tokens: Tensor) -> tuple[Tensor, Tensor]:
        actions = features.unnormalise(detokenise(tokens), context.origin)
        return actions, torch.ones(len(tokens), dtype=torch.bool)

    def _logits(self, context: TokenContext, previous: Tensor, first_place: int) -> Tensor:
        x = self.token_in(self.waves[previous])
        if first_place == 0:
            x = nn.functional.pad(x, (0, 0, 1, 0))  # nothing comes before the first token
        places = slice(first_place, first_place + x.shape[1])
        x = x + self.places[places] + context.embedding[:, None]
        for index, layer in enumerate(self.layers):
            x, context.cache[index] = layer(x, context.cache.get(index))
        x = self.norm(x)
        logits: Tensor = 4 * self.waves_out(x) @ self.waves.T + self.bins_out(x)
        return logits.masked_fill(self.illegal[places], -torch.inf)
