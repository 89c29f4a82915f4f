"""The reads of files that each hold one episode a start: do these evaluations differ?"""

import math
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from grpo_probe.errors import InputError
from grpo_probe.notes import Note, merged, warning
from grpo_probe.probe.analysis.analyse import analyse
from grpo_probe.probe.analysis.compare.changes import RATE_MARGIN, Criteria, compare, side_by_side
from grpo_probe.probe.analysis.compare.differences import TAIL, Rewards
from grpo_probe.probe.analysis.compare.results import (
    ComparedEvaluations,
    EvaluationComparison,
    EvaluationReads,
)
from grpo_probe.probe.analysis.measure.goal import SUCCESS
from grpo_probe.probe.table import Evaluations, Table

_LARGEST_REWARD = 1e100  # its square must stay finite
_BEYOND_CHANCE_Z = 3.3
_LIBERO_SUITE = re.compile(r"libero_(spatial|object|goal|10|90)(?!\d)")


def read_evaluations(
    table: Table, effect: float | None, is_reward_named: bool = False
) -> ComparedEvaluations:
    """Compare a table's evaluations, and read them as repeats too if they may be."""
    assert table.evaluations is not None
    found = compare_evaluations(table.evaluations, table.reward, effect)
    measure = table.reward
    if not is_reward_named and all(each.success for each in found.comparisons):
        measure, found = SUCCESS, _led_by_success(table.evaluations, found, table.reward)
    differ = any(each.overall.finding in ("higher", "lower") for each in found.comparisons)
    has_another_start = any(note.code == "another-start" for note in found.notes)
    as_repeats = None
    if table.cells and not differ and not has_another_start:
        as_repeats = analyse(table, effect).reads
    return ComparedEvaluations(reward=measure, evaluations=found, as_repeats=as_repeats)


def _led_by_success(given: Evaluations, by_reward: EvaluationReads, reward: str) -> EvaluationReads:
    """An effect is in the reward's unit, so success has its usual margin."""
    success = pl.col(SUCCESS).cast(pl.Float64)
    rows = {name: each.with_columns(reward=success) for name, each in given.rows.items()}
    found = compare_evaluations(replace(given, rows=rows), SUCCESS, None)
    comparisons = [
        own.model_copy(update={"success": own.overall, "reward": other.overall})
        for own, other in zip(found.comparisons, by_reward.comparisons, strict=True)
    ]
    return found.model_copy(update={"comparisons": comparisons, "other_reward": reward})


def compare_evaluations(given: Evaluations, reward: str, effect: float | None) -> EvaluationReads:
    """Compare each evaluation with the first."""
    finite = pl.when(pl.col("reward").is_finite()).then("reward")
    rows = {name: each.with_columns(reward=finite) for name, each in given.rows.items()}
    rewards = _range_of(pl.concat(each["reward"] for each in rows.values()), reward)
    is_rate = rewards == (0, 1, True)
    baseline, *others = rows
    criteria = Criteria(rewards, effect or (RATE_MARGIN if is_rate else None), TAIL / len(others))
    pairs = [compare((baseline, name), rows[baseline], rows[name], criteria) for name in others]
    comparisons = [comparison for comparison, _ in pairs]
    notes = [*given.warnings, *_notes(given, rows, comparisons)]
    notes += [note for _, own in pairs for note in own]
    return EvaluationReads(
        files={name: list(map(str, paths)) for name, paths in given.files.items()},
        is_rate=is_rate,
        margin=criteria.margin,
        comparisons=comparisons,
        notes=merged(notes),
        command=_command(rows[baseline]["task"].unique(maintain_order=True), is_rate, effect),
    )


def _range_of(rewards: pl.Series, name: str) -> Rewards:
    values = rewards.drop_nulls().unique().sort()
    if values.is_in([0.0, 1.0]).all():
        return Rewards(0, 1, is_two_valued=True)
    if max(-values[0], values[-1]) > _LARGEST_REWARD:
        raise InputError(f"{name}: values pass {_LARGEST_REWARD:g}; rescale or blank them.")
    return Rewards(values[0], values[-1], is_two_valued=len(values) == 2)


def _notes(
    given: Evaluations, rows: dict[str, pl.DataFrame], comparisons: list[EvaluationComparison]
) -> Iterator[Note]:
    lacking = {name: each["reward"].null_count() for name, each in rows.items()}
    if any(lacking.values()):
        names = [name for name, count in lacking.items() if count]
        yield warning("no-reward", *names, episodes=sum(lacking.values()))
    baseline, *others = rows.values()
    if given.other_start_column and any(_pairs_better(baseline, each) for each in others):
        yield warning("another-start", seed=given.start_column, other=given.other_start_column)
    if given.differing_settings:
        yield warning("settings-differ", settings=given.differing_settings)
    if given.start_source == "fixed-seed":
        yield warning("fixed-seed", column=given.start_column)
    elif given.start_source == "none":
        if all(note.code != "rows-are-totals" for note in given.warnings):  # those cannot be paired
            yield warning("no-start-column")
    elif given.start_source == "number" and any(c.design != "unpaired" for c in comparisons):
        yield warning("paired-by-number")


def _pairs_better(first: pl.DataFrame, second: pl.DataFrame) -> bool:
    """Whether rewards agree clearly better when `other_start` pairs them than when `seed` does."""
    for rows in first, second:
        if rows["other_start"].null_count() or rows.n_unique(["task", "other_start"]) < rows.height:
            return False
    z = {}
    for start in "seed", "other_start":
        pairs = side_by_side(first, second, "reward", start).drop_nulls(["first", "second"])
        sides = pl.col("first", "second")
        centred = pairs.select(sides - sides.mean().over("task"))
        correlation = centred.select(pl.corr("first", "second").fill_nan(0).fill_null(0)).item()
        z[start] = correlation * math.sqrt(pairs.height - pairs["task"].n_unique())
    return bool(z["other_start"] - max(z["seed"], 0) > _BEYOND_CHANCE_Z)


def _command(tasks: pl.Series, is_rate: bool, effect: float | None) -> str:
    """Words in capitals stand for what the files do not record."""
    env = ["--env", "ENV"]
    if suite := _LIBERO_SUITE.search(" ".join(tasks)):
        env = ["--env", "lerobot:libero", "--env-kwargs", f"task={suite[0]}"]
        env += ["--ticks-per-replan", "10"]
    scale = ["--reward", "success"] if is_rate else []
    if effect or not is_rate:
        scale += ["--effect", f"{effect:g}" if effect else "GAIN"]
    return shlex.join(["grpo-probe", "run", "--policy", "POLICY", *env, *scale, "--until-sure"])
