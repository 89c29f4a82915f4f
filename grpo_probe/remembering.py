"""An observation with the memory of a recurrent policy beside it, as a row of bytes."""

from collections.abc import Mapping
from typing import Any

from grpo_probe.arrays import Observation

_SEEN, _MEMORY = "seen", "grpo_probe memory"


def with_memory(observation: Observation, memory: Any) -> Observation:
    """The observation with a memory beside it, if there are both."""
    if memory is None or observation is None:
        return observation
    return {_SEEN: observation, _MEMORY: memory}


def split_memory(observation: Observation) -> tuple[Observation, Any]:
    return observation[_SEEN], observation[_MEMORY]


def without_memory(observation: Observation) -> Observation:
    has_memory = isinstance(observation, Mapping) and _MEMORY in observation
    return observation[_SEEN] if has_memory else observation
