"""The log-probs of stored samples under a head's present weights, with their gradients."""

from typing import cast

import torch
from torch import Tensor

from grpo_probe.arrays import Observation
from grpo_probe.decoders import flow, tokens
from grpo_probe.decoders.settings import Decoder
from grpo_probe.duck_typing import follows
from grpo_probe.policies import sampling
from grpo_probe.policies.protocols import (
    FlowHead,
    Policy,
    ScoresWholeSequences,
    TokenHead,
    device_of,
)


def log_probs(
    policy: Policy, decoder: Decoder, observations: Observation, samples: Tensor, drawn: Tensor
) -> Tensor:
    """(batch, positions) on the CPU. Positions where no row of `drawn` is true may be left at 0."""
    head = cast(TokenHead | FlowHead, policy)
    context, samples = head.encode(observations), samples.to(device_of(head))
    if decoder.method == "temperature":
        positions = int(drawn.any(dim=0).sum())
        scores = _of_tokens(cast(TokenHead, head), context, samples[:, :positions], decoder)
        return torch.nn.functional.pad(scores.cpu(), (0, drawn.shape[1] - positions))
    velocity, columns = sampling.velocity_field(cast(FlowHead, head), context), []
    for step, is_used in enumerate(drawn.any(dim=0).tolist()):
        column = torch.zeros(len(samples), dtype=torch.float64)
        if is_used:
            x = samples[:, step].contiguous()
            v = velocity(x, flow.grid_time(step, decoder.steps))
            gaussian = flow.STEPS[decoder.method](x, v, step, decoder.steps, decoder.noise_level)
            column = flow.gaussian_log_prob(samples[:, step + 1], gaussian).cpu()
        columns.append(column)
    return torch.stack(columns, dim=1)


def _of_tokens(head: TokenHead, context: object, sequence: Tensor, decoder: Decoder) -> Tensor:
    if follows(head, ScoresWholeSequences):
        logits = head.all_logits(context, sequence)
    else:
        positions = range(sequence.shape[1])
        logits = torch.stack(
            [sampling.next_logits(head, context, sequence[:, :n]) for n in positions], 1
        )
    scores = tokens.tempered_log_probs(logits, decoder.temperature)
    return scores.gather(-1, sequence[..., None].to(scores.device))[..., 0]
