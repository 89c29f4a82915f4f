"""A token head for slide_env.py.

grpo-probe run --policy examples/token_head.py:make_policy --env examples/slide_env.py:make_env \
    --effect 0.1
"""

import torch
from torch import nn

FORCES = torch.linspace(-1, 1, 11)


class BinnedHead(nn.Module):
    """One token for each axis. Yours would call a transformer in `next_logits`."""

    max_tokens = 2
    stop_token = None

    def __init__(self):
        super().__init__()
        self.gains = nn.Parameter(torch.tensor([0.6, 0.8]))  # what a training would change

    def encode(self, observations):
        """Whatever every token shares: here, the force wanted, (batch, 2)."""
        position, speed = torch.as_tensor(observations, device=self.gains.device).split(2, dim=1)
        return -self.gains[0] * position - self.gains[1] * speed

    def next_logits(self, wanted, tokens):
        """(batch, vocabulary), after the (batch, n) tokens so far."""
        return -20 * (FORCES.to(wanted) - wanted[:, tokens.shape[1], None]) ** 2

    def to_actions(self, wanted, tokens):
        """Five ticks of one force, and whether each row decoded."""
        return FORCES[tokens.cpu()][:, None].repeat(1, 5, 1), torch.ones(
            len(tokens), dtype=torch.bool
        )


def make_policy(device="cpu"):
    return BinnedHead().to(device)
