"""The tasks that a pilot evaluates but does not train on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic import Field

from grpo_probe.probe.plan.env_kwargs import parse_suite, task_name
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.sim.config import EnvConfig


class WatchingPlan(Plan):
    """A plan whose envs can also be built as the watched tasks. It is never stored."""

    watched: dict[str, dict[str, Any]] = Field({}, exclude=True)  # each one's env arguments

    @property
    def tasks(self) -> list[str | None]:
        return list(super().env_config.tasks) or [None]

    @property
    def env_config(self) -> EnvConfig:
        config = super().env_config
        return replace(config, tasks=(config.tasks or {"": {}}) | self.watched)


def with_watched(plan: Plan, watch: Sequence[str]) -> Plan:
    watched = watched_tasks(plan, watch)
    return WatchingPlan.model_construct(**dict(plan), watched=watched) if watched else plan


def watched_tasks(plan: Plan, watch: Sequence[str]) -> dict[str, dict[str, Any]]:
    """By name, the env arguments of each. Another argument than the suite's changes every task."""
    trained = plan.env_config.tasks
    suites = [item for text in watch for item in parse_suite(text).items()]
    has_one_key = len({*plan.suite, *(key for key, _ in suites)}) == 1
    found: dict[str, dict[str, Any]] = {}
    for key, values in suites:
        for value in values:
            name = task_name(value)
            if key in plan.suite or has_one_key:
                found[name] = {key: value}
            elif trained:
                found |= {f"{t}, {key}={name}": own | {key: value} for t, own in trained.items()}
            else:
                found[f"{key}={name}"] = {key: value}
    return {name: arguments for name, arguments in found.items() if name not in trained}


def name_of_the_only_task(plan: Plan, watched: dict[str, dict[str, Any]]) -> str:
    """What to call the env of a plan that has no suite, beside the tasks that are watched."""
    keys = {key for arguments in watched.values() for key in arguments} & plan.env_kwargs.keys()
    name = task_name(plan.env_kwargs[keys.pop()]) if len(keys) == 1 else None
    return "as trained" if name is None or name in watched else name
