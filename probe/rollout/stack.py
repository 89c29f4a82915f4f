"""A stack is everything that a plan needs loaded: its policies, its simulators and a runner."""

import importlib
from collections import ChainMap
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from grpo_probe import live
from grpo_probe.arrays import Observation
from grpo_probe.errors import InputError
from grpo_probe.factories import is_factory, users_code
from grpo_probe.loaded_files import forget_users_code
from grpo_probe.policies.layouts import model_type_of
from grpo_probe.policies.protocols import Policy, history_of, owns_noise
from grpo_probe.policies.watchdog import watching
from grpo_probe.probe.plan.cells import Cell
from grpo_probe.probe.plan.execution import WorkerSettings
from grpo_probe.probe.plan.frozen import FrozenPlan
from grpo_probe.probe.plan.seeds import MAX_EPISODES
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.plan.stored_starts import check_seeds
from grpo_probe.probe.rollout.pool_sizing import size_pool
from grpo_probe.probe.rollout.trial import Trial
from grpo_probe.sim.batched import IsBatchedError, adapter_of
from grpo_probe.sim.config import LEROBOT_PREFIX
from grpo_probe.sim.diagnostics import declared_by
from grpo_probe.sim.pool import Pool
from grpo_probe.sim.scoring import finite
from grpo_probe.sim.view import View
from grpo_probe.sim.worker_pool import WorkerPool

if TYPE_CHECKING:
    from grpo_probe.policies.loading import LoadedPolicy
    from grpo_probe.probe.rollout.cell_planning import Traits
    from grpo_probe.probe.rollout.runner import Runner


@dataclass(frozen=True)
class Stack:
    frozen: FrozenPlan
    policies: dict[str, Policy]
    pool: Pool
    runner: "Runner"
    settings: WorkerSettings
    warn: Callable[[str], object]
    # By policy, and whether the episodes were cut short. If all crashed, the error as text.
    trial_observations: dict[tuple[str, bool], list[Observation] | str] = field(
        default_factory=dict
    )


@contextmanager
def open_pool(
    plan: Plan,
    workers: int,
    settings: WorkerSettings,
    warn: Callable[[str], object] = str,
    surveys: bool = True,
) -> Iterator[Pool]:
    """The one place that chooses a source of envs."""
    config, rest = plan.env_config, (settings.timeout_seconds, warn, plan.device, surveys)
    if not adapter_of(plan.env):
        with suppress(IsBatchedError), WorkerPool(config, workers, *rest) as pool:
            if is_factory(plan.env):
                # A worker finds out whether it is batched, so that no other env's file runs here.
                importlib.import_module("torch")  # it loads while the worker starts
                pool.env_info()
            yield pool
            return
    from grpo_probe.sim.batched.pool import BatchedPool

    with BatchedPool(config, plan.batch_width, *rest) as batched:
        yield batched


def load_policies(plan: Plan, pool: Pool) -> dict[str, "LoadedPolicy"]:
    """Load a plan's policies, and fit each to the pool's env."""
    from grpo_probe.policies.loading import load_policy

    loaded = {}
    for reference in plan.policies:
        loaded[reference] = load_policy(reference, _beside_the_env(reference, plan, pool))
        policy = loaded[reference].policy
        if plan.env.startswith(LEROBOT_PREFIX):
            _give_env_processors(plan, policy)
        env = pool.env_info()
        if hasattr(policy, "fit_env"):
            policy.fit_env(env.observation_shapes, env.action_dim, env.instruction)
    return loaded


def _beside_the_env(reference: str, plan: Plan, pool: Pool) -> Plan:
    """A policy whose factory takes a device follows a simulator that has taken the GPU."""
    from grpo_probe.policies.loading import takes_a_device

    if plan.device is None and adapter_of(plan.env) and takes_a_device(reference):
        return plan.model_copy(update={"device": pool.env_info().gpu})
    return plan


def _give_env_processors(plan: Plan, policy: Policy) -> None:
    from grpo_probe.sim.lerobot_envs import lerobot_config

    first_task = plan.env_config.for_task(plan.tasks[0])
    with users_code("env", plan.env):
        config = lerobot_config(plan.env.removeprefix(LEROBOT_PREFIX), first_task.env_kwargs)
    if hasattr(policy, "use_processors_of"):
        policy.use_processors_of(config)
    elif any(pipeline.steps for pipeline in config.get_env_processors()):
        raise InputError(
            f"env: {plan.env} has processors of its own, which only a LeRobot checkpoint gets; "
            "for another policy, apply them in an env of your own, as file.py:factory."
        )


