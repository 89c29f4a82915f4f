"""Intervals over the starts of a suite.

The tasks are fixed, so the differences between them are no sampling error. And one seed often
gives similar starts in every task, so the values of a seed count as one observation.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from grpo_probe.arrays import Array
from grpo_probe.probe.analysis.measure import statistics


def success_interval(rows: pl.DataFrame) -> tuple[float, float] | None:
    """The 95% interval of the success rate of one cell's rows, if they say anything of success."""
    starts = (
        rows.drop_nulls("success")
        .group_by("group", maintain_order=True)
        .agg(pl.col("task", "seed").first(), pl.col("success").sum(), pl.len())
    )
    if starts.is_empty():
        return None
    return Strata.of(starts).success_interval(*starts.select("success", "len").to_numpy().T)


@dataclass(frozen=True)
class Strata:
    """The task and the seed of each value, both numbered from 0."""

    task: Array
    seed: Array

    @classmethod
    def of(cls, starts: pl.DataFrame) -> Self:
        numbers = starts.select(pl.col("task", "seed").rank("dense").fill_null(1) - 1)
        return cls(*(numbers[name].to_numpy().astype(np.int64) for name in ("task", "seed")))

    @property
    def is_a_suite(self) -> bool:
        """If not, the values are treated as independent ones of a single task."""
        has_repeats = len(self.task) > self.task.max(initial=0) + 1
        return bool(has_repeats and self.task.any() and self.seed.any())

    def by_seed(self, values: Array) -> Array:
        """(seeds,) values that have the same mean, and whose spread gives that mean's error.

        If every task has every seed, these are simply each seed's mean over the tasks.
        """
        sizes, seeds = np.bincount(self.task), self.seed.max() + 1
        # A task of one start shows no error of its own, so it is measured from the overall mean.
        centres = np.where(sizes > 1, np.bincount(self.task, values) / sizes, values.mean())
        unbias = np.sqrt(sizes / np.maximum(sizes - 1, 1) * (seeds - 1) / seeds)
        totals = np.bincount(self.seed, (values - centres[self.task]) * unbias[self.task])
        return np.asarray(values.mean() + (totals - totals.mean()) * seeds / len(values))

    def mean_interval(self, values: Array, gap: float | None) -> tuple[float, float]:
        if not self.is_a_suite:
            return statistics.mean_interval(values, gap)
        of_seeds = self.by_seed(values)
        return statistics.mean_interval(of_seeds, gap, len(values) / len(of_seeds))

    def success_interval(self, successes: Array, draws: Array) -> tuple[float, float]:
        """Korn and Graubard's interval, from each start's successes and its draws.

        The draws of a start go together, so they count for between one trial and all of theirs.
        """
        share = float(successes.sum() / draws.sum())
        deviations = (successes - share * draws) / draws.mean()
        of_seeds = self.by_seed(deviations) if self.is_a_suite else deviations
        independent = float(len(draws))
        if 0 < share < 1 and len(of_seeds) > 1:
            low, high = statistics.student_interval(of_seeds, 0.025)
            variance = ((high - low) / 2 / statistics.NORMAL_975) ** 2
            implied = share * (1 - share) / max(variance, 1e-300)
            independent = float(np.clip(implied, len(of_seeds), draws.sum()))
        return statistics.share_interval(share, independent)

    def median_interval(self, values: Array) -> tuple[float, float] | None:
        """The plain interval, widened by Woodruff's method if the tasks of a seed go together."""
        plain = statistics.median_interval(values)
        if plain is None or not self.is_a_suite:
            return plain
        below = self.by_seed((values <= np.median(values)).astype(float))
        low, high = statistics.student_interval(below, 0.025)
        shares = np.clip([0.5 - (high - low) / 2, 0.5 + (high - low) / 2], 0, 1)
        ends = np.quantile(values, shares, method="inverted_cdf")
        return min(plain[0], float(ends[0])), max(plain[1], float(ends[1]))
