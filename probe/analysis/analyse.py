"""The whole analysis: from a table of rows to the result that a user gets."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from grpo_probe.notes import merged
from grpo_probe.probe.analysis.advice.advise import advise
from grpo_probe.probe.analysis.advice.choose_reward import choose_reward
from grpo_probe.probe.analysis.advice.evidence import Evidence
from grpo_probe.probe.analysis.advice.hand_off import hand_off_to, refusals
from grpo_probe.probe.analysis.advice.usual_evaluation import usual_score
from grpo_probe.probe.analysis.compare.policies import compare_policies
from grpo_probe.probe.analysis.forecast.cells import Budget, forecast_cells, forecast_goal
from grpo_probe.probe.analysis.measure.groups import Groups
from grpo_probe.probe.analysis.measure.measurements import Measurements, measure
from grpo_probe.probe.analysis.results import AdvisedReward, GoalReads, Reads, Verdict
from grpo_probe.probe.analysis.signal.learnability import level_of, read_learnability, that_decide
from grpo_probe.probe.analysis.signal.rewards import RewardOption, read_rewards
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
    evidence: Evidence  # on the reward of the advice

    @property
    def table(self) -> Table:
        return self.evidence.table

    @property
    def groups(self) -> dict[str, Groups]:
        """At the plan's own seeds, under the plan's reward."""
        return self.evidence.measured.groups


def analyse(
    table: Table,
    effect: float | None = None,
    knock_away: float | None = None,
    trainer: str | None = None,
    train_episodes: int | None = None,
    in_full: bool = True,
    train_batch: int | None = None,
    best_reward: float | None = None,
) -> Analysis:
    """Read every complete cell. The settings replace the run's own.

    Without `in_full`, no other measure is read than the reward and the goal.
    """
    budget = {"train_episodes": train_episodes, "train_batch": train_batch}
    given: dict[str, Any] = _known(budget | {"best_reward": best_reward})
    measured = measure(replace(table, **given), effect, knock_away)
    table, verdict = measured.table, registered_verdict(measured)
    learnability = read_learnability(table, measured.all_groups)
    options = read_rewards(measured, that_decide(table, learnability), with_others=in_full)
    given |= _known({"effect": effect})
    evidence_on = _gatherer(measured, verdict, _users_trainer(table, trainer), given)
    evidence = choose_reward(measured, options, evidence_on)
    advice, tasks = advise(evidence, options)
    hand_off, overrides, about_the_trainer = hand_off_to(evidence, advice, tasks)
    about_vectors = warnings_about_vectors(table, learnability, advice.coded_reasons)
    reads = Reads(
        advice=advice,
        goal=_goal_reads(evidence),
        rewards={c: {n: each.reads_of(c) for n, each in options.items()} for c in measured.cells},
        chosen_reward=_chosen_reward(evidence),
        forecast=evidence_on(options[table.reward]).forecasts,
        learnability=learnability,
        learnability_level=level_of(table) if learnability else None,
        reward=table.reward,
        unit=measured.unit,
        exploratory=bool(measured.departures),
        thresholds=measured.thresholds,
        cells=measured.cells,
        anchors=measured.anchors,
        endings=measured.endings,
        action_ranges=measured.action_ranges,
        tasks=tasks.reads,
        tasks_judged_in=tasks.judged_in,
        trainer_overrides=overrides,
        hand_off=hand_off,
        comparisons=compare_policies(table, measured.all_rows_by_cell, measured.gap),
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
    return Analysis(reads, evidence)


def _known(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not None}


def _gatherer(
    measured: Measurements, verdict: Verdict, trainer: Trainer | None, given: dict[str, Any]
) -> Callable[[RewardOption], Evidence]:
    """A function that forecasts a training on any reward, once, and gives the evidence on it."""
    table, goal, refused = measured.table, measured.goal, refusals(measured.table, trainer)
    budget = Budget(table.train_episodes or USUAL_TRAIN_EPISODES, trainer, table.train_batch)
    if table.frozen and table.goal != table.frozen.plan.goal:
        given["goal"] = table.goal
    gathered: dict[str, Evidence] = {}

    def gather(option: RewardOption) -> Evidence:
        if measured.all_failed_checks:  # such rows say nothing of the policy
            return Evidence(measured, verdict, option, {}, trainer=trainer, refused=refused)
        reward, reads = option.measure, option.learnability
        forecasts, summaries = forecast_cells(table, reward, reads, budget)
        evidence = Evidence(
            measured, verdict, option, forecasts, summaries, forecasts, trainer, refused, given
        )
        if evidence.is_on_the_goal:
            return evidence
        of_the_goal = {
            cell.name: {
                method: forecast_goal(goal, reward, cell, read, budget)
                for method, read in reads.get(cell.name, {}).items()
            }
            for cell in table.cells
            if cell.name in forecasts and goal.ordinary_groups(cell.name)
        }
        return replace(evidence, goal_forecasts=of_the_goal)

    def evidence_on(option: RewardOption) -> Evidence:
        if option.measure.name not in gathered:
            gathered[option.measure.name] = gather(option)
        return gathered[option.measure.name]

    return evidence_on


def _goal_reads(evidence: Evidence) -> GoalReads:
    goal, forecasts = evidence.measured.goal, {}
    if not evidence.is_on_the_goal:
        forecasts = {
            cell: {m: f for m, f in of_cell.items() if evidence.option.pull(cell, m) != "against"}
            for cell, of_cell in evidence.goal_forecasts.items()
        }
    read = {cell: groups for cell, groups in goal.groups.items() if groups}
    usual = {cell: usual_score(groups) for cell, groups in read.items()}
    return GoalReads(
        name=goal.name,
        unit=goal.unit,
        effect=goal.effect,
        usual={cell: score for cell, score in usual.items() if score is not None},
        sampled={cell: float(groups.means.mean()) for cell, groups in read.items()},
        is_the_reward=evidence.is_on_the_goal,
        forecast=forecasts,
    )


def _chosen_reward(evidence: Evidence) -> AdvisedReward | None:
    if evidence.reward == evidence.table.reward:
        return None
    return AdvisedReward(
        name=evidence.reward,
        unit=evidence.option.measure.unit,
        effect=evidence.effect,
        learnability=evidence.option.learnability,
        forecast=evidence.forecasts,
    )


def _users_trainer(table: Table, asked: str | None) -> Trainer | None:
    """The trainer that is asked for, or else that of the user's config, or else the plan's."""
    name = asked
    if name is None and table.trainer_config:
        name = table.trainer_config.trainer
    if name is None and table.frozen:
        name = table.frozen.plan.trainer
    return TRAINERS[name] if name else None
