"""The design set: the cases that were in view when the reads and the score were chosen."""

from functools import partial
from pathlib import Path

from benchmarks.study.cases import Case, Subject, factory_file
from benchmarks.study.design import heads
from benchmarks.study.design.heads import Way

ENVS = Path(__file__).with_name("envs.py")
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
_EFFECTS = {"pick-place": 1.0, "reacher": 0.5}
_REWARDS = {"binary": "success", "luck": f"{ENVS}:mostly_luck"}


def _cell(kind: str, way: Way) -> str:
    return {"ar": "ar-t", "flow": "flow-sde"}[kind] + str(NOISE[kind][way.noise])


def _plan(name: str, task: str, kind: str, way: Way, folder: Path) -> dict:
    heads.clone_reacher_heads(folder)
    imports = "from benchmarks.study.design.heads import Way, build"
    plan = {
        "policy": factory_file(folder, name, imports, f"build({task!r}, {kind!r}, {way!r}, HERE)"),
        "reward": _REWARDS.get(way.reward),
        "effect": 0.1 if way.reward == "binary" else _EFFECTS[task],
        "cells": _cell(kind, way),
        "temperatures": NOISE[kind][way.noise],
        "noise_levels": NOISE[kind][way.noise],
        "hedge_noise_level": 0.0,
        "batch_width": 64,
    }
    if task == "reacher":
        return plan | {"env": f"{ENVS}:reacher", "flow_steps": 5}
    return plan | {"episode_seconds": 12}


def design_case(task: str, kind: str, way_name: str) -> Case:
    name, way = f"{task}.{kind}.{way_name}", (WAYS | MORE_WAYS_ON_REACHER)[way_name]
    plan = partial(_plan, name, task, kind, way)
    measure = "return" if way.reward == "luck" else "reward"
    subject = Subject(name, task, "design", plan, TRAINING[task, kind], (0,), measure)
    return Case(name, subject, _cell(kind, way), "grpo")


CASES = [
    design_case(task, kind, way)
    for task, ways in (("pick-place", WAYS), ("reacher", WAYS | MORE_WAYS_ON_REACHER))
    for kind in ("ar", "flow")
    for way in ways
]
