"""The whole analysis: from a table of rows to its reads and verdict."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import polars as pl

from grpo_probe.errors import InputError
from grpo_probe.probe.analysis.advice import cautions, hand_off
from grpo_probe.probe.analysis.advice.advice_text import cause_in_words
from grpo_probe.probe.analysis.advice.clues import find_clues
from grpo_probe.probe.analysis.advice.decide import advise
from grpo_probe.probe.analysis.advice.evidence import Evidence
from grpo_probe.probe.analysis.advice.merged_cautions import merge_cautions, merge_warnings
from grpo_probe.probe.analysis.advice.next_step import command_of
from grpo_probe.probe.analysis.advice.tasks import read_tasks
from grpo_probe.probe.analysis.compare.policies import compare_policies
from grpo_probe.probe.analysis.forecast.cells import Question, forecast_cells
from grpo_probe.probe.analysis.forecast.inputs import ends_of
from grpo_probe.probe.analysis.forecast.model import ProbeSummary
from grpo_probe.probe.analysis.forecast.recipe import recipe_for
from grpo_probe.probe.analysis.measure.cell_reads import read_cell
from grpo_probe.probe.analysis.measure.extremes import Extremes, find_extremes
from grpo_probe.probe.analysis.measure.groups import Groups, groups_of, with_groups
from grpo_probe.probe.analysis.measure.guards import check_guards
from grpo_probe.probe.analysis.measure.strata import success_interval
from grpo_probe.probe.analysis.registered import (
    candidates_of,
    costs_too_much,
    criteria_for,
    verdict,
)
from grpo_probe.probe.analysis.results import Advice, AnchorReads, Cause, Reads, Reason
from grpo_probe.probe.analysis.signal.findings import CellFindings
from grpo_probe.probe.analysis.signal.learnability import lacks, level_of, read_learnability
from grpo_probe.probe.plan.training_budget import USUAL_TRAIN_EPISODES
from grpo_probe.probe.table import Table, with_start
from grpo_probe.probe.trainers import TRAINERS

_LEAST_RELATIVE_GAP = 0.01
_FINITE_REWARD = pl.when(cautions.IS_USABLE).then("reward")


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
    trainer = trainer or (table.trainer_config.trainer if table.trainer_config else None)
    trainer = trainer or (table.frozen.plan.trainer if table.frozen else None)
    theirs = TRAINERS[trainer] if trainer else None
    warnings = [
        *(each.text for each in table.warnings),
        *cautions.warnings_about_diagnostics(table),
    ]
    warnings += cautions.warnings_about_own_noise(table)
    guards, unit = check_guards(table), table.diagnostics.unit_of(table.reward)
    table = replace(table, rows=with_groups(table.rows, warnings))  # this frees the unsorted rows
    rows, gap = _with_usable_rewards(table, unit, effect, warnings)
    thresholds, knock_away, departures = criteria_for(table, effect, knock_away, gap)
    diagnostics = table.diagnostics.with_knock_away(knock_away)

    by_cell = _split_by_cell(rows)
    complete = [cell for cell in table.cells if cell.is_complete]
    sampled = {cell.name: cell for cell in complete if cell.is_stochastic}
    groups = {name: groups_of(cell, by_cell) for name, cell in sampled.items()}
    repeats = {cell.repeats_of: groups_of(cell, by_cell) for cell in complete if cell.repeats_of}
    cells = {
        name: read_cell(cell, groups[name], repeats.get(name), thresholds, diagnostics, gap)
        for name, cell in sampled.items()
    }

    # A hedge is due if its cell costs too much by the plan's own criteria.
    candidates = candidates_of(cells)
    costly = [c.name for c in candidates if not departures and costs_too_much(c, thresholds)]
    not_run = [c.name for c in table.cells if not c.is_complete and c.hedge_for in (None, *costly)]
    failed = [check.detail for check in (*table.oracles, *guards) if check.status == "failed"]
    decided = verdict(cells, thresholds, unit=unit, failed_checks=failed, not_run=not_run)
    inputs = cautions.VerdictInputs(candidates, groups, thresholds, is_partial=bool(not_run))
    if candidates and not failed and thresholds.bar is not None:
        decided = decided.model_copy(update={"stability": cautions.stability(inputs)})
    amendments = table.frozen.amendments if table.frozen else []
    exploratory = [f"This reading is exploratory: {'; '.join(departures)}."] if departures else []

    def settings_of(names: Iterable[str]) -> dict[str, dict[str, str | int | float]]:
        return {
            name: decoder.settings() | {"group_size": groups[name].draws}
            for name in names
            if (decoder := sampled[name].decoder)
        }

    all_groups, failed_later = _with_stages(table, groups)
    sound = {} if failed or failed_later else all_groups
    anchors = {
        cell.name: _read_anchor(by_cell[cell.name])
        for cell in complete
        if not cell.is_stochastic and not cell.repeats_of
    }
    clues = find_clues(table, cells, anchors, sound) if sound else []
    about_verdict = cautions.cautions(decided, cells, inputs, diagnostics, unit)
    decided = decided.model_copy(
        update={
            "reasons": [*decided.reasons, *exploratory, *map(str, amendments)],
            "cautions": [
                each.as_caution() for each in cautions.not_explained_by(clues, about_verdict)
            ],
            "settings": settings_of(decided.order),
        }
    )
    learnability = read_learnability(table, all_groups)
    planned = list(table.frozen.plan.env_config.tasks) if table.frozen else []
    budget = train_episodes or table.train_episodes or USUAL_TRAIN_EPISODES
    question = Question(budget, thresholds.effect, ends_of(table.reward, all_groups.values(), gap))
    if extremes := find_extremes(_with_added(rows, table.added_rows), thresholds.effect):
        sound = {name: each.where(extremes.is_ordinary) for name, each in sound.items()}
    forecasts, summaries = forecast_cells(table, sound, learnability, question)
    evidence = Evidence(
        table,
        decided,
        cells,
        learnability,
        forecasts,
        thresholds.effect,
        failed_checks=failed or failed_later,
        not_run=not_run,
        tasks=read_tasks(cells, all_groups, thresholds, planned),
        premises=_premises(table, rows, extremes),
        clues=clues,
        trainer=theirs,
        given_effect=effect,
        given_train_episodes=train_episodes,
        refused=hand_off.refusals(sampled.values(), table, theirs) if theirs else {},
    )
    outcome, sentences, tasks, next_step = advise(evidence)
    advised = [choice.cell for choice in outcome.order]
    about_advised = cautions.cautions(decided, cells, inputs, diagnostics, unit, advised)
    recipe = None
    for cell, method in ((each.cell, str(each.method)) for each in outcome.order[:1]):
        recipe = recipe_for(
            table, cell, summaries[cell][method], learnability[cell][method], budget
        )
    advice = Advice(
        decision=outcome.decision,
        basis=outcome.basis,
        order=list(outcome.order),
        reasons=sentences,
        coded_reasons=outcome.reasons,
        command=command_of(next_step, table.frozen.plan) if table.frozen else None,
        next_step=next_step.kind,
        next_settings=dict(next_step.settings),
        cautions=merge_cautions(cautions.not_explained_by(clues, about_advised)),
        settings=settings_of(advised),
        leading=outcome.leading,
        recipe=recipe,
    )
    of_cells = [
        (n, text) for n, own in groups.items() for text in cautions.warnings_about_groups(own)
    ]
    of_cells += _warnings_about_reads(table, learnability)
    warnings = [*(str(each.detail) for each in evidence.premises), *warnings]
    warnings += merge_warnings(of_cells)
    reads = Reads(
        advice=advice,
        forecast=forecasts,
        learnability=learnability,
        learnability_level=level_of(table) if learnability else None,
        unfinished_stages=table.unfinished_stages,
        reward=table.reward,
        unit=unit,
        exploratory=bool(departures),
        departures=departures,
        thresholds=thresholds,
        cells=cells,
        anchors=anchors,
        tasks=tasks.reads,
        tasks_to_train=tasks.to_train,
        tasks_judged_in=tasks.judged_in,
        comparisons=compare_policies(
            table.frozen.cells_by_policy if table.frozen else [], by_cell, gap
        ),
        not_run=not_run,
        lost=table.lost,
        amendments=amendments,
        paired_only=table.is_paired_only,
        guards=guards,
        oracles=table.oracles,
        warnings=warnings,
        verdict=decided,
    )
    if theirs is not None:
        reads = hand_off.with_hand_off(reads, table, groups, theirs)
    return Analysis(reads, table, groups, all_groups, evidence.worth_more_seeds, summaries)


def _with_added(rows: pl.DataFrame, added: pl.DataFrame | None) -> pl.DataFrame:
    parts = (
        [rows] if added is None else [rows, with_start(added).with_columns(reward=_FINITE_REWARD)]
    )
    return pl.concat(each.select("cell", "start", "draw", "reward", "success") for each in parts)


def _premises(table: Table, rows: pl.DataFrame, extremes: Extremes | None) -> list[Reason]:
    found = [
        *(Reason(code="table-premise", detail=each.text) for each in table.assumptions),
        Reason(code="some-solved-at-reset", detail=cautions.warning_about_solved_starts(rows)),
        Reason(code="extreme-rewards", detail=str(extremes) if extremes else None),
    ]
    return [each for each in found if each.detail]


def _warnings_about_reads(
    table: Table, learnability: Mapping[str, CellFindings]
) -> Iterator[tuple[str, str]]:
    """Pairs of a cell and a text. They cover the faults that did not touch the advice too."""
    for cell, reads in learnability.items():
        for name, read in reads.items():
            is_damaged = table.vector_states[cell, name].is_damaged
            harmless = Cause(code="vectors-damaged") if is_damaged else None
            if read.cause is None and (error := table.collection.errors.get(cell, {}).get(name)):
                yield cell, f"the {name} read failed in an episode that it did not need ({error})."
            for cause in {
                c.code: c for c in (harmless, lacks(table, cell, name), read.cause) if c
            }.values():
                yield cell, cause_in_words(cause, name)


def _with_usable_rewards(
    table: Table, unit: str, effect: float | None, warnings: list[str]
) -> tuple[pl.DataFrame, float | None]:
    """The rows with non-finite rewards made null, and the gap of a two-valued reward."""
    warnings += cautions.warnings_about_rewards(table.rows)
    rows = table.rows.with_columns(reward=_FINITE_REWARD)
    if 2 * rows["reward"].count() < table.rows["reward"].is_finite().sum():
        raise InputError(
            f"{table.reward}: most values pass {cautions.LARGEST_REWARD:g}; rescale them."
        )
    if rows.select((pl.col("ticks") > 1).any()).item():  # some envs say nothing of success at reset
        at_once = ((pl.col("ticks") == 1) & pl.col("success")).fill_null(False).all().over("group")
        rows = rows.with_columns(pl.col("solved_at_reset").fill_null(at_once))
    values = rows["reward"].drop_nulls().unique().sort()
    # A reward with a unit is continuous, even if a tiny run happens to show only two values of it.
    if len(values) != 2 or unit:
        return rows, None
    (low, high), planned = values, criteria_for(table, effect, None, None).thresholds.effect
    # Two values that lie closer than this cannot spread as far as the bar.
    least_gap = planned / 2 if planned else _LEAST_RELATIVE_GAP * max(abs(low), abs(high))
    if (low, high) != (0, 1) and high - low < least_gap:
        return rows, None
    is_higher = pl.col("reward") == high
    if clashes := rows.select((pl.col("success") != is_higher).sum()).item():
        warnings.append(
            f"The reward has two values, and in {clashes} rows the higher does not go with "
            "success. A mixed group is one with both values; success rates follow the success flag."
        )
    success = pl.col("success") if clashes else is_higher
    return rows.with_columns(success=success, is_two_valued=True), high - low


def _with_stages(table: Table, groups: dict[str, Groups]) -> tuple[dict[str, Groups], list[str]]:
    """The groups with the seeds that `--until-sure` added, and the guards that fail on those."""
    if table.added_rows is None:
        return groups, []
    every_row = pl.concat([table.rows.select(table.added_rows.columns), table.added_rows])
    guards = check_guards(replace(table, rows=every_row))
    by_cell = _split_by_cell(with_groups(every_row, []).with_columns(reward=_FINITE_REWARD))
    groups = {cell.name: groups_of(cell, by_cell) for cell in table.cells if cell.name in groups}
    return groups, [check.detail for check in guards if check.status == "failed"]


def _split_by_cell(rows: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Slices of the sorted rows, which share their memory."""
    parts, first = {}, 0
    for name, count in rows.group_by("cell", maintain_order=True).len().iter_rows():
        parts[name], first = rows.slice(first, count), first + count
    return parts


def _read_anchor(rows: pl.DataFrame) -> AnchorReads:
    reward, success = rows.select(pl.col("reward", "success").mean()).row(0)
    interval = success_interval(rows)
    return AnchorReads(
        episodes=rows.height, mean_reward=reward, success_rate=success, success_ci95=interval
    )
