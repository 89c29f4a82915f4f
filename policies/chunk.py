"""What a policy call gives, for one of its rows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from grpo_probe.arrays import Array, Observation
from grpo_probe.decoders.noise import NoiseKey


@dataclass(frozen=True)
class Chunk:
    """One row of a policy call. A field is None where it does not apply."""

    actions: Array  # (ticks, action_dim): those that run
    decoded: bool = True
    sample: Array | None = None  # the tokens, or the flow's path (only its two ends for an ODE)
    drawn: Array | None = None  # for each token, step or tick: whether it was sampled and acts
    log_prob: Array | None = None  # for each of those, over the values that act
    entropy: Array | None = None  # for each token
    noise: Array | None = None  # the first few random numbers that it used
    first_ticks: Array | None = None  # for each sampled value; without them, every value acts
    step_means: Array | None = None  # for each step of an SDE, where it was centred
    step_stds: list[float] | None = None
    # Another sample at the same observation, or as text the error that kept it from being drawn.
    second: "Chunk | str | None" = None
    context_row: Any = None  # its part of the call's context, if a read asked for that
    memory: Array | None = None  # a recurrent policy's state after the call

    @property
    def end(self) -> Array:
        """Where a flow's path ended: the chunk in the head's own units."""
        assert self.sample is not None
        return np.asarray(self.sample[-1])

    @property
    def acts(self) -> Array | None:
        """Which sampled values change a tick that runs. None stands for all of them."""
        if self.first_ticks is None or self.first_ticks.max() < len(self.actions):
            return None
        return self.first_ticks < len(self.actions)


class Call(NamedTuple):
    """One episode's part in a policy call: what it saw, its noise key, and what it got."""

    observation: Observation
    key: NoiseKey
    chunk: Chunk
