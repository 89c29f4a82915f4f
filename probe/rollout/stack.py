"""A stack is everything that a plan needs loaded: its policies, its simulators and a runner."""

from collections import ChainMap
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from grpo_probe.duck_typing import follows
from grpo_probe.errors import InputError
from grpo_probe.loaded_files import forget_users_code
from grpo_probe.policies.protocols import ChecksItsEnv, Policy, TokenisesActions
from grpo_probe.policies.watchdog import watching
from grpo_probe.probe.cells import Cell, plan_cells
from grpo_probe.probe.frozen_plan import FrozenPlan
from grpo_probe.probe.plan import Plan, WorkerSettings
from grpo_probe.probe.seeds import MAX_EPISODES
from grpo_probe.sim.diagnostics import declared_by
from grpo_probe.sim.messages import Advance, Release, Reset, TimeStep
from grpo_probe.sim.pool import Pool, WorkerPool, ask

if TYPE_CHECKING:
    from grpo_probe.policies.loading import LoadedPolicy
    from grpo_probe.probe.rollout.runner import Runner

_TRIAL_REPLANS = 12


@dataclass(frozen=True)
class Stack:
    frozen: FrozenPlan
    policies: dict[str, Policy]
    pool: Pool
    runner: "Runner"
    settings: WorkerSettings


def open_pool(
    plan: Plan, settings: WorkerSettings, warn: Callable[[str], object] = str
) -> WorkerPool:
    return WorkerPool(plan.env_config, settings.workers, settings.timeout_seconds, warn)


def load_policies(plan: Plan, pool: Pool) -> dict[str, "LoadedPolicy"]:
    from grpo_probe.policies.loading import load_policy

    loaded = {}
    for reference in plan.policies:
        loaded[reference], env = load_policy(reference, plan), pool.env_info()
        if follows(policy := loaded[reference].policy, ChecksItsEnv):
            policy.fit_env(env.observation_shapes, env.action_dim, env.task_description)
    return loaded


@contextmanager
def open_stack(
    plan: Plan,
    settings: WorkerSettings,
    warn: Callable[[str], object] = str,
    load_from: Plan | None = None,
) -> Iterator[Stack]:
    """Load a plan's policies and start its simulators, or say what is wrong with them.

    `load_from` is the same plan, with its files where this machine has them.
    """
    here = load_from or plan
    if load_from is None:
        forget_users_code()
    with open_pool(here, settings, warn) as pool:
        # Imported only now, so that torch loads while the workers start.
        from grpo_probe.policies.devices import torch_settings
        from grpo_probe.probe.rollout.provenance import provenance
        from grpo_probe.probe.rollout.runner import Runner

        patience = settings.timeout_seconds, settings.policy_timeout_seconds
        with torch_settings(plan.threads), watching(*patience, warn):
            loaded = dict(zip(plan.policies, load_policies(here, pool).values(), strict=True))
            policies = {reference: each.policy for reference, each in loaded.items()}
            cells = plan_cells(plan, {reference: each.kind for reference, each in loaded.items()})
            _check_cells(plan, cells, policies)
            frozen = FrozenPlan(
                plan=plan,
                diagnostics=declared_by(plan.env, pool.env_info().diagnostics),
                cells=_with_shared_slots(plan, cells, policies, pool),
                provenance=provenance(here, loaded, pool.env_info()),
                files=dict(
                    ChainMap(pool.env_info().files, *(each.files for each in loaded.values()))
                ),
            )
            yield Stack(frozen, policies, pool, Runner(plan, policies, pool), settings)


def _check_cells(plan: Plan, cells: list[Cell], policies: dict[str, Policy]) -> None:
    if (episodes := len(plan.starts) * sum(cell.draws for cell in cells)) > MAX_EPISODES:
        raise InputError(
            f"the plan has {episodes:,} episodes, and the limit is {MAX_EPISODES:,}; "
            "use fewer seeds, draws or cells."
        )
    for cell in cells:
        if plan.reference is not None and not follows(policies[cell.policy], TokenisesActions):
            raise InputError(
                f"reward: rlpr needs a token head with to_tokens, which {cell.policy} is not; "
                "choose one with --policy or --cells."
            )


def _with_shared_slots(
    plan: Plan, cells: list[Cell], policies: dict[str, Policy], pool: Pool
) -> list[Cell]:
    """Mark the cells whose actions do not depend on their noise."""
    stochastic = [cell for cell in cells if cell.is_stochastic and plan.batch_width > 1]
    sharing = {c.name for c in stochastic if _is_noise_free(plan, c, policies[c.policy], pool)}
    return [replace(cell, shares_slot=(cell.repeats_of or cell.name) in sharing) for cell in cells]


def _is_noise_free(plan: Plan, cell: Cell, policy: Policy, pool: Pool) -> bool:
    """Follow the first replans of a trial episode, since a policy may draw noise only later.

    Seed 0 is tried first, so that no row depends on which seeds the plan has.
    """
    from grpo_probe.probe.rollout import lanes

    for start in dict.fromkeys([plan.starts[0]._replace(seed=0), *plan.starts[:2]]):
        episode_id = pool.new_episode_id()
        if isinstance(reply := ask(pool, Reset(episode_id, start)), TimeStep):
            break
    else:
        return False
    for _ in range(_TRIAL_REPLANS):
        chunk = None
        # If the policy raises here, it will do so again in an episode, which reports it properly.
        with suppress(Exception):
            chunk = lanes.noise_free_chunk(
                policy, cell.decoder, reply.observation, plan.batch_width
            )
        if chunk is None or chunk.actions.shape[1] != pool.env_info().action_dim:
            ask(pool, Release(episode_id))
            return False
        reply = ask(pool, Advance(episode_id, chunk.actions, not chunk.decoded))
        if not isinstance(reply, TimeStep) or reply.outcome is not None:
            return True
    ask(pool, Release(episode_id))
    return True
