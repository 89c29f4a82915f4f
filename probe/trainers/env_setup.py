"""How a probed env was set up, in the terms of the trainers that build such an env themselves."""

from collections.abc import Mapping
from typing import Any

from grpo_probe.probe.trainers.trainer import LiberoSetup, Sampled
from grpo_probe.sim import libero
from grpo_probe.sim.env_facts import env_facts


def with_env_setup(
    sampled: Sampled, env: str, env_kwargs: Mapping[str, Any], suite: Mapping[str, Any]
) -> Sampled:
    """Add what a trainer must be told in order to build a plan's env, if it has that env."""
    if not libero.is_libero(env):
        return sampled
    setup = LiberoSetup(
        libero.suite_in(env_kwargs),
        sampled.episode_ticks,
        task_ids=suite.get("task_id") or env_facts(env, env_kwargs).task_ids or [0],
        **{k: env_kwargs[k] for k in ("settling_ticks", "opens_gripper") if k in env_kwargs},
    )
    return sampled._replace(libero=setup)


def without_suite(task: str) -> str:
    """A task's name as a trainer's filter takes it. lerobot-eval writes it as libero_10/3."""
    suite, _, task_id = task.rpartition("/")
    return task_id if suite.startswith("libero_") else task
