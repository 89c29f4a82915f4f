"""Evaluate a set of weights on starts that were not trained on, and compare two such sets."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from grpo_probe.policies.parameters import digest_of
from grpo_probe.probe.analysis.measure.events import event_rates
from grpo_probe.probe.plan.cells import Cell
from grpo_probe.probe.rollout.episode import Job
from grpo_probe.probe.store.training import read_evaluations, save_evaluations
from grpo_probe.probe.table import row_schema
from grpo_probe.sim.diagnostics import Diagnostics
from grpo_probe.sim.start import Start
from grpo_probe.training.grpo.curve import Scores, paired_gain
from grpo_probe.training.grpo.learner import Weights
from grpo_probe.training.grpo.results import Gain
from grpo_probe.training.grpo.training_setup import TrainingSetup

_EPISODES_TO_REPEAT = 8


class Evaluator:
    """It runs draw 0 at each start, so that any two sets of weights share their starts and noise.

    The folder keeps the rows under a hash of the weights, so that no finished one is run twice.
    """

    def __init__(self, setup: TrainingSetup, folder: Path) -> None:
        self._setup, self._folder = setup, folder
        self._schema = row_schema(setup.stack.frozen) | {"return": pl.Float64()}
        self._rows = read_evaluations(folder)

    def rows(self, weights: Weights, cell: Cell, starts: Sequence[Start]) -> pl.DataFrame:
        """The row of an episode at each of `starts`, in their order."""
        digest, tasks = digest_of(weights.values()), self._setup.plan.tasks
        keys = {start: f"{digest} {cell.name}, {start}" for start in starts}
        missing = [start for start, key in keys.items() if key not in self._rows]
        if missing:
            missing.sort(key=lambda start: tasks.index(start.task))
            for result in self._setup.episodes(weights, [Job(cell, start, 0) for start in missing]):
                self._rows[keys[result.job.start]] = self._kept_of(result.row)
            save_evaluations(self._folder, self._rows)
        return pl.DataFrame([self._rows[keys[start]] for start in starts], schema=self._schema)

    def scores(self, weights: Weights, starts: Sequence[Start]) -> Scores:
        rows = self.rows(weights, self._setup.cell, starts)
        return Scores(rewards=rows["reward"].to_list(), successes=rows["success"].to_list())

    def repeats_itself(self, starts: Sequence[Start]) -> bool:
        """Whether the untrained policy gives the rows that it gave when the folder was new."""
        setup, some = self._setup, starts[:_EPISODES_TO_REPEAT]
        again = setup.episodes(setup.initial, [Job(setup.cell, start, 0) for start in some])
        rows = pl.DataFrame([self._kept_of(each.row) for each in again], schema=self._schema)
        return self.rows(setup.initial, setup.cell, some).equals(rows)

    def _kept_of(self, row: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in row.items() if key in self._schema}


def gains(before: pl.DataFrame, after: pl.DataFrame, diagnostics: Diagnostics) -> dict[str, Gain]:
    """The gain in each measure, between two sets of rows at the same starts."""
    before, after = before.sort("task", "seed"), after.sort("task", "seed")
    is_sound = pl.col("failure").is_null()
    signals_success = before["success"].count() or after["success"].count()
    measures = {
        "reward": pl.col("reward"),
        "success": pl.col("success").fill_null(False) if signals_success else pl.col("success"),
        "return": pl.when(is_sound).then("return"),
        **event_rates(diagnostics),
        "broken": ~is_sound,
        "undecoded": pl.col("decode_failures") > 0,
    }
    both = pl.concat([before, after]).filter(is_sound)
    if np.allclose(both["return"].to_numpy(), both["reward"].to_numpy()):  # it would say it twice
        del measures["return"]
    starts = [Start(*key) for key in before.select("seed", "task").rows()]
    found = {}
    for name, measure in measures.items():
        sides = (rows.select(measure.cast(pl.Float64)).to_series() for rows in (before, after))
        gain = paired_gain(starts, *(side.to_numpy() for side in sides))
        if gain is not None:
            found[name] = gain
    return found
