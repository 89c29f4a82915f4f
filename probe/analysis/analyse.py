"""The whole analysis: from a table of rows to the result that a user gets."""

from dataclasses import dataclass

from grpo_probe.notes import merged
from grpo_probe.probe.analysis.advice.advise import advise
from grpo_probe.probe.analysis.advice.evidence import Evidence
from grpo_probe.probe.analysis.advice.hand_off import hand_off_to, refusals
from grpo_probe.probe.analysis.compare.policies import compare_policies
from grpo_probe.probe.analysis.forecast.cells import forecast_cells
from grpo_probe.probe.analysis.forecast.model import ProbeSummary
from grpo_probe.probe.analysis.measure.groups import Groups
from grpo_probe.probe.analysis.measure.measurements import measure
from grpo_probe.probe.analysis.results import Reads
from grpo_probe.probe.analysis.signal.learnability import level_of, read_learnability, that_decide
from grpo_probe.probe.analysis.signal.vector_faults import warnings_about_vectors
from grpo_probe.probe.analysis.verdict import registered_verdict
from grpo_probe.probe.plan.training_budget import USUAL_TRAIN_EPISODES
from grpo_probe.probe.table import Table
from grpo_probe.probe.trainers import TRAINERS
from grpo_probe.probe.trainers.trainer import Trainer


@dataclass(frozen=True)
class Analysis:
    """The reads, with the rows and groups behind them for the charts."""

    reads: Reads
    table: Table
    groups: dict[str, Groups]
    all_groups: dict[str, Groups]  # with the seeds that --until-sure added
    unsettled: list[str]  # the cells whose decision more seeds could change
    summaries: dict[str, dict[str, ProbeSummary]]  # what each forecast was made from


def analyse(
    table: Table,
    effect: float | None = None,
    knock_away: float | None = None,
    trainer: str | None = None,
    train_episodes: int | None = None,
) -> Analysis:
    """Read every complete cell. The other arguments replace the run's own."""
    measured = measure(table, effect, knock_away)
    table = measured.table
    verdict = registered_verdict(measured)
    learnability = read_learnability(table, measured.all_groups)
    deciding = that_decide(table, learnability)
    budget = train_episodes or table.train_episodes or USUAL_TRAIN_EPISODES
    forecasts, summaries = forecast_cells(measured, deciding, budget)
    users_trainer = _users_trainer(table, trainer)
    evidence = Evidence(
        measured, verdict, deciding, forecasts, summaries,
        users_trainer, refusals(table, users_trainer), effect, train_episodes,
    )  # fmt: skip
    advice, tasks = advise(evidence)
    hand_off, overrides, about_the_trainer = hand_off_to(evidence, advice, tasks)
    about_vectors = warnings_about_vectors(table, learnability, advice.coded_reasons)
    reads = Reads(
        advice=advice,
        forecast=forecasts,
        learnability=learnability,
        learnability_level=level_of(table) if learnability else None,
        reward=table.reward,
        unit=measured.unit,
        exploratory=bool(measured.departures),
        thresholds=measured.thresholds,
        cells=measured.cells,
        anchors=measured.anchors,
        tasks=tasks.reads,
        tasks_judged_in=tasks.judged_in,
        trainer_overrides=overrides,
        hand_off=hand_off,
        comparisons=compare_policies(table, measured.rows_by_cell, measured.gap),
        not_run=measured.not_run,
        unfinished_stages=table.unfinished_stages,
        lost=table.lost,
        amendments=table.frozen.amendments if table.frozen else [],
        paired_only=table.is_paired_only,
        guards=measured.guards,
        oracles=table.oracles,
        warnings=merged([*measured.warnings, *about_vectors, *about_the_trainer]),
        verdict=verdict,
    )
    unsettled = evidence.worth_more_seeds
    return Analysis(reads, table, measured.groups, measured.all_groups, unsettled, summaries)


def _users_trainer(table: Table, asked: str | None) -> Trainer | None:
    """The trainer that is asked for, or else that of the user's config, or else the plan's."""
    name = asked
    if name is None and table.trainer_config:
        name = table.trainer_config.trainer
    if name is None and table.frozen:
        name = table.frozen.plan.trainer
    return TRAINERS[name] if name else None
