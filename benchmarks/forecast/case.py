"""A case is one policy under one reward, with one way to train it."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from grpo_probe.probe.trainers import own

SUCCESS_EFFECT = 0.1
BATCH = 128  # of `train` at its defaults
# Each head's family, cell and method.
HEADS = {
    "token": ("ar", "ar-t1.0", "grpo"),
    "gaussian": ("gaussian", "gaussian-std1.0", "grpo"),
    "sde": ("flow", "flow-sde0.5", "grpo"),
    "fpo": ("flow", "flow-sde0.5", "fpo"),
}


class Case(NamedTuple):
    name: str
    task: str
    # The settings of `run`. It is given a folder, in which it may keep a head that it clones.
    plan: Callable[[Path], dict]
    method: str = "grpo"
    trainer: str = own.NAME
    episodes: int = 48 * BATCH
    traits: tuple[str, ...] = ()  # of: foreign, manipulation, success, camera, suite

    @property
    def is_on_success(self) -> bool:
        return "success" in self.traits
