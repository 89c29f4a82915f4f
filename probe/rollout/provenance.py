"""What a row's bits depend on, besides the plan."""

import hashlib
import platform
import re
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

from grpo_probe import live
from grpo_probe.factories import source_file
from grpo_probe.policies.layouts import layout_of
from grpo_probe.policies.loading import LoadedPolicy
from grpo_probe.policies.trained import first_base
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.settings import as_tuple
from grpo_probe.sim.config import EnvInfo

_LIBRARIES = ("grpo-probe", "torch", "numpy", "mujoco", "gymnasium")


def provenance(plan: Plan, policies: Mapping[str, LoadedPolicy], env: EnvInfo) -> dict[str, Any]:
    """The hardware, libraries, weights and files that a run's rows depend on."""
    facts: dict[str, Any] = {
        **_machine(),
        "threads": plan.threads,
        "device": sorted({loaded.device for loaded in policies.values()}),
        "dtype": sorted({dtype for loaded in policies.values() for dtype in loaded.dtypes}),
        "weights": [loaded.digest for loaded in policies.values()],
    }
    for layout in filter(None, (layout_of(first_base(each)) for each in plan.policy)):
        facts |= {name: _version_of(name) for name in layout.libraries}
    # A policy's file is hashed with its weights.
    references = plan.model_dump(include=Plan.keys_that("code") - {"policy"})
    files = {key: source_file(reference or "") for key, reference in references.items()}
    for key, path in (files | {"reference": plan.reference}).items():
        if path is not None:
            facts[f"{key} file"] = hashlib.sha256(Path(path).read_bytes()).hexdigest()[:24]
    for key, value in plan.live_settings.items():
        objects = [str(each) for each in as_tuple(value) if live.is_live(each)]
        facts[f"{key} code"] = [live.code_digest(each, key) for each in objects]
    return facts | env.provenance


@cache
def _machine() -> dict[str, str]:
    """The hardware and the libraries. Their versions are read without importing them."""
    return {
        "cpu": _cpu_model(),
        "system": f"{platform.system()} {platform.machine()}",
        "python": ".".join(platform.python_version_tuple()[:2]),
        **{name: version(name) for name in _LIBRARIES},
    }


def _version_of(library: str) -> str:
    """RLinf's copy of transformers is installed under a name of its own."""
    return (
        str(import_module(library).__version__) if library == "transformers" else version(library)
    )


def _cpu_model() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    if not cpuinfo.exists():
        return platform.processor()
    # A virtual machine often hides the product name, but the family and model remain.
    pattern = r"^(model name|cpu family|model|CPU part)\s*: (.*)$"
    fields = dict(re.findall(pattern, cpuinfo.read_text(), flags=re.MULTILINE))
    name = fields.pop("model name", platform.machine())
    return ", ".join([name, *(f"{key} {value}" for key, value in fields.items())])
