"""The cases of the study, their split, and the training settings that are fixed for them."""

import random
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
SPLIT_SEED = 0


class Way(NamedTuple):
    """One way for a policy to be."""

    skill: str = "half"  # none, little, half or full
    offset_cm: float = 0.0  # how far off it sees the object or the target
    noise: str = "usual"
    reward: str = "shaped"


WAYS = {
    "untrained": Way(skill="none"),
    "half-trained": Way(),
    "miscalibrated": Way(offset_cm=1.5),
    "too-little-noise": Way(noise="little"),
    "too-much-noise": Way(noise="much"),
    "binary": Way(reward="binary"),
}
MORE_WAYS_ON_REACHER = {
    "undertrained": Way(skill="little"),
    "at-ceiling": Way(skill="full"),
    "at-ceiling-binary": Way(skill="full", reward="binary"),
    "trained-miscalibrated": Way(skill="full", offset_cm=4.0),
    "untrained-binary": Way(skill="none", reward="binary"),
    "mostly-luck": Way(reward="luck"),
}
NOISE = {
    "ar": {"little": 0.1, "usual": 1.0, "much": 2.5},
    "flow": {"little": 0.02, "usual": 0.5, "much": 1.5},
}
TRAINING = {
    ("pick-place", "ar"): {"steps": 12, "learning_rate": 2e-4, "held_out_seeds": 150},
    ("pick-place", "flow"): {"steps": 12, "learning_rate": 2e-5, "held_out_seeds": 150},
    ("reacher", "ar"): {"steps": 24, "learning_rate": 5e-4, "held_out_seeds": 300},
    ("reacher", "flow"): {"steps": 24, "learning_rate": 2e-4, "held_out_seeds": 300},
}


class Case(NamedTuple):
    task: str
    kind: str
    way_name: str

    @property
    def name(self) -> str:
        return ".".join(self)

    @property
    def way(self) -> Way:
        return (WAYS | MORE_WAYS_ON_REACHER)[self.way_name]

    @property
    def effect(self) -> float:
        return (
            0.1 if self.way.reward == "binary" else {"pick-place": 1.0, "reacher": 0.5}[self.task]
        )

    @property
    def cell(self) -> str:
        return {"ar": "ar-t", "flow": "flow-sde"}[self.kind] + str(NOISE[self.kind][self.way.noise])

    def plan(self, policy: str) -> dict[str, object]:
        level = NOISE[self.kind][self.way.noise]
        plan = {"policy": policy, "effect": self.effect, "batch_width": 64, "workers": 1}
        plan |= {"temperatures": level, "noise_levels": level, "hedge_noise_level": 0.0}
        if self.task == "reacher":
            plan |= {"env": f"{HERE}/tasks.py:reacher", "flow_steps": 5}
        else:
            plan |= {"episode_seconds": 12}
        rewards = {"binary": "success", "luck": f"{HERE}/tasks.py:mostly_luck"}
        return plan | {"reward": rewards.get(self.way.reward), "cells": self.cell}


CASES = [
    Case(task, kind, way)
    for task, ways in (("pick-place", WAYS), ("reacher", WAYS | MORE_WAYS_ON_REACHER))
    for kind in ("ar", "flow")
    for way in ways
]


def splits() -> dict[Case, str]:
    """Within each task and head kind, a seeded shuffle sends half of the cases each way."""
    rng, found = random.Random(SPLIT_SEED), {}
    for task, kind in TRAINING:
        cases = [case for case in CASES if (case.task, case.kind) == (task, kind)]
        rng.shuffle(cases)
        found |= {case: ("design", "held-out")[place % 2] for place, case in enumerate(cases)}
    return found
