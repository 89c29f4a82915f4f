"""grpo-probe audit"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import Positional, arg

from grpo_probe.cli.plan_flags import named


@dataclass
class Audit:
    """Look for four faults of the harness in a trainer's logs."""

    logs: Annotated[Positional[list[Path]], named("LOG ...")]
    """JSONL, trainer_state.json or W&B CSV files. Give one for each data seed."""
    epochs: int = 1
    """For how many logged steps a batch is meant to be used."""
    normaliser: Annotated[
        Literal["token-mean", "episode-mean", "episode-sum"] | None, arg(help_behavior_hint="")
    ] = None
    """The normaliser that the trainer is said to use."""
    json: bool = False
    """Print the checks as JSON."""

    def execute(self) -> int:
        from grpo_probe.api import audit
        from grpo_probe.charts.terminal import print_audit

        result = audit(*self.logs, epochs=self.epochs, normaliser=self.normaliser)
        print(result.model_dump_json(indent=2)) if self.json else print_audit(result)
        return int(not result.passed)
