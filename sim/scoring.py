"""The reward and the success signal, as a plan names them."""

import math
from typing import Any

import numpy as np

from grpo_probe.arrays import Observation
from grpo_probe.errors import InputError, suggest
from grpo_probe.factories import is_factory, load_callable
from grpo_probe.sim.config import GOAL_SCORE, EnvConfig
from grpo_probe.text import shorten

NO_SIGNAL = -1  # in place of 1 or 0, for a tick that says nothing of success
_SUCCESS_KEYS = ("is_success", "success")


class Scoring:
    def __init__(self, config: EnvConfig) -> None:
        self._config = config
        self.success_keys = (config.success,) if config.success else _SUCCESS_KEYS
        named = {
            "reward": config.reward,
            "success": config.success or "",
            "goal": config.goal or "",
        }
        self._functions = {
            key: load_callable(reference, key)
            for key, reference in named.items()
            if is_factory(reference)
        }
        self.reward_reads_observation = bool({"reward", "goal"} & self._functions.keys())
        self.success_reads_observation = "success" in self._functions

    def success(self, info: dict[str, Any], observation: Observation, reward: float) -> int:
        """What one tick says of success: 1, 0 or NO_SIGNAL."""
        if function := self._functions.get("success"):
            value = function(info | {"observation": observation, "reward": reward})
            return value is not None and _as_flag(value, str(self._config.success))
        signals = [
            _as_flag(info[key], key) for key in self.success_keys if info.get(key) is not None
        ]
        return any(signals) if signals else NO_SIGNAL

    def is_solved_at_reset(self, info: dict[str, Any]) -> bool:
        """A user's function is not asked, since it may need what only a step gives."""
        numbers = (_as_number(info.get(key)) for key in self.success_keys)
        return any(isinstance(each, int | float) and each == 1 for each in numbers)

    def reward(self, ending: dict[str, Any], observation: Observation) -> float | None:
        """`ending` is the last info, with the episode's return, success and ticks."""
        if function := self._functions.get("reward"):
            return finite(float(function(ending | {"observation": observation})))
        name = self._config.reward
        if name in ("return", "success"):
            return None if ending[name] is None else float(ending[name])
        choices = measures_in(ending) | {"success": ending["success"]}
        if name not in choices:
            raise InputError(
                f"reward: {self._config.env} ends with no {name!r}; {suggest(name, choices)}"
            )
        return None if choices[name] is None else float(choices[name])

    def goal_score(self, ending: dict[str, Any], observation: Observation) -> dict[str, Any]:
        """The row's field for a goal that is a function. Any other goal is a field already."""
        goal, function = self._config.goal, self._functions.get("goal")
        if function is not None:
            return {GOAL_SCORE: finite(float(function(ending | {"observation": observation})))}
        if goal is None:
            return {}
        choices = [*measures_in(ending), *_SUCCESS_KEYS]
        if goal not in choices:
            raise InputError(
                f"goal: {self._config.env} ends with no {goal!r}; {suggest(goal, choices)}"
            )
        return {}


def measures_in(info: dict[str, Any], trace: str | None = None) -> dict[str, Any]:
    """The entries of an `info` that go into a row: its numbers, and the list named `trace`."""
    measures: dict[str, Any] = {}
    for key, value in info.items():
        number = _as_number(value)
        if key == trace:
            measures[key] = [finite(float(each)) for each in np.ravel(value)]
        elif isinstance(number, float):
            measures[str(key)] = finite(number)
        elif number is None or isinstance(number, int):
            measures[str(key)] = number
    return {key: value for key, value in measures.items() if key not in _SUCCESS_KEYS}


def _as_number(value: object) -> object:
    """A tensor of one element as a Python number. Anything else stays as it is."""
    if (
        value is not None
        and hasattr(value, "item")
        and hasattr(value, "shape")
        and math.prod(value.shape) == 1
    ):
        return value.item()
    return value


def _as_flag(value: object, source: str) -> bool:
    """Text, NaN and distances would all count as true, so they are refused."""
    number = _as_number(value)
    if isinstance(number, int | float) and number in (0, 1):
        return bool(number)
    raise InputError(
        f"success: {source} gave {shorten(repr(value))}, which is neither true nor false; name "
        "another key of info with --success, or a file.py:function that returns a bool."
    )


def finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
