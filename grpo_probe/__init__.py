"""Find out whether GRPO has anything to learn from a robot policy, before training.

The names in `__all__` are the public interface. They load on first use, so that `--help` and the
simulator workers start quickly.
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from grpo_probe.api import audit, read, run, train, verify
    from grpo_probe.errors import InputError, ProbeError, StoppedError
    from grpo_probe.policies.protocols import FlowHead, GaussianHead, PlainPolicy, TokenHead
    from grpo_probe.probe.analysis.results import Reads
    from grpo_probe.probe.store.files import Verification

__all__ = [
    "FlowHead",
    "GaussianHead",
    "InputError",
    "PlainPolicy",
    "ProbeError",
    "Reads",
    "StoppedError",
    "TokenHead",
    "Verification",
    "audit",
    "read",
    "run",
    "train",
    "verify",
]
_ERRORS = ("InputError", "ProbeError", "StoppedError")
_PROTOCOLS = ("FlowHead", "GaussianHead", "PlainPolicy", "TokenHead")


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = "errors" if name in _ERRORS else "policies.protocols" if name in _PROTOCOLS else "api"
    return getattr(importlib.import_module(f"{__name__}.{home}"), name)


# lerobot-eval's worker processes look for an env id by importing the name before its slash.
if "gymnasium" in sys.modules:
    importlib.import_module(f"{__name__}.sim.bundled").BUNDLED_TASK.register()
