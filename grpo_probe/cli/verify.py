"""grpo-probe verify"""

from dataclasses import dataclass

from grpo_probe.cli.output import stdout_kept_clean
from grpo_probe.cli.plan_flags import PlanFlags


@dataclass
class Verify(PlanFlags):
    """Prove that the policy's noise is the only source of spread, or find where it is not."""

    json: bool = False
    """Print the results as JSON."""

    def execute(self) -> int:
        from grpo_probe.api import verify_with_progress
        from grpo_probe.charts.progress import show_progress
        from grpo_probe.charts.terminal import print_verification

        with stdout_kept_clean(), show_progress() as progress:
            verification = verify_with_progress(self.plan, self.overrides("json"), progress)
        if self.json:
            print(verification.model_dump_json(indent=2))
        else:
            print_verification(verification)
        return int(not verification.passed)
