"""Rules about the source that no linter of ours checks."""

import ast

from typing_extensions import get_protocol_members

from grpo_probe.policies.protocols import OptionalMembers
from grpo_probe.sim.protocols import OptionalEnvMembers
from tests.helpers import ROOT

SOURCES = [
    path
    for folder in "charts decoders grpo_probe oracles policies probe sim training".split()  # noqa: SIM905
    for path in (ROOT / folder).rglob("*.py")
    if path == path.resolve()
]


def files_with(is_found):
    return {
        str(path.relative_to(ROOT))
        for path in SOURCES
        if any(map(is_found, ast.walk(ast.parse(path.read_text("utf-8")))))
    }


def test_every_optional_member_that_is_looked_up_is_declared():
    declared = get_protocol_members(OptionalMembers) | get_protocol_members(OptionalEnvMembers)

    def looks_up_another(node):
        is_lookup = isinstance(node, ast.Call) and ast.unparse(node.func) in ("hasattr", "getattr")
        if not is_lookup or not isinstance(node.args[1], ast.Constant):
            return False
        return node.args[1].value not in {*declared, "__file__"}

    # These look at tensors, and at LeRobot's configs.
    assert files_with(looks_up_another) == {
        "grpo_probe/arrays.py",
        "policies/lerobot/loading.py",
        "sim/scoring.py",
    }


def test_private_names_of_dependencies_are_used_in_one_place_each():
    def is_private(node):
        if isinstance(node, ast.Constant):
            return str(node.value).startswith(("ray._", "_max_episode"))
        if not isinstance(node, ast.Attribute) or ast.unparse(node.value) in ("self", "cls"):
            return False
        documented = "_asdict", "_replace", "_fields", "_exit"
        is_public_anyway = node.attr in documented or node.attr.endswith("__")
        return node.attr.startswith("_") and not is_public_anyway

    assert files_with(is_private) == {
        "policies/lerobot/internals.py",
        "probe/rollout/cluster/connection.py",
        "sim/batched/keyed_luck.py",
        "sim/batched/mjlab_luck.py",
        "sim/lerobot_envs.py",
        "sim/libero/cameras.py",
        "sim/libero/physics.py",
        "sim/libero/shortcuts.py",
        "policies/openpi/internals.py",
    }
