"""A plan runs the code that it names, as a Makefile does. So the user is told first."""

import sys
from collections.abc import Collection

from grpo_probe.policies.server import is_server
from grpo_probe.policies.trained import first_base
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.sim.batched import adapter_of
from grpo_probe.sim.config import LEROBOT_PREFIX
from grpo_probe.text import printable


def announce_imports(plan: Plan, flags: Collection[str] = ()) -> None:
    """Print the code that loading a plan will import, but for what this command's `flags` name."""
    code = [
        reference
        for key in sorted(Plan.keys_that("code") - set(flags))
        for reference in _references(plan, key)
        if _names_code(reference)
    ]
    if plan.trust_remote_code and "trust_remote_code" not in flags:
        code.append("any code that comes with its checkpoints (trust-remote-code)")
    if code:
        print(printable(f"Importing what the plan names: {', '.join(code)}"), file=sys.stderr)


def _references(plan: Plan, key: str) -> list[str]:
    """A policy that is a training folder imports the policy that it began from."""
    return list(map(first_base, plan.policy)) if key == "policy" else [getattr(plan, key) or ""]


def _names_code(reference: str) -> bool:
    """Gymnasium imports the module of `module:Name-v0`, so that counts as a factory does."""
    is_ours = is_server(reference) or adapter_of(reference) or reference.startswith(LEROBOT_PREFIX)
    return ":" in reference and not is_ours
