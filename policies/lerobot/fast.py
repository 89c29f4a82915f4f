"""pi0_fast as a token head."""

from dataclasses import dataclass
from typing import Any, cast

import torch
from lerobot.policies.common.vla_utils import prepare_attention_masks_4d
from lerobot.utils.constants import ACTION_TOKEN_MASK, ACTION_TOKENS
from torch import Tensor

from grpo_probe.arrays import Observation
from grpo_probe.policies.lerobot import internals
from grpo_probe.policies.lerobot.heads import LeRobotWrapper
from grpo_probe.policies.lerobot.processing import Processing


@dataclass
class FastContext:
    seen: Tensor  # (batch, length): which positions so far are not padding
    last_hidden: Tensor | None = None  # (batch, 1, width)
    cache: Any = None


class FastHead(LeRobotWrapper):
    """It samples from the whole vocabulary as LeRobot does, but never repairs a bad sequence."""

    def __init__(self, policy: Any, processing: Processing) -> None:
        super().__init__(policy, processing)
        self._text, self._backbone = processing.text_tokenizer, policy.model.paligemma_with_expert
        self._prefix: list[int] = self._text.encode("Action: ", add_special_tokens=False)
        self.max_tokens: int = policy.config.max_decoding_steps
        self.stop_token: int = self._text.convert_tokens_to_ids("|")

    def encode(self, observations: Observation) -> FastContext:
        batch, pad = self.processing.batch(observations), torch.nn.functional.pad
        embeddings, seen, attends, _, _ = self.policy.model.embed_prefix_fast(
            *internals.images_and_masks(self.policy, batch),
            pad(batch["observation.language.tokens"], (0, 1), value=self._text.bos_token_id),
            pad(batch["observation.language.attention_mask"], (0, 1), value=True),
        )
        context = FastContext(seen)
        self._feed(context, embeddings, attends)
        return context

    def next_logits(self, context: FastContext, tokens: Tensor) -> Tensor:
        if tokens.shape[1]:
            context.seen = torch.nn.functional.pad(context.seen, (0, 1), value=True)
            embedding = self._backbone.embed_language_tokens(tokens[:, -1:])
            self._feed(context, embedding, context.seen[:, None])
        assert context.last_hidden is not None
        return self.to_logits(context.last_hidden)[:, -1]

    def all_hidden(self, context: FastContext, tokens: Tensor) -> Tensor:
        first, count = context.last_hidden, tokens.shape[1] - 1
        assert first is not None
        if not count:
            return first
        known = context.seen.shape[1]
        context.seen = torch.nn.functional.pad(context.seen, (0, count), value=True)
        causal = context.seen.new_ones((count, known + count)).tril(known)
        embeddings = self._backbone.embed_language_tokens(tokens[:, :-1])
        later = self._feed(context, embeddings, context.seen[:, None] & causal)
        return torch.cat([first, later], dim=1)

    def to_logits(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self._backbone.paligemma.lm_head(hidden)
        return logits

    def _feed(self, context: FastContext, embeddings: Tensor, attends: Tensor) -> Tensor:
        """The states of (batch, n, width) more positions, which attend as (batch, n, all) says."""
        first_layer = self._backbone.paligemma.model.language_model.layers[0]
        dtype = first_layer.self_attn.q_proj.weight.dtype
        (hidden, _), context.cache = self._backbone.forward(
            attention_mask=prepare_attention_masks_4d(attends, dtype=dtype),
            position_ids=context.seen.cumsum(dim=1)[:, -embeddings.shape[1] :] - 1,
            past_key_values=context.cache,
            inputs_embeds=[embeddings.to(dtype), None],
            use_cache=True,
            adarms_cond=[None, None],
        )
        context.last_hidden = hidden[:, -1:]
        return cast(Tensor, hidden)

    def to_actions(self, context: FastContext, tokens: Tensor) -> tuple[Tensor, Tensor]:
        shape = self.policy.config.chunk_size, self._action_dim
        codes = [self._action_codes(row) for row in tokens.tolist()]
        chunks = torch.zeros((len(tokens), *shape))
        for row, each in enumerate(codes):
            if each is not None:
                chunks[row] = torch.tensor(self.policy.decode_actions_with_fast([each], *shape)[0])
        decoded = torch.tensor([each is not None for each in codes])
        return self.processing.actions(chunks.to(self.device)), decoded

    def _action_codes(self, row: list[int]) -> list[int] | None:
        """A row's FAST codes, if they follow the prefix and spell exactly one chunk."""
        row = row[: row.index(self.stop_token)] if self.stop_token in row else row
        if row[: len(self._prefix)] == self._prefix:
            row = row[len(self._prefix) :]
        elif self.policy.config.validate_action_token_prefix:
            return None
        # FAST codes take the end of the text vocabulary, counting backwards.
        last_code = self._text.vocab_size - 1 - self.policy.config.fast_skip_tokens
        codes = [last_code - token for token in row]
        spelling = self.policy.action_tokenizer.bpe_tokenizer
        if not codes or min(codes) < 0 or max(codes) >= len(spelling):
            return None
        is_whole = len(spelling.decode(codes)) == self.policy.config.chunk_size * self._action_dim
        return codes if is_whole else None

    def to_tokens(self, observations: Observation, actions: Tensor) -> Tensor:
        """The (1, n) tokens of the last chunk of a batch of one."""
        batch = self.processing.batch(observations, actions[:, -self.policy.config.chunk_size :])
        tokens: Tensor = batch[ACTION_TOKENS][batch[ACTION_TOKEN_MASK]][None, 1:]  # after BOS
        return tokens[:, : tokens[0].tolist().index(self.stop_token) + 1]

    def own_actions(self, observations: Observation, noise: None, steps: int) -> Tensor:
        # LeRobot takes n_action_steps for the DCT's length, which is right only at chunk_size.
        with self._configured(n_action_steps=self.policy.config.chunk_size, temperature=0.0):
            return self._predict(observations)
