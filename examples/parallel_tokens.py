"""A head that draws a whole chunk of tokens from one forward pass, as OpenVLA-OFT does.

grpo-probe run --policy examples/parallel_tokens.py:ParallelHead \
    --env examples/slide_env.py:make_env --effect 0.1
"""

import torch

FORCES = torch.linspace(-1, 1, 11)
TICKS, AXES = 5, 2


class ParallelHead(torch.nn.Module):
    max_tokens = TICKS * AXES
    stop_token = None
    context_is_reusable = True  # so that the second sample of a call needs no second pass

    def __init__(self, device="cpu"):
        super().__init__()
        self.gains = torch.nn.Parameter(torch.tensor([-0.6, -0.8], device=device))

    def forward(self, observations):
        """The (batch, max_tokens, vocabulary) logits. Yours would call a transformer here."""
        position, speed = torch.as_tensor(observations, device=self.gains.device).split(AXES, dim=1)
        wanted = self.gains[0] * position + self.gains[1] * speed
        return -20 * (FORCES.to(wanted) - wanted.repeat(1, TICKS)[..., None]) ** 2

    def encode(self, observations):
        """The one forward pass. Its logits are the context."""
        return self(observations)

    def next_logits(self, logits, tokens):
        """No token depends on those before it, so this only looks up the next position."""
        return logits[:, tokens.shape[1]]

    def chunk_logits(self, logits):
        """With this, the tokens are drawn together, which is far quicker on a GPU."""
        return logits

    def to_actions(self, logits, tokens):
        return FORCES[tokens.cpu()].view(-1, TICKS, AXES), torch.ones(len(tokens), dtype=torch.bool)
