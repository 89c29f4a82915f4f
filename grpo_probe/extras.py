"""The optional dependencies, each of which is an extra of the same name."""

import importlib.util
from typing import Literal

from grpo_probe.errors import InputError

_NEEDS = {"lerobot": "LeRobot and Python 3.12 or later", "ray": "Ray"}


def require_extra(extra: Literal["lerobot", "ray"], needed_by: str) -> None:
    if importlib.util.find_spec(extra) is None:
        raise InputError(
            f"{needed_by}: this needs {_NEEDS[extra]}. In a clone of grpo-probe, run: "
            f'pip install ".[{extra}]"'
        )