@contextmanager
def open_stack(
    plan: Plan,
    settings: WorkerSettings,
    warn: Callable[[str], object] = str,
    load_from: Plan | None = None,
    share_of_machine: float = 1.0,
) -> Iterator[Stack]:
    """Load a plan's policies and start its simulators, or say what is wrong with them.

    `load_from` is the same plan, with its files where this machine has them.
    """
    here = load_from or plan
    if load_from is None:
        forget_users_code()
    # The other workers start once the first has shown how much memory each will take.
    with open_pool(here, 1, settings, warn) as pool:
        # Imported only now, so that torch loads while the worker starts.
        from grpo_probe.policies.devices import differentiable_rnns, torch_settings
        from grpo_probe.policies.parameters import left_as_it_was
        from grpo_probe.probe.rollout.cell_planning import heads_left_out, plan_cells
        from grpo_probe.probe.rollout.provenance import provenance
        from grpo_probe.probe.rollout.runner import Runner

        patience = settings.timeout_seconds, settings.policy_timeout_seconds
        with torch_settings(plan.threads), watching(*patience, warn), ExitStack() as borrowed:
            for reference in filter(live.is_live, plan.policy):
                borrowed.enter_context(left_as_it_was(live.object_of(reference, "policy")))
            loaded = dict(zip(plan.policies, load_policies(here, pool).values(), strict=True))
            policies = {reference: each.policy for reference, each in loaded.items()}
            for policy in policies.values():
                borrowed.enter_context(differentiable_rnns(policy))
            traits = {
                reference: _traits_of(each, model_type_of(local))
                for (reference, each), local in zip(loaded.items(), here.policies, strict=True)
            }
            env = pool.env_info()
            if env.unkeyed_luck:
                luck = " or ".join(env.unkeyed_luck)
                warn(f"No seed fixes {luck} in {plan.env}, so a noise floor is measured.")
            cells = plan_cells(plan, traits, env.common_action_range or (), bool(env.unkeyed_luck))
            _check_cells(plan, cells, policies)
            check_seeds(plan.seeds, env.stored_starts_by_task)
            size_pool(plan, settings, pool, share_of_machine, _free_gpu_bytes(policies), warn)
            kinds = {reference: each.kind for reference, each in loaded.items()}
            cells, ticks_per_replan = Trial(plan, policies, pool).complete(cells, kinds)
            cells = _with_sizes(cells, policies)
            runner = Runner(plan, policies, pool, warn)
            frozen = FrozenPlan(
                plan=plan,
                diagnostics=declared_by(plan.env, env.diagnostics),
                cells=cells,
                provenance=provenance(here, loaded, env),
                files=dict(ChainMap(env.files, *(each.files for each in loaded.values()))),
                stored_starts=env.stored_starts_by_task,
                has_finite_actions=bool(np.isfinite(env.action_range).all()),
                action_range=[list(map(finite, ends)) for ends in env.action_range],
                ticks_per_replan=ticks_per_replan,
                found_model_settings=_found_model_settings(cells, policies),
                unkeyed_luck=list(env.unkeyed_luck),
                left_out=heads_left_out(plan, traits),
                has_demonstrations_by_seed=bool(runner.reference and runner.reference.is_by_seed),
            )
            yield Stack(frozen, policies, pool, runner, settings, warn)


def _free_gpu_bytes(policies: dict[str, Policy]) -> int | None:
    from grpo_probe.policies.devices import device_of
    from grpo_probe.policies.memory import free_gpu_bytes

    free = [free_gpu_bytes(device_of(policy)) for policy in policies.values()]
    return min((each for each in free if each is not None), default=None)


def _traits_of(loaded: "LoadedPolicy", checkpoint: str | None) -> "Traits":
    from grpo_probe.policies.recurrent import memory_bytes
    from grpo_probe.probe.rollout.cell_planning import Traits

    policy = loaded.policy
    has_instruction = bool(getattr(policy, "reads_instruction", False))
    view = View(has_instruction, history_of(policy), memory_bytes(policy))
    return Traits(loaded.kind, view, owns_noise(policy), checkpoint)


def _with_sizes(cells: list[Cell], policies: dict[str, Policy]) -> list[Cell]:
    from grpo_probe.policies.parameters import is_large_in_all

    is_large = {reference: is_large_in_all(policy) for reference, policy in policies.items()}
    return [replace(c, is_large=bool(c.checkpoint) or is_large[c.policy]) for c in cells]


def _found_model_settings(
    cells: list[Cell], policies: dict[str, Policy]
) -> dict[str, dict[str, Any]]:
    found = {c.name: getattr(policies[c.policy], "found_model_settings", None) for c in cells}
    return {name: settings for name, settings in found.items() if settings is not None}


def _check_cells(plan: Plan, cells: list[Cell], policies: dict[str, Policy]) -> None:
    episodes = len(plan.starts) * sum(cell.draws for cell in cells)
    if episodes > MAX_EPISODES:
        raise InputError(
            f"the plan has {episodes:,} episodes, and the limit is {MAX_EPISODES:,}; "
            "use fewer seeds, draws or cells."
        )
    for cell in cells:
        if plan.reference is not None and cell.view.memory_bytes:
            raise InputError(f"reward: rlpr scores one call alone, and {cell.policy} is recurrent.")
        if plan.reference is not None and not hasattr(policies[cell.policy], "to_tokens"):
            raise InputError(
                f"reward: rlpr needs a token head with to_tokens, which {cell.policy} is not; "
                "choose one with --policy or --cells."
            )
