"""One slot's part of what a batched simulator returns."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from grpo_probe.arrays import Array, Observation, on_host, take
from grpo_probe.sim.scoring import NO_SIGNAL

_FINAL_INFO = "final_info"
_FINAL_OBSERVATION_KEYS = ("final_obs", "final_observation")  # Gymnasium's, and ManiSkill's
UNCLEAR = 2  # a signal that is neither true nor false


class Infos:
    """In Gymnasium's form, each key has a value for each slot, and `_key` says which ones count."""

    def __init__(self, infos: Mapping[str, Any], count: int) -> None:
        self._infos, self._count = infos, count
        self._columns: dict[str, Any] = {}
        final = infos.get(_FINAL_INFO)
        # An env that resets itself within a step keeps the episode's last info here.
        self._final = Infos(final, count) if isinstance(final, Mapping) else None
        self.has_reset = np.zeros(count, bool)
        if self._final is not None:
            self.has_reset = on_host(infos[f"_{_FINAL_INFO}"])

    def of_slot(self, slot: int) -> dict[str, Any]:
        if self._final is not None and self.has_reset[slot]:
            return self._final.of_slot(slot)
        return {key: self._column(key)[slot] for key, has in self._stated.items() if has[slot]}

    @cached_property
    def _stated(self) -> dict[str, Array]:
        ignored = (_FINAL_INFO, *_FINAL_OBSERVATION_KEYS)
        return {k: self._has(k) for k in self._infos if k[0] != "_" and k not in ignored}

    def last_observation(self, slot: int) -> Observation:
        """That of an episode whose slot has reset itself."""
        finals = next(self._infos[key] for key in _FINAL_OBSERVATION_KEYS if key in self._infos)
        return take(finals, slot) if isinstance(finals, Mapping) else finals[slot]

    def signals(self, key: str) -> Array:
        """(slots,): what each slot states under this key, as 1, 0, NO_SIGNAL or UNCLEAR."""
        signals = np.full(self._count, NO_SIGNAL)
        column = self._column(key)
        if column is not None:
            values = column.reshape(self._count)
            stated = np.where(values == 1, 1, np.where(values == 0, 0, UNCLEAR))
            signals = np.where(self._has(key), stated, NO_SIGNAL)
        if self._final is not None:
            signals = np.where(self.has_reset, self._final.signals(key), signals)
        return signals

    def _column(self, key: str) -> Any:
        """None for an entry that is not by slot, such as a table of the env's own logs."""
        if key not in self._columns:
            value = self._infos.get(key)
            if isinstance(value, list):
                value = np.array(value) if all(map(np.isscalar, value)) else None
            column = None if value is None or isinstance(value, Mapping) else on_host(value)
            is_by_slot = column is not None and column.shape[:1] == (self._count,)
            self._columns[key] = column if is_by_slot else None
        return self._columns[key]

    def _has(self, key: str) -> Array:
        if self._column(key) is None:
            return np.zeros(self._count, bool)
        mask = self._column(f"_{key}")
        return np.ones(self._count, bool) if mask is None else np.asarray(mask)
