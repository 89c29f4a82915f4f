"""The held-out cases, as PROTOCOL.md fixes them."""

from functools import partial
from pathlib import Path

from benchmarks.study.cases import Case, Subject, factory_file
from benchmarks.study.held_out import heads
from benchmarks.study.held_out.heads import Recipe
from benchmarks.study.held_out.tasks import TASKS

ENVS = Path(__file__).with_name("envs.py")
TRAINING = {"steps": 24, "groups": 16, "held_out_seeds": 300}
DATA_SEEDS = (0, 1)
BINARY_EFFECT = 0.1
_REWARDS = {
    "shaped": "return",
    "binary": "success",
    "some-luck": f"{ENVS}:some_luck",
    "mostly-luck": f"{ENVS}:mostly_luck",
}
_SAMPLERS = {
    "ar": ("temperatures", "ar-t"),
    "flow": ("noise_levels", "flow-sde"),
    "gaussian": ("std_scales", "gaussian-std"),
}
FAINT_SDE = 0.02  # the initial noise then decides the outcome, and GRPO gives it no credit


def _plan(name: str, recipe: Recipe, reward: str, levels: tuple[float, ...], folder: Path) -> dict:
    heads.prepare(recipe, folder)
    task, (key, stem) = TASKS[recipe.task], _SAMPLERS[recipe.kind]
    imports = "from benchmarks.study.held_out.heads import Recipe, build"
    return {
        "policy": factory_file(folder, name, imports, f"build({recipe!r}, HERE)"),
        "env": f"{ENVS}:{task.name}",
        "suite": task.suite,
        "reward": _REWARDS[reward],
        "effect": BINARY_EFFECT if reward == "binary" else task.effect,
        key: levels,
        "cells": [f"{stem}{level}" for level in levels],
        "flow_steps": 5,
        "hedge_noise_level": 0.0,
        "batch_width": 64,
    }


def _rivals(recipe: Recipe, reward: str, levels=(1.0,), methods=("grpo",), *, gain: bool):
    """A case for each noise level and method. `gain` says what they are built to do."""
    name = ".".join([*filter(None, recipe), reward])
    plan = partial(_plan, name, recipe, reward, levels)
    measure = "return" if "luck" in reward else "reward"
    subject = Subject(name, recipe.task, "held-out", plan, TRAINING, DATA_SEEDS, measure)
    return [
        Case(
            f"{name}.{level}.{method}",
            subject,
            f"{_SAMPLERS[recipe.kind][1]}{level}",
            method,
            gain and (level, method) != (FAINT_SDE, "grpo"),
        )
        for level in levels
        for method in methods
    ]


def _recovered(task: str, kind: str, reward: str, *how):
    return [
        case
        for recovery in ("checkfree", "copied", "reinitialised")
        for case in _rivals(Recipe(task, kind, "full", recovery), reward, *how, gain=True)
    ]


_BOTH = "grpo", "fpo"
CASES = [
    *_rivals(Recipe("pusher", "ar"), "shaped", (0.5, 1.6), gain=True),
    *_rivals(Recipe("pusher", "flow"), "shaped", (FAINT_SDE, 0.5), _BOTH, gain=True),
    *_recovered("pusher", "ar", "shaped"),
    *_rivals(Recipe("pusher", "gaussian"), "mostly-luck", gain=False),
    *_rivals(Recipe("pusher", "flow", "full"), "mostly-luck", (0.5,), ("fpo",), gain=False),
    *_rivals(Recipe("pusher", "gaussian", "full", reach="wrist"), "shaped", gain=False),
    *_rivals(Recipe("pusher", "gaussian", "none"), "binary", gain=False),
    *_rivals(Recipe("cup", "ar"), "binary", (1.0, 1.6), gain=True),
    *_rivals(Recipe("cup", "flow"), "binary", (0.5,), _BOTH, gain=True),
    *_rivals(Recipe("cup", "gaussian"), "shaped", (1.0, 2.0), gain=True),
    *_recovered("cup", "gaussian", "binary"),
    *_rivals(Recipe("cup", "ar"), "mostly-luck", gain=False),
    *_rivals(Recipe("cup", "ar", reach="muted"), "binary", gain=False),
    *_rivals(Recipe("hopper", "gaussian"), "shaped", (0.5, 2.0), gain=True),
    *_rivals(Recipe("hopper", "flow"), "shaped", (FAINT_SDE, 0.5), _BOTH, gain=True),
    *_rivals(Recipe("hopper", "ar"), "binary", (1.0, 1.6), gain=True),
    *_recovered("hopper", "flow", "shaped", (0.5,), ("fpo",)),
    *_rivals(Recipe("hopper", "ar", "full"), "mostly-luck", gain=False),
    *_rivals(Recipe("hopper", "gaussian", reach="muted"), "shaped", gain=False),
    *_rivals(Recipe("pendulum", "gaussian"), "shaped", (1.0, 2.0), gain=True),
    *_rivals(Recipe("pendulum", "flow"), "shaped", (0.5,), _BOTH, gain=True),
    *_rivals(Recipe("pendulum", "ar"), "some-luck", gain=True),
    *_rivals(Recipe("pendulum", "flow", "full"), "binary", (0.5,), _BOTH, gain=False),
    *_rivals(Recipe("hopper", "ar", "full"), "binary", gain=False),
    *_rivals(Recipe("pendulum", "ar", "full"), "shaped", gain=False),
    *_rivals(Recipe("pendulum", "gaussian", "full"), "shaped", (1.0, 2.0), gain=False),
    *_rivals(Recipe("pendulum", "gaussian"), "mostly-luck", gain=False),
]
# If under a third of the cases gain, or under a third do not, that side's are added in this order.
RESERVES = {
    True: [
        case
        for kind in ("gaussian", "ar")
        for task in TASKS
        for case in _rivals(Recipe(task, kind, "none"), "shaped", gain=True)
    ],
    False: [
        case
        for kind in ("gaussian", "ar")
        for reach, reward in ((None, "mostly-luck"), ("muted", "shaped"))
        for task in ("cup", "pendulum", "pusher")
        for case in _rivals(Recipe(task, kind, "full", reach=reach), reward, gain=False)
    ],
}
