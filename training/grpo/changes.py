"""What a training changed: every measure before and after, and which changes are clear."""

from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl

from grpo_probe.probe.analysis.measure.events import event_rates
from grpo_probe.probe.analysis.measure.goal import SUCCESS, SUCCESS_AT_END
from grpo_probe.probe.table import OWN_COLUMNS
from grpo_probe.sim.diagnostics import Diagnostics
from grpo_probe.sim.start import Start
from grpo_probe.training.grpo.curve import paired_gain
from grpo_probe.training.grpo.evaluation import TERMINATED, Evaluator
from grpo_probe.training.grpo.results import GOAL, Gain

_ERROR_RATE = 0.05  # of calling any change clear that is only chance
HARM_ERROR_RATE = 0.025  # of telling a training that did no harm that it did
_LEAST_FALL = 0.1  # of the effect


def gains(
    before: pl.DataFrame, after: pl.DataFrame, evaluator: Evaluator, diagnostics: Diagnostics
) -> dict[str, Gain]:
    """The gain in each measure, between two sets of rows at the same starts."""
    both = pl.concat([before.sort("task", "seed"), after.sort("task", "seed")], how="diagonal")
    scores = both.select(**_measures(both, diagnostics)).cast(pl.Float64)
    scores = scores.with_columns(evaluator.goal_scores(both).alias(GOAL))
    starts = [Start(*key) for key in both.head(before.height).select("seed", "task").rows()]
    found = {}
    for column in scores:
        gain = paired_gain(starts, *column.to_numpy().reshape(2, -1))
        if gain is not None:
            found[column.name] = gain
    return found


def _measures(both: pl.DataFrame, diagnostics: Diagnostics) -> dict[str, pl.Expr]:
    is_sound, succeeded = pl.col("failure").is_null(), pl.col(SUCCESS).fill_null(False)
    measures = {"reward": pl.col("reward")}
    if both[SUCCESS].count():
        measures[SUCCESS] = succeeded
    if (both[SUCCESS] & ~both[SUCCESS_AT_END]).any():
        measures[SUCCESS_AT_END] = pl.coalesce(SUCCESS_AT_END, succeeded)
    sound = both.filter(is_sound)
    if not np.allclose(sound["return"].to_numpy(), sound["reward"].to_numpy()):
        measures["return"] = pl.when(is_sound).then("return")
    measures |= event_rates(diagnostics)
    measures |= {
        "broken": ~is_sound,
        "undecoded": pl.col("decode_failures") > 0,
        "ticks": pl.when(is_sound).then("ticks"),
        "terminated": is_sound & pl.col(TERMINATED) & ~succeeded,
        "timed_out": is_sound & ~pl.col(TERMINATED) & ~succeeded,
    }
    for name in both.columns:
        if name not in (*OWN_COLUMNS, *measures, "return", TERMINATED, GOAL):
            measures[name] = pl.when(is_sound).then(name)
    return measures


def mark_clear_changes(tables: Iterable[Mapping[str, Gain]]) -> None:
    """Set `is_clear` by Holm's method, which allows for the number of measures that moved."""
    moved = [gain for table in tables for gain in table.values() if gain.p < 1]
    for rank, gain in enumerate(sorted(moved, key=lambda each: each.p)):
        if gain.p > _ERROR_RATE / (len(moved) - rank):
            return
        gain.is_clear = not gain.ci95[0] <= 0 <= gain.ci95[1]


def has_fallen(gain: Gain | None, effect: float | None, error_rate: float) -> bool:
    """Whether a score fell beyond chance, and by more than a trifle."""
    if gain is None or gain.ci95[1] >= 0:
        return False
    return gain.p / 2 <= error_rate and -gain.gain >= _LEAST_FALL * (effect or 0)
