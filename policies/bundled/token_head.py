"""The bundled token head: a causal transformer over quantised DCT coefficients."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias, cast

import torch
from torch import Tensor, nn

from grpo_probe.arrays import Observation
from grpo_probe.errors import InputError
from grpo_probe.policies.bundled import features

_TICKS, _JOINTS = features.CHUNK_SHAPE
_COEFFICIENTS = 4
_BINS = 95
_WIDTH, _HEADS, _LAYERS = 64, 4, 2
# Bins are even below this size and grow beyond it, since small moves need the most precision.
_FINE_BELOW = 0.15
_BIN_WIDTH = 0.085
_LayerFunction: TypeAlias = Callable[[Tensor, int, Tensor | None, int], Tensor]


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
    cache: Tensor | None = None  # (layers, keys and values, batch, heads, positions, head width)
    cached_positions: int = 0
    layers: Sequence[_LayerFunction] = ()
    ends: Sequence[Callable[[Tensor], Tensor]] = ()  # what comes before the layers and after


class _Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.LayerNorm(_WIDTH), nn.LayerNorm(_WIDTH)
        self.attention_in = nn.Linear(_WIDTH, 3 * _WIDTH)
        self.attention_out = nn.Linear(_WIDTH, _WIDTH)
        self.mlp_in, self.mlp_out = nn.Linear(_WIDTH, 3 * _WIDTH), nn.Linear(3 * _WIDTH, _WIDTH)

    def as_function(self) -> _LayerFunction:
        """It takes whole sequences, or one more position after the cached ones.

        `x` is (batch * n, width), and `cache` is (keys and values, batch, heads, positions, ...).
        """
        attention_norm, mlp_norm = map(_as_function, (self.attention_norm, self.mlp_norm))
        attention_in, attention_out = map(_as_function, (self.attention_in, self.attention_out))
        mlp_in, mlp_out = map(_as_function, (self.mlp_in, self.mlp_out))

        def layer(x: Tensor, batch: int, cache: Tensor | None, first_position: int) -> Tensor:
            length = len(x) // batch
            projected = attention_in(attention_norm(x)).view(batch, length, 3, _HEADS, -1)
            projected = projected.permute(2, 0, 3, 1, 4)
            keys_values = projected[1:]
            if cache is not None:
                cache.narrow(3, first_position, length).copy_(keys_values)
                keys_values = cache.narrow(3, 0, first_position + length)
            attended = nn.functional.scaled_dot_product_attention(
                projected[0], keys_values[0], keys_values[1], is_causal=first_position == 0
            )
            x = x + attention_out(attended.transpose(1, 2).reshape(-1, _WIDTH))
            return x + mlp_out(mlp_in(mlp_norm(x)).relu())

        return layer


def _as_function(module: nn.Linear | nn.LayerNorm) -> Callable[[Tensor], Tensor]:
    """The module on (rows, features). At this size, calling a module costs as much as its work."""
    weight, bias = module.weight, module.bias
    if isinstance(module, nn.LayerNorm):
        return lambda x: torch.layer_norm(x, (_WIDTH,), weight, bias)
    transposed = weight.T
    return lambda x: torch.addmm(bias, x, transposed)


class BundledTokenHead(nn.Module):
    """At each position, the bins outside the range that the demonstrations used are illegal."""

    max_tokens = _COEFFICIENTS * _JOINTS
    stop_token = None
    illegal: Tensor
    waves: Tensor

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
        self.register_buffer("waves", waves.cos() / torch.arange(1, 33).sqrt(), persistent=False)
        self.token_in = nn.Linear(32, _WIDTH)
        # The position embeddings. The weight files know them by this name.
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
        embedding = self.encoder(features.state_features(observations).to(self.places.device))
        return TokenContext(embedding, features.chunk_origin(observations))

    def next_logits(self, context: TokenContext, tokens: Tensor) -> Tensor:
        position = tokens.shape[1]
        cached, context.cached_positions = context.cached_positions, position + 1
        if position == 0 or cached != position:
            shape = _LAYERS, 2, len(tokens), _HEADS, self.max_tokens, _WIDTH // _HEADS
            context.cache = context.embedding.new_empty(shape)
            return self._logits(context, tokens, first_position=0)[:, -1]
        return self._logits(context, tokens[:, -1:], first_position=position)[:, -1]

    def all_logits(self, context: TokenContext, tokens: Tensor) -> Tensor:
        """(batch, n, vocabulary): the logits that each of the (batch, n) tokens was drawn from."""
        context.cache, context.cached_positions = None, 0
        return self._logits(context, tokens[:, :-1], first_position=0)

    def to_actions(self, context: TokenContext, tokens: Tensor) -> tuple[Tensor, Tensor]:
        actions = features.unnormalise(detokenise(tokens.cpu()), context.origin)
        return actions, torch.ones(len(tokens), dtype=torch.bool)

    def to_tokens(self, observations: Observation, actions: Tensor) -> Tensor:
        """The tokens of the last chunk of (batch, ticks, 6) actions, from where the arm is."""
        if actions.shape[1] < _TICKS:
            raise InputError(f"reference: a demonstration needs {_TICKS} ticks, one whole chunk.")
        origin = features.chunk_origin(observations)
        return tokenise(features.normalise(actions[:, -_TICKS:], origin))

    def _logits(self, context: TokenContext, previous: Tensor, first_position: int) -> Tensor:
        if first_position == 0:
            context.layers = [cast(_Layer, each).as_function() for each in self.layers]
            ends = self.token_in, self.norm, self.waves_out, self.bins_out
            context.ends = [_as_function(each) for each in ends]
        (token_in, norm, waves_out, bins_out), batch = context.ends, len(previous)
        x = token_in(self.waves[previous.flatten()]).view(*previous.shape, _WIDTH)
        if first_position == 0:
            x = nn.functional.pad(x, (0, 0, 1, 0))  # nothing comes before the first token
        positions = slice(first_position, first_position + x.shape[1])
        x = (x + self.places[positions] + context.embedding[:, None]).flatten(0, 1)
        for index, layer in enumerate(context.layers):
            cache = None if context.cache is None else context.cache[index]
            x = layer(x, batch, cache, first_position)
        x = norm(x)
        logits = (4 * waves_out(x) @ self.waves.T + bins_out(x)).view(batch, -1, _BINS)
        return logits.masked_fill(self.illegal[positions], -torch.inf)
