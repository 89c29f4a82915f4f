"""grpo-probe init"""

import shlex
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from grpo_probe.errors import InputError


@dataclass
class Init:
    """Write the registered plan as a commented file to edit."""

    path: Positional[Path] = Path("plan.toml")
    """The file to create."""

    def execute(self) -> int:
        from grpo_probe.probe.settings import TEMPLATE

        try:
            with self.path.open("xb") as file:
                file.write(TEMPLATE.read_bytes())
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror}; name another file.") from None
        print(f"Wrote the plan. Edit it, then: grpo-probe run {shlex.quote(str(self.path))}")
        return 0
