"""grpo-probe run"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from grpo_probe.cli.output import show_reads, stdout_kept_clean
from grpo_probe.cli.plan_flags import PlanFlags, named
from grpo_probe.errors import StoppedError
from grpo_probe.text import printable


@dataclass
class Run(PlanFlags):
    """Run a plan's episodes and say whether to train, and which head first."""

    out: Annotated[Path | None, named("DIR")] = None
    """The run folder. By default it is named from the plan, so the same command resumes."""
    skip_oracles: bool = False
    """Leave out the quick oracles before the first episode."""
    estimate: bool = False
    """Only time a few episodes, and project the time of each cell."""
    budget_hours: Annotated[float | None, named("H")] = None
    """Stop after a cell if the rest will not fit in this time. The same command goes on."""
    ray: Annotated[str | None, named("ADDRESS|local")] = None
    """Run on a Ray cluster, or on a private one on this machine."""
    ray_actors: Annotated[int | None, named("N")] = None
    """Runners, each with a copy of the policy. By default one a GPU, or else one a node."""
    ray_cpus: Annotated[int | None, named("N")] = None
    """The CPUs of each actor. By default, an even share."""
    ray_gpus: Annotated[float | None, named("X")] = None
    """The GPUs of each actor. By default one, if the cluster has any."""
    json: bool = False
    """Print the reads as JSON."""

    def execute(self) -> int:
        from grpo_probe.api import estimate, run_with_progress
        from grpo_probe.charts.progress import show_progress
        from grpo_probe.charts.terminal import print_estimate

        settings = self.overrides("json", "estimate")
        if self.estimate:
            with stdout_kept_clean(), show_progress() as progress:
                projection = estimate(self.plan, settings, progress)
            print(projection.model_dump_json(indent=2)) if self.json else print_estimate(projection)
            return 0
        with stdout_kept_clean(), show_progress() as progress:
            reads, folder = run_with_progress(self.plan, settings, progress)
        if not self.json:
            print(f"Report: {printable(str(folder / 'report.html'))}\n")
        return show_reads(reads, self.json) or (StoppedError.exit_status if reads.not_run else 0)
