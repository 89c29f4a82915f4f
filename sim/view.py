"""What a policy is shown of an episode, beyond the env's own observation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from grpo_probe.arrays import INSTRUCTION_KEY, Array, Observation, batch_size, stack


@dataclass(frozen=True)
class View:
    has_instruction: bool = False
    history: int | None = None  # if set, each leaf holds so many ticks, oldest first
    memory_bytes: int = 0  # of a recurrent policy, which the first observation has as zeros

    @property
    def first_memory(self) -> Array | None:
        """A recurrent policy's memory before its first call."""
        return np.zeros(self.memory_bytes, np.uint8) if self.memory_bytes else None

    def show(self, recent: Sequence[Observation], instruction: str) -> Observation:
        """A batch as the policy asked to see it, from the batches of the last ticks."""
        seen = stack(recent[-self.history :], axis=1) if self.history else recent[-1]
        return with_instruction(seen, instruction) if self.has_instruction else seen


PLAIN_VIEW = View()


def with_instruction(observation: Observation, instruction: str) -> Observation:
    """A batch as a dict with one more leaf. One that is a bare array goes under `state`."""
    if isinstance(observation, tuple):
        observation = {str(index): each for index, each in enumerate(observation)}
    elif not isinstance(observation, Mapping):
        observation = {"state": observation}
    return {**observation, INSTRUCTION_KEY: np.full(batch_size(observation), instruction)}
