"""Run every check on some logs: of the training's health, and of the harness around it.

The checks of the harness follow the checklist of the study Probe The Harness.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from grpo_probe.errors import first_few
from grpo_probe.notes import Note
from grpo_probe.tabular.files import unreadable
from grpo_probe.training.audit.arms import config_differences, paired_differences
from grpo_probe.training.audit.gradient import no_gradient
from grpo_probe.training.audit.logs import read_runs
from grpo_probe.training.audit.loss import loss_normaliser, ratio_denominator
from grpo_probe.training.audit.results import AuditCheck, Remark
from grpo_probe.training.audit.reuse import batch_reuse
from grpo_probe.training.audit.score import score_check, score_remarks
from grpo_probe.training.audit.seeds import data_seed, shared_seeds
from grpo_probe.training.audit.settings import AuditSettings


class Audit(BaseModel):
    format: Literal[2] = 2
    checks: list[AuditCheck]
    warnings: list[Note]
    remarks: list[Remark]

    @property
    def passed(self) -> bool:
        return all(check.status != "found" for check in self.checks)


def audit(paths: Sequence[Path], asked: AuditSettings) -> Audit:
    """Read the logs at these paths, and judge each run and each pair of runs."""
    warnings: list[Note] = []
    try:
        runs = read_runs(paths, asked, warnings)
    except OSError as error:
        raise unreadable(first_few(paths), error) from None
    checks: list[AuditCheck] = []
    for run in runs:
        checks += [
            ratio_denominator(run).named("ratio-denominator", [run.name]),
            batch_reuse(run, asked.epochs).named("batch-reuse", [run.name]),
            loss_normaliser(run, asked.normaliser).named("loss-normaliser", [run.name]),
        ]
    checks += [result.named("data-seed", names) for names, result in data_seed(runs)]
    remarks: list[Remark] = []
    for run in runs:
        of_the_score = score_remarks(run)
        remarks += filter(None, [no_gradient(run), *of_the_score])
        if run.scores and not of_the_score:
            checks.append(score_check(run).named("score", [run.name]))
    remarks += [*shared_seeds(runs), *config_differences(runs), *paired_differences(runs)]
    return Audit(checks=checks, warnings=warnings, remarks=remarks)
