"""Evaluate a set of weights on starts that were not trained on."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from grpo_probe.policies.parameters import digest_of
from grpo_probe.probe.analysis.measure.goal import (
    SUCCESS,
    SUCCESS_AT_END,
    column_of,
    name_of_goal,
)
from grpo_probe.probe.plan.cells import Cell
from grpo_probe.probe.rollout.engine import Result
from grpo_probe.probe.rollout.episode import Job
from grpo_probe.probe.store.training import read_evaluations, save_evaluations
from grpo_probe.probe.table import OWN_COLUMNS, diagnostics_of, row_schema
from grpo_probe.sim.start import Start
from grpo_probe.training.grpo.curve import Scores
from grpo_probe.training.grpo.learner import Weights
from grpo_probe.training.grpo.training_setup import TrainingSetup

TERMINATED = "was_terminated"
_EPISODES_TO_REPEAT = 8


class Evaluator:
    """It runs draw 0 at each start, so that any two sets of weights share their starts and noise.

    The folder keeps the rows under a hash of the weights, so that no finished one is run twice.
    """

    def __init__(self, setup: TrainingSetup, folder: Path, skip_anchor: bool) -> None:
        self._setup, self._folder = setup, folder
        self.usual = setup.cells_to_evaluate(skip_anchor)[-1]
        own = {"return": pl.Float64(), TERMINATED: pl.Boolean()}
        self._schema = row_schema(setup.stack.frozen) | own
        self._rows = read_evaluations(folder)

    def rows(self, weights: Weights, cell: Cell, starts: Sequence[Start]) -> pl.DataFrame:
        """The row of an episode at each of `starts`, in their order, with all of its numbers."""
        digest = digest_of(weights.values())
        keys = {start: f"{digest} {cell.name}, {start}" for start in starts}
        missing = [start for start, key in keys.items() if key not in self._rows]
        if missing:
            tasks = list(dict.fromkeys(start.task for start in starts))
            missing.sort(key=lambda start: tasks.index(start.task))
            for result in self._setup.episodes(weights, [Job(cell, start, 0) for start in missing]):
                self._rows[keys[result.job.start]] = self._kept_of(result)
            save_evaluations(self._folder, self._rows)
        return self._frame([self._rows[keys[start]] for start in starts])

    def goal_in(self, rows: pl.DataFrame) -> str:
        """The name of the goal, going by these episodes."""
        plan, diagnostics = self._setup.plan, diagnostics_of(self._setup.stack.frozen)
        return name_of_goal(plan.goal, plan.reward, rows, plan, diagnostics)

    def goal_scores(self, rows: pl.DataFrame) -> pl.Series:
        """Each episode's score on the goal. One that broke has none."""
        goal = self.goal_in(rows)
        column = column_of(goal, self._setup.plan.reward)
        value = pl.col(column) if column in rows else pl.lit(None)
        if column in (SUCCESS, SUCCESS_AT_END):  # some envs signal success only when it happens
            value = pl.coalesce(column, SUCCESS, False)
        is_sound = pl.col("failure").is_null()
        return rows.select(pl.when(is_sound).then(value.cast(pl.Float64))).to_series()

    def is_goal_the_reward(self, starts: Sequence[Start]) -> bool:
        """Whether the two are one in the untrained policy's episodes."""
        rows = self.rows(self._setup.initial, self._setup.cell, starts)
        return self.goal_scores(rows).equals(rows["reward"])

    def scores(self, weights: Weights, starts: Sequence[Start]) -> Scores:
        rows = self.rows(weights, self._setup.cell, starts)
        usual = self.rows(weights, self.usual, starts)
        untrained = self.rows(self._setup.initial, self.usual, starts)
        # An env that signals only a success shows its goal in whichever episodes have one.
        goals = self.goal_scores(pl.concat([usual, untrained], how="diagonal"))[: len(starts)]
        return Scores(
            rewards=rows["reward"].to_list(),
            successes=rows["success"].to_list(),
            goals=goals.to_list(),
        )

    def repeats_itself(self, starts: Sequence[Start]) -> bool:
        """Whether the untrained policy gives the rows that it gave when the folder was new."""
        setup, some = self._setup, starts[:_EPISODES_TO_REPEAT]
        again = setup.episodes(setup.initial, [Job(setup.cell, start, 0) for start in some])
        rows = self._frame([self._kept_of(each) for each in again])
        return self.rows(setup.initial, setup.cell, some).equals(rows)

    def _kept_of(self, result: Result) -> dict[str, Any]:
        kept = {
            key: value
            for key, value in result.row.items()
            if key in self._schema or isinstance(value, int | float)
        }
        return kept | {TERMINATED: result.ending["terminated"]}

    def _frame(self, rows: list[dict[str, Any]]) -> pl.DataFrame:
        others = sorted({key for row in rows for key in row} - {*self._schema, *OWN_COLUMNS})
        return pl.DataFrame(rows, schema=self._schema | dict.fromkeys(others, pl.Float64()))
