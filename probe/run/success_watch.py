"""Stop early if the plan needs success, and the env says nothing of it."""

from collections.abc import Mapping
from typing import Any

from grpo_probe.errors import InputError, first_few
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.table import OWN_COLUMNS

_SILENT_EPISODES = 32


class SuccessWatch:
    """An env may signal success only when it happens. So a resume, or naming its key, is let be."""

    def __init__(self, plan: Plan, is_new: bool) -> None:
        self._env = plan.env
        self._is_watching = is_new and plan.needs_success and plan.success is None
        self._silent_episodes = 0

    def see(self, row: Mapping[str, Any]) -> None:
        if not self._is_watching or row["failure"] is not None:
            return
        self._is_watching = row["success"] is None
        self._silent_episodes += 1
        if self._is_watching and self._silent_episodes == _SILENT_EPISODES:
            keys = [key for key in row if key not in (*OWN_COLUMNS, "return")]
            held = f"Its info holds {first_few(keys, 12)}" if keys else "Its info holds no number"
            raise InputError(
                f"success: in {_SILENT_EPISODES} episodes, {self._env} never gave is_success or "
                f"success. {held}. Name a key or a file.py:function with --success, and give "
                "another --out. If it gives its flag only on a success, repeat this command."
            )
