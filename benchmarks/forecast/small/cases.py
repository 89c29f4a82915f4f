"""Design cases whose episodes take a few ticks, and those of the bundled task."""

import inspect
import itertools
import zlib
from functools import partial
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from safetensors.torch import load_file, save

from benchmarks.cloned import networks
from benchmarks.cloned.case import factory_file
from benchmarks.forecast.case import BATCH, HEADS, SUCCESS_EFFECT, Case
from benchmarks.forecast.small import more_tasks, tasks
from benchmarks.forecast.small import task as shared
from grpo_probe.text import write_atomically

_EVERY_TASK = *tasks.TASKS, tasks.Hover, *more_tasks.TASKS
TASKS = {each.__name__.lower(): each for each in _EVERY_TASK}
# How far the demonstrations stray from the expert: always in the same way, and at random.
SKILLS = {"perfect": (0, 0.04), "good": (0.15, 0.12), "poor": (0.35, 0.15), "hopeless": (1, 0.1)}
SKILLS["offset"] = 0.4, 0.05  # the same at every state, so no episode shows how good one could be
SKILLS["precise"] = 0.4, 0.015  # likewise, and its best episodes are hardly better than its mean
KINDS = [
    ("perfect", "binary"),
    ("good", "binary"),
    ("poor", "binary"),
    ("hopeless", "binary"),
    ("perfect", "shaped"),
    ("poor", "shaped"),
    ("good", "shaped"),
    ("poor", "some-luck"),
    ("good", "mostly-luck"),
]


def small_case(task: str, head: str, skill: str, reward: str, steps: int = 196) -> Case:
    plan = partial(_plan, task, head, skill, reward)
    name = f"{task}.{head}.{skill}.{reward}"
    return Case(name, task, plan, HEADS[head][2], episodes=steps * BATCH)


def _plan(task: str, head: str, skill: str, reward: str, folder: Path) -> dict:
    family, cell, _ = HEADS[head]
    _clone(task, family, skill, folder)
    stem, kind = f"{task}-{family}-{skill}", TASKS[task]
    call = f"load_head({family!r}, HERE / {stem!r})"
    lucky = f"{shared.__file__}:{reward.replace('-', '_')}"
    return {
        "policy": factory_file(folder, stem, f"from {__name__} import load_head", call),
        "env": f"{inspect.getfile(kind)}:{kind.__name__}",
        "reward": {"binary": "success", "shaped": "return"}.get(reward, lucky),
        "effect": SUCCESS_EFFECT if reward == "binary" else shared.effect(kind),
        "cells": cell,
        "flow_steps": 5,
        "batch_width": 128,
    }


def _bundled_case(cell: str, method: str, reward: str) -> Case:
    plan = {"reward": "success", "effect": SUCCESS_EFFECT}
    if reward == "shaped":
        plan = {"reward": "progress_final_cm", "effect": 1.0}
    plan |= {"cells": cell, "episode_seconds": 12}
    name = f"pick-place.{cell}.{method}.{reward}"
    return Case(name, "pick-place", lambda _: plan, method, episodes=40 * BATCH)


def _dealt(some_tasks, steps: int = 196) -> list[Case]:
    """Every kind on every task, with the heads taking turns. Any first few cover many kinds."""
    names, heads = [each.__name__.lower() for each in some_tasks], list(HEADS)
    turns = itertools.product(range(len(KINDS)), enumerate(names))
    return [
        small_case(name, heads[(kind + number) % len(heads)], *KINDS[kind], steps)
        for turn, (number, name) in turns
        for kind in [(turn + 2 * number) % len(KINDS)]
    ]


def _offset_cases(some_tasks) -> list[Case]:
    pairs = zip(some_tasks, itertools.cycle(["gaussian", "token", "sde", "fpo"]))
    return [small_case(task.__name__.lower(), head, "offset", "shaped") for task, head in pairs]


SMALL = _dealt([tasks.Hover], steps=49)[1:7]
SMALL += _dealt(tasks.TASKS)[:42] + _offset_cases(tasks.TASKS)
SMALL += _dealt(more_tasks.TASKS)[:56] + _offset_cases(more_tasks.TASKS)
SMALL += [
    small_case(task.__name__.lower(), head, "precise", "shaped", steps=49)
    for task, head in zip(more_tasks.TASKS, itertools.cycle(["gaussian", "sde"]))
]
BUNDLED = [_bundled_case("flow-sde0.5", method, "shaped") for method in ("grpo", "fpo")]
BUNDLED += [_bundled_case("ar-t1.0", "grpo", reward) for reward in ("shaped", "binary")]


def demonstrations(name: str, skill: str) -> dict[str, torch.Tensor]:
    task, (bias, noise) = TASKS[name](), SKILLS[skill]
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    size = task.observation_space.shape[0]
    weights, phases = rng.normal(size=(task.actions, size)), rng.uniform(0, 7, task.actions)

    weights *= skill not in ("offset", "precise")

    def demonstrator(state):
        stray = bias * np.sin(weights @ state + phases) + noise * rng.normal(size=task.actions)
        return np.clip(np.clip(task.expert(state), -1, 1) + stray, -1, 1)

    walks = (shared.walk(task, demonstrator, rng) for _ in range(4_000 // task.ticks))
    states = np.array([state for each in walks for state in each[:-1]])
    arrays = {"observations": states, "actions": np.array(list(map(demonstrator, states)))}
    arrays["action_limit"] = np.ones(task.actions)
    return {key: torch.tensor(each, dtype=torch.float32) for key, each in arrays.items()}


def _clone(task: str, family: str, skill: str, folder: Path) -> None:
    stem = folder / f"{task}-{family}-{skill}"
    with FileLock(stem.with_suffix(".lock")):
        if not stem.with_suffix(".safetensors").exists():
            torch.set_num_threads(1)
            torch.manual_seed(0)
            shown = demonstrations(task, skill)
            head = networks.clone(networks.HEADS[family](shown), shown, steps=800)
            write_atomically(stem.with_suffix(".shown"), save(shown))
            write_atomically(stem.with_suffix(".safetensors"), save(head.state_dict()))


def load_head(family: str, stem: Path):
    head = networks.HEADS[family](load_file(stem.with_suffix(".shown")))
    head.load_state_dict(load_file(stem.with_suffix(".safetensors")))
    return head
