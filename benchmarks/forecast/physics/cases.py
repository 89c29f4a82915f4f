"""The cases on real physics: heads that we clone, and policies that other people trained."""

import os
from functools import partial
from pathlib import Path

import torch
from filelock import FileLock

from benchmarks.cloned.case import factory_file
from benchmarks.forecast.case import HEADS, SUCCESS_EFFECT, Case
from benchmarks.forecast.physics import clones, published, published_envs, tabletop
from grpo_probe.probe.trainers import own

_META_WORLD = Path(__file__).with_name("metaworld_env.py")
_TABLETOP = {each.__name__.lower(): each for each in tabletop.Tabletop.__subclasses__()}
_MISS_EFFECT_CM = 1.0


def cloned_case(
    tasks: str, head: str, demos: int, bias_cm: float, reward="success", trainer=own.NAME
) -> Case:
    """A head cloned from so many demonstrations of each task, whose hand's sensor is then off.

    `tasks` is one of the tabletop's, with `-camera` if it is filmed, or some of Meta-World's.
    """
    task = tasks.removesuffix("-camera")
    traits = {"manipulation": True, "camera": task != tasks, "suite": " " in tasks}
    traits["success"] = reward == "success"
    name = ".".join(
        [tasks.replace(" ", "+"), head, f"{demos}demos", f"{bias_cm:g}cm", reward, trainer]
    )
    return Case(
        name.removesuffix(f".{own.NAME}"),
        task.replace(" ", "+"),
        partial(_cloned_plan, tasks, head, demos, bias_cm, reward),
        HEADS[head][2],
        trainer,
        traits=tuple(trait for trait, holds in traits.items() if holds),
    )


def _cloned_plan(
    tasks: str, head: str, demos: int, bias_cm: float, reward: str, folder: Path
) -> dict:
    family, cell, _ = HEADS[head]
    kind = _TABLETOP.get(tasks.removesuffix("-camera"))
    if kind:
        camera = tasks.endswith("-camera")
        plan = {"env": f"{tabletop.__file__}:{kind.__name__}"}
        plan["env_kwargs"] = {"camera": camera, "bias_cm": bias_cm}
        make_envs = [partial(kind, camera=camera)]
    else:
        from benchmarks.forecast.physics.metaworld_env import MetaWorld

        names = [each.removeprefix("mw-") for each in tasks.split()]
        kwargs = {"among": " ".join(names), "bias_cm": bias_cm}
        plan = {"env": f"{_META_WORLD}:MetaWorld", "env_kwargs": kwargs | {"task": names[0]}}
        if len(names) > 1:
            plan |= {"env_kwargs": kwargs, "suite": {"task": names}}
        make_envs = [partial(MetaWorld, name, kwargs["among"]) for name in names]
    stem = f"{tasks.replace(' ', '-')}-{family}-{demos}"
    with FileLock(folder / f"{stem}.lock"):
        if not (folder / f"{stem}.safetensors").exists():
            torch.set_num_threads(1)
            envs = [make() for make in make_envs]
            clones.clone(family, envs, demos, folder / f"{stem}.safetensors")
    call = f"load_clone({family!r}, HERE / '{stem}.safetensors')"
    plan["policy"] = factory_file(folder, stem, f"from {clones.__name__} import load_clone", call)
    plan |= {"cells": cell, "temperatures": [1.0], "flow_steps": 4, "batch_width": 32}
    if reward == "success":
        return plan | {"reward": "success", "effect": SUCCESS_EFFECT}
    return plan | {"reward": "return", "effect": _MISS_EFFECT_CM, "best_reward": 0.0}


def _foreign_case(name: str, task: str, load: str, arguments: tuple, plan: dict, **rest) -> Case:
    def whole_plan(folder: Path) -> dict:
        clones_folder = Path(os.environ.get("CLONES", "")).resolve()
        if not (clones_folder / "rl-trained-agents").is_dir():
            raise FileNotFoundError("set CLONES to the folder of clones that PROTOCOL.md lists")
        call = f"{load}(*{(str(clones_folder), *arguments)!r})"
        policy = factory_file(folder, name, f"from {published.__name__} import {load}", call)
        return {"policy": policy, "cells": "gaussian-std1.0", "batch_width": 64} | plan

    traits = ("foreign", *rest.pop("traits", ()))
    if plan["reward"] == "success":
        traits += ("success",)
    return Case(name, task, whole_plan, traits=traits, **rest)


# A tenth of the way from doing nothing to the TRPO agent's return, in 100 ticks.
_WALKING_EFFECTS = {"HalfCheetah": 11.0, "Hopper": 14.0, "Swimmer": 2.8, "Walker2d": 13.0}
_SEE_THE_TIME = {("ppo", "Swimmer"), ("ppo", "Walker2d")}  # as their configs in the zoo say
_SUCCESS = {"reward": "success", "effect": SUCCESS_EFFECT}


def walker_case(algorithm: str, task: str, offset_std: float) -> Case:
    kwargs = {"name": f"{task}-v5", "offset_std": offset_std}
    plan = {
        "env": f"{published_envs.__file__}:Miscalibrated",
        "env_kwargs": kwargs | {"shows_time": (algorithm, task) in _SEE_THE_TIME},
        "max_ticks": 100,
        "reward": "return",
        "effect": _WALKING_EFFECTS[task],
    }
    name = f"{task}.{algorithm}.offset{offset_std}"
    if algorithm in ("sac", "tqc"):  # for half as long, to save time
        plan |= {"max_ticks": 50, "effect": _WALKING_EFFECTS[task] / 2}
        return _foreign_case(name, task, "SquashedGaussian", (algorithm, f"{task}-v3"), plan)
    return _foreign_case(name, task, "zoo", (algorithm, task), plan, episodes=6_272)


def fetch_case(offset_std: float, trainer: str = own.NAME) -> Case:
    plan = {"env": f"{published_envs.__file__}:FetchReach", **_SUCCESS}
    plan["env_kwargs"] = {"offset_std": offset_std}
    name = f"FetchReach.tqc.offset{offset_std}.{trainer}".removesuffix(f".{own.NAME}")
    policy, rest = ("tqc", "FetchReach-v1"), {"trainer": trainer, "traits": ("manipulation",)}
    return _foreign_case(name, "FetchReach", "SquashedGaussian", policy, plan, **rest)


def adroit_case(task: str, offset_std: float) -> Case:
    plan = {"env": f"{published_envs.__file__}:Miscalibrated", "max_ticks": 60, **_SUCCESS}
    plan["env_kwargs"] = {"name": f"AdroitHand{task.title()}-v1", "offset_std": offset_std}
    name = f"adroit-{task}.dapg.offset{offset_std}"
    return _foreign_case(name, f"adroit-{task}", "adroit", (task,), plan, traits=("manipulation",))


def push_t_case(step: int, head: str) -> Case:
    _, cell, method = HEADS[head]
    plan = {"env": f"{published_envs.__file__}:push_t", "cells": cell, "flow_steps": 4}
    plan |= {"reward": "return", "effect": 0.1, "best_reward": 1.0}
    rest = {"method": method, "traits": ("manipulation",)}
    return _foreign_case(f"PushT.{head}.step{step}", "PushT", "PushTFlow", (step,), plan, **rest)
