"""grpo-probe read"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional

from grpo_probe.cli.output import show_reads
from grpo_probe.cli.plan_flags import named


@dataclass
class Read:
    """Recompute the reads and the verdict from a run folder."""

    path: Annotated[Positional[Path], named("RUN")]
    """A run folder."""
    effect: Annotated[float | None, named("X")] = None
    """The smallest gain worth training for, in the reward's unit."""
    json: bool = False
    """Print the reads as JSON."""

    def execute(self) -> int:
        from grpo_probe.api import read

        return show_reads(read(self.path, effect=self.effect), self.json)
