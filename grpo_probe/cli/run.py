"""grpo-probe run"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from grpo_probe.cli.output import show_reads, stdout_kept_clean
from grpo_probe.cli.plan_flags import PlanFlags, named


@dataclass
class Run(PlanFlags):
    """Run a plan's episodes and say whether to train, and which head first."""

    out: Annotated[Path | None, named("DIR")] = None
    """The run folder. By default it is named from the plan, so the same command resumes."""
    skip_oracles: bool = False
    """Leave out the quick oracles before the first episode."""
    json: bool = False
    """Print the reads as JSON."""

    def execute(self) -> int:
        from grpo_probe.api import run_with_progress
        from grpo_probe.charts.progress import show_progress

        with stdout_kept_clean(), show_progress() as progress:
            reads, folder = run_with_progress(self.plan, self.overrides("json"), progress)
        if not self.json:
            print(f"Report: {folder / 'report.html'}\n")
        return show_reads(reads, self.json)
