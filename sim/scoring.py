"""The reward and the success signal, as a plan names them."""

import math
from typing import Any

import numpy as np

from grpo_probe.arrays import Observation
from grpo_probe.errors import InputError, suggest
from grpo_probe.factories import is_factory, load_callable
from grpo_probe.sim.config import EnvConfig

_SUCCESS_KEYS = ("is_success", "success")


class Scoring:
    def __init__(self, config: EnvConfig) -> None:
        self._config = config
        self._functions = {
            key: load_callable(reference, key)
            for key, reference in (("reward", config.reward), ("success", config.success or ""))
            if is_factory(reference)
        }

    def success(self, info: dict[str, Any], observation: Observation, reward: float) -> bool | None:
        """What one tick says of success, if anything."""
        if function := self._functions.get("success"):
            return bool(function(info | {"observation": observation, "reward": reward}))
        keys = (self._config.success,) if self._config.success else _SUCCESS_KEYS
        signals = [bool(info[key]) for key in keys if info.get(key) is not None]
        return any(signals) if signals else None

    def reward(self, ending: dict[str, Any], observation: Observation) -> float | None:
        """`ending` is the last info, with the episode's return, success and ticks."""
        if function := self._functions.get("reward"):
            return finite(float(function(ending | {"observation": observation})))
        choices, name = measures_in(ending) | {"success": ending["success"]}, self._config.reward
        if name not in choices:
            raise InputError(
                f"reward: {self._config.env} ends with no {name!r}; {suggest(name, choices)}"
            )
        return None if choices[name] is None else float(choices[name])


def measures_in(info: dict[str, Any], trace: str | None = None) -> dict[str, Any]:
    """The entries of an `info` that go into a row: its numbers, and the list named `trace`."""
    measures: dict[str, Any] = {}
    for key, value in info.items():
        if key == trace:
            value = measures[key] = [finite(float(each)) for each in np.ravel(value)]
        if isinstance(value, np.generic | np.ndarray) and value.size == 1:
            value = value.item()
        if isinstance(value, float):
            measures[str(key)] = finite(value)
        elif value is None or isinstance(value, int):
            measures[str(key)] = value
    return {key: value for key, value in measures.items() if key not in _SUCCESS_KEYS}


def finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
