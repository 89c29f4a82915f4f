"""Run every check on some logs: of the training's health, and of the harness around it.

The checks of the harness follow the checklist of the study Probe The Harness.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, SkipValidation

from grpo_probe.errors import InputError, first_few
from grpo_probe.notes import Note, warning
from grpo_probe.probe.store.files import PLAN_FILE
from grpo_probe.tabular.files import unreadable
from grpo_probe.training.audit.arms import config_differences, paired_differences
from grpo_probe.training.audit.curves import Curve
from grpo_probe.training.audit.forecast import LogForecast, forecast_of, score_to_forecast
from grpo_probe.training.audit.goal import reward_against_success
from grpo_probe.training.audit.gradient import no_gradient
from grpo_probe.training.audit.logs import read_runs
from grpo_probe.training.audit.loss import loss_normaliser, ratio_denominator
from grpo_probe.training.audit.priors import Probed, load_probed
from grpo_probe.training.audit.results import AuditCheck, Remark
from grpo_probe.training.audit.reuse import batch_reuse
from grpo_probe.training.audit.runs import Run
from grpo_probe.training.audit.score import score_check, score_remarks
from grpo_probe.training.audit.seeds import data_seed, shared_seeds
from grpo_probe.training.audit.settings import AuditSettings


class Audit(BaseModel, arbitrary_types_allowed=True):
    format: Literal[2] = 2
    forecast: dict[str, LogForecast] = {}  # by run
    no_forecast: dict[str, Note] = {}  # why each other run has none
    checks: list[AuditCheck]
    warnings: list[Note]
    remarks: list[Remark]
    runs: list[str] = Field([], exclude=True)
    curves: SkipValidation[dict[str, Curve]] = Field({}, exclude=True)  # that were forecast

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Audit) and self.model_dump() == other.model_dump()

    @property
    def passed(self) -> bool:
        return all(check.status != "found" for check in self.checks)


def audit(paths: Sequence[Path], asked: AuditSettings) -> Audit:
    """Read the logs at these paths, and judge each run and each pair of runs."""
    warnings: list[Note] = []
    probed, paths = _split_off_the_probe(paths)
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
    result = Audit(checks=checks, warnings=warnings, remarks=[], runs=[run.name for run in runs])
    for run in runs:
        of_the_score = [*filter(None, [reward_against_success(run)]), *score_remarks(run)]
        result.remarks += filter(None, [no_gradient(run), *of_the_score])
        if run.scores and not of_the_score:
            result.checks.append(score_check(run).named("score", [run.name]))
        _add_forecast(result, run, forecast_of(run, of_the_score, asked, probed), probed)
    result.remarks += [*shared_seeds(runs), *config_differences(runs), *paired_differences(runs)]
    return result


def _split_off_the_probe(paths: Sequence[Path]) -> tuple[Probed | None, list[Path]]:
    probes = [path for path in paths if (path / PLAN_FILE).is_file()]
    logs = [path for path in paths if path not in probes]
    if len(probes) > 1 or not logs:
        raise InputError(
            f"{probes[-1]} is a probe's run folder; give one of those at most, beside the log of "
            "the training."
        )
    return load_probed(probes[0]) if probes else None, logs


def _add_forecast(
    result: Audit, run: Run, forecast: LogForecast | Note, probed: Probed | None
) -> None:
    if curve := score_to_forecast(run):
        result.curves[run.name] = curve
    if isinstance(forecast, Note):
        result.no_forecast[run.name] = forecast
        return
    result.forecast[run.name] = forecast
    if probed and forecast.probe is None:
        figures = {"folder": probed.folder, "metric": forecast.metric}
        result.warnings.append(warning("log-unlike-the-probe", run.name, **figures))
