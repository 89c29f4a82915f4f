"""Evaluate a set of weights on starts that were not trained on, and compare two such sets."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from grpo_probe.errors import InputError
from grpo_probe.policies.parameters import digest_of
from grpo_probe.probe.analysis.measure.events import event_rates
from grpo_probe.probe.plan.cells import Cell
from grpo_probe.probe.plan.frozen import FrozenPlan
from grpo_probe.probe.rollout.episode import Job
from grpo_probe.probe.table import diagnostics_of, row_schema
from grpo_probe.sim.start import Start
from grpo_probe.text import write_atomically
from grpo_probe.training.grpo.curve import Scores, paired_gain
from grpo_probe.training.grpo.learner import Weights
from grpo_probe.training.grpo.results import Gain
from grpo_probe.training.grpo.rig import Rig

_FORMAT = 1
_EPISODES_TO_REPEAT = 8


class Evaluator:
    """It runs draw 0 at each start, so that any two sets of weights share their starts and noise.

    Its file keeps the rows under a hash of the weights, so that no finished one is run twice.
    """

    def __init__(self, rig: Rig, path: Path) -> None:
        self._rig, self._path = rig, path
        self._schema = row_schema(rig.stack.frozen) | {"return": pl.Float64()}
        self._rows: dict[str, dict[str, Any]] = {}
        if path.exists():
            try:
                stored = json.loads(path.read_bytes())
                if stored["format"] != _FORMAT:
                    raise InputError(f"{path}: its format is not known here; upgrade grpo-probe.")
                self._rows = dict(stored["rows"])
            except (OSError, ValueError, LookupError, TypeError):
                raise InputError(f"{path} is damaged; delete it, and it is made again.") from None

    def rows(self, weights: Weights, cell: Cell, starts: Sequence[Start]) -> pl.DataFrame:
        """In the order of `starts`."""
        digest, tasks = digest_of(weights.values()), self._rig.plan.tasks
        keys = {start: f"{digest} {cell.name}, {start}" for start in starts}
        if missing := [start for start, key in keys.items() if key not in self._rows]:
            missing.sort(key=lambda start: tasks.index(start.task))
            for result in self._rig.episodes(weights, [Job(cell, start, 0) for start in missing]):
                self._rows[keys[result.job.start]] = self._kept_of(result.row)
            write_atomically(self._path, json.dumps({"format": _FORMAT, "rows": self._rows}))
        return pl.DataFrame([self._rows[keys[start]] for start in starts], schema=self._schema)

    def scores(self, weights: Weights, starts: Sequence[Start]) -> Scores:
        rows = self.rows(weights, self._rig.cell, starts)
        return Scores(rewards=rows["reward"].to_list(), successes=rows["success"].to_list())

    def repeats_itself(self, starts: Sequence[Start]) -> bool:
        """Whether the untrained policy gives the rows that it gave when the folder was new."""
        rig, some = self._rig, starts[:_EPISODES_TO_REPEAT]
        again = rig.episodes(rig.initial, [Job(rig.cell, start, 0) for start in some])
        rows = pl.DataFrame([self._kept_of(each.row) for each in again], schema=self._schema)
        return self.rows(rig.initial, rig.cell, some).equals(rows)

    def _kept_of(self, row: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in row.items() if key in self._schema}


def gains(before: pl.DataFrame, after: pl.DataFrame, frozen: FrozenPlan) -> dict[str, Gain]:
    """The two hold the same starts, in the same order."""
    before, after = before.sort("task", "seed"), after.sort("task", "seed")
    plan, is_sound = frozen.plan, pl.col("failure").is_null()
    signals_success = before["success"].count() or after["success"].count()
    measures = {
        "reward": pl.col("reward"),
        "success": pl.col("success").fill_null(False) if signals_success else pl.col("success"),
        "return": pl.when(is_sound).then("return"),
        **event_rates(diagnostics_of(frozen).with_knock_away(plan.knock_away)),
        "broken": ~is_sound,
        "undecoded": pl.col("decode_failures") > 0,
    }
    both = pl.concat([before, after]).filter(is_sound)
    if np.allclose(both["return"].to_numpy(), both["reward"].to_numpy()):  # it would say it twice
        del measures["return"]
    starts, found = [Start(*key) for key in before.select("seed", "task").rows()], {}
    for name, measure in measures.items():
        sides = (rows.select(measure.cast(pl.Float64)).to_series() for rows in (before, after))
        if gain := paired_gain(starts, *(side.to_numpy() for side in sides)):
            found[name] = gain
    return found
