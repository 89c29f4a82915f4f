"""The goal: what the user will be judged on. It is success where the env signals it."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from grpo_probe.errors import InputError, suggest
from grpo_probe.factories import is_factory
from grpo_probe.probe.analysis.measure.extremes import Extremes
from grpo_probe.probe.analysis.measure.groups import Groups
from grpo_probe.probe.analysis.measure.rows import LARGEST_REWARD
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.table import KEY, SUCCESS_NAMES, Table
from grpo_probe.sim.config import GOAL_SCORE
from grpo_probe.sim.diagnostics import Diagnostics
from grpo_probe.sim.env_facts import env_facts

SUCCESS, SUCCESS_AT_END = "success", "success_at_end"
RATES = (SUCCESS, SUCCESS_AT_END)
USUAL_EFFECT_OF_A_RATE = 0.1
_ROW_MEASURES = (*RATES, "ticks", "replans")


@dataclass(frozen=True)
class Measure:
    """Something that an episode can be scored by, with the groups that it then gives."""

    name: str  # as --reward takes it
    unit: str
    effect: float | None
    ends: tuple[float, float] | None  # its two values, if it has no others
    groups: Mapping[str, Groups]  # by cell, over every seed that ran
    extremes: Extremes | None = None

    def ordinary_groups(self, cell: str) -> Groups:
        """The groups without the few huge values that would set every mean."""
        groups = self.groups[cell]
        return groups.where(self.extremes.is_ordinary) if self.extremes else groups


def name_of_goal(
    asked: str | None, reward: str, rows: pl.DataFrame, plan: Plan | None, diagnostics: Diagnostics
) -> str:
    """A goal that is reached and then lost does not count, unless the env's own rule says so."""
    if asked is not None:
        return SUCCESS if asked in SUCCESS_NAMES else asked
    if not rows[SUCCESS].count():
        return reward
    counts_any_tick = diagnostics.success_at_any_tick
    if plan is not None:
        counts_any_tick |= env_facts(plan.env, plan.env_kwargs).success_at_any_tick
    is_ever_lost = (rows[SUCCESS] & ~rows[SUCCESS_AT_END]).any()
    if reward == SUCCESS_AT_END or (is_ever_lost and not counts_any_tick):
        return SUCCESS_AT_END
    return SUCCESS


def column_of(name: str, reward: str) -> str:
    """The field of a row that holds a measure."""
    if name == reward:
        return "reward"
    return GOAL_SCORE if is_factory(name) else name


def scored_by(rows: pl.DataFrame, name: str, table: Table) -> pl.DataFrame:
    """Prepared rows with this measure as their reward. A broken episode has none."""
    column = column_of(name, table.reward)
    if column not in rows:
        measures = table.measures() if table.measures else pl.DataFrame(schema=KEY)
        if column not in measures:
            known = [*_ROW_MEASURES, *(each for each in measures.columns if each not in KEY)]
            raise InputError(f"goal: the rows hold no number {name!r}; {suggest(name, known)}")
        values = measures.select(*KEY, column)
        rows = rows.join(values, list(KEY), "left", nulls_equal=True, maintain_order="left")
    value = pl.col(column).cast(pl.Float64)
    if column == SUCCESS_AT_END:  # some envs signal success only when it happens
        value = value.fill_null(pl.col(SUCCESS).cast(pl.Float64))
    is_usable = pl.col("failure").is_null() & (value.abs() <= LARGEST_REWARD)
    return rows.drop("is_two_valued", strict=False).with_columns(
        reward=pl.when(is_usable).then(value)
    )


def two_values_of(name: str, rewards: pl.Series, is_two_valued: bool) -> tuple[float, float] | None:
    """The ends of a measure that has only two values. A rate has both, whichever was seen."""
    if name in RATES:
        return 0.0, 1.0
    values = rewards.drop_nulls().unique().sort()
    if len(values) == 2 and (is_two_valued or values.to_list() == [0, 1]):
        return values[0], values[1]
    return None
