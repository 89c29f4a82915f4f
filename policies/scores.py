"""What each training method differentiates: a score of stored samples under the present weights.

GRPO's score is the log-prob. FPO has none, and uses minus the flow-matching loss in its place.
"""

from collections.abc import Iterator
from typing import Any, cast

import torch
from torch import Tensor

from grpo_probe.arrays import Observation
from grpo_probe.decoders import flow, gaussian, tokens
from grpo_probe.decoders.settings import Decoder
from grpo_probe.duck_typing import follows
from grpo_probe.policies import outputs
from grpo_probe.policies.protocols import (
    FlowHead,
    GaussianHead,
    Head,
    Policy,
    ScoresWholeSequences,
    TokenHead,
    device_of,
)


def log_probs(
    policy: Policy, decoder: Decoder, observations: Observation, samples: Tensor, drawn: Tensor
) -> Tensor:
    """(batch, positions) on the CPU. Positions where no row of `drawn` is true may be left at 0."""
    head = cast(Head, policy)
    parts = log_prob_parts(head, decoder, head.encode(observations), samples, drawn)
    return torch.cat(list(parts), dim=1)


def log_prob_parts(
    head: Head, decoder: Decoder, context: Any, samples: Tensor, drawn: Tensor
) -> Iterator[Tensor]:
    """The columns of `log_probs`, one forward pass at a time, so that each graph can be freed."""
    samples = samples.to(device_of(head))
    if decoder.method == "temperature":
        length = int(drawn.any(dim=0).sum())
        scores = _of_tokens(cast(TokenHead, head), context, samples[:, :length], decoder)
        yield torch.nn.functional.pad(scores.cpu(), (0, drawn.shape[1] - length))
        return
    if decoder.method == "gaussian":
        mean, std = outputs.mean_and_std(cast(GaussianHead, head), context, len(samples))
        scores = gaussian.tick_log_probs(samples.to(mean.device), mean, decoder.noise_level * std)
        yield scores[:, : drawn.shape[1]].cpu()
        return
    velocity = outputs.velocity_field(cast(FlowHead, head), context)
    for step, is_used in enumerate(drawn.any(dim=0).tolist()):
        if not is_used:
            yield torch.zeros((len(samples), 1), dtype=torch.float64)
            continue
        x = samples[:, step].contiguous()
        v = velocity(x, flow.grid_time(step, decoder.steps))
        landing = flow.STEPS[decoder.method](x, v, step, decoder.steps, decoder.noise_level)
        yield flow.gaussian_log_prob(samples[:, step + 1], landing).cpu()[:, None]


def _of_tokens(head: TokenHead, context: object, sequence: Tensor, decoder: Decoder) -> Tensor:
    if follows(head, ScoresWholeSequences):
        logits = head.all_logits(context, sequence)
    else:
        positions = range(sequence.shape[1])
        logits = torch.stack(
            [outputs.next_logits(head, context, sequence[:, :n]) for n in positions], 1
        )
    scores = tokens.tempered_log_probs(logits, decoder.temperature)
    return scores.gather(-1, sequence[..., None].to(scores.device))[..., 0]


def flow_matching_loss(
    head: FlowHead, context: Any, chunk: Tensor, noise: Tensor, t: float
) -> Tensor:
    """(batch,) on the CPU: how badly the head recovers a chunk from its mix with noise at time t.

    `chunk` and `noise` are (batch, *noise_shape), in the head's own units.
    """
    chunk, noise = chunk.to(device_of(head)), noise.to(device_of(head))
    x = (1 - t) * chunk + t * noise
    predicted_chunk = x - t * outputs.velocity_field(head, context)(x, t)
    return (predicted_chunk - chunk).square().flatten(1).mean(dim=1).cpu()
