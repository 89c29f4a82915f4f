"""Everything that a plan needs loaded: its policies, cells and simulators."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from grpo_probe.errors import InputError
from grpo_probe.probe.cells import plan_cells
from grpo_probe.probe.frozen_plan import FrozenPlan
from grpo_probe.probe.plan import MAX_EPISODES, Plan
from grpo_probe.probe.settings import TIMEOUT_SECONDS
from grpo_probe.sim.pool import SimulatorPool

if TYPE_CHECKING:
    from grpo_probe.policies.loading import LoadedPolicy
    from grpo_probe.policies.protocols import Policy
    from grpo_probe.probe.rollout.runner import Runner


@dataclass(frozen=True)
class Stack:
    frozen: FrozenPlan
    policies: dict[str, "Policy"]
    pool: SimulatorPool
    runner: "Runner"


def load_policies(plan: Plan, pool: SimulatorPool) -> dict[str, "LoadedPolicy"]:
    from grpo_probe.policies.loading import load_policy

    loaded = {}
    for reference in plan.policies:
        loaded[reference], env = load_policy(reference, plan.load_options), pool.facts()
        if fit_env := getattr(loaded[reference].policy, "fit_env", None):
            fit_env(env.observation_shapes, env.action_dim, env.task_description)
    return loaded


def _check_rlpr_heads(names: list[str], policies: dict[str, "Policy"]) -> None:
    for name in names:
        if not hasattr(policies[name], "to_tokens"):
            raise InputError(
                f"reward: rlpr needs a token head with to_tokens, which {name} is not; "
                "choose one with --policy or --cells."
            )


@contextmanager
def open_stack(
    plan: Plan,
    workers: int,
    timeout_seconds: float = TIMEOUT_SECONDS,
    warn: Callable[[str], object] = str,
    load_from: Plan | None = None,
) -> Iterator[Stack]:
    """Load a plan's policies and start its simulators, or say what is wrong with them.

    `load_from` is the same plan, with its files where this machine has them.
    """
    here = load_from or plan
    with SimulatorPool(here.env_task, workers, timeout_seconds, warn) as pool:
        # Imported only now, so that torch loads while the workers start.
        from grpo_probe.policies.devices import torch_settings
        from grpo_probe.probe.rollout.provenance import provenance
        from grpo_probe.probe.rollout.runner import Runner

        with torch_settings(plan.threads):
            loaded = dict(zip(plan.policies, load_policies(here, pool).values(), strict=True))
            cells = plan_cells(plan, {reference: each.kind for reference, each in loaded.items()})
            episodes = len(plan.seeds) * sum(cell.draws for cell in cells)
            if episodes > MAX_EPISODES:
                raise InputError(
                    f"the plan has {episodes:,} episodes, and the limit is {MAX_EPISODES:,}; "
                    "use fewer seeds, draws or cells."
                )
            policies = {reference: each.policy for reference, each in loaded.items()}
            if plan.reference is not None:
                _check_rlpr_heads([cell.policy for cell in cells], policies)
            runner = Runner(plan, policies, pool)
            frozen = FrozenPlan(
                plan=plan, cells=cells, provenance=provenance(here, loaded, pool.facts())
            )
            yield Stack(frozen, policies, pool, runner)
