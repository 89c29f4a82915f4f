"""One slot's part of what a batched simulator returns."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from grpo_probe.arrays import Array, on_host

_FINAL_INFO, _FINAL_OBSERVATION = "final_info", "final_obs"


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
        keys = (
            k for k in self._infos if k[0] != "_" and k not in (_FINAL_INFO, _FINAL_OBSERVATION)
        )
        return {key: self._column(key)[slot] for key in keys if self._has(key)[slot]}

    def last_observation(self, slot: int) -> Any:
        """That of an episode whose slot has reset itself."""
        return self._infos[_FINAL_OBSERVATION][slot]

    def flags(self, key: str) -> tuple[Array, Array]:
        """(slots,) twice: which slots state this key, and their values."""
        has = self._has(key) & ~self.has_reset
        values = np.zeros(self._count, object)
        if has.any():
            values[has] = self._column(key).reshape(self._count)[has]
        if self._final is not None:
            at_the_end, last = self._final.flags(key)
            has = has | (at_the_end & self.has_reset)
            values = np.where(self.has_reset, last, values)
        return has, values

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
