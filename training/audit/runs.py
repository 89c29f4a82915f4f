"""One training run, as its log shows it."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from grpo_probe.training.audit import metrics

Series: TypeAlias = dict[int, float]  # a metric by step, in the order of the steps
_FEWEST_DIVERGED = 3
_SEED_IN_NAME = re.compile(r"seed[-_= ]?(\d+)", re.IGNORECASE)


@dataclass
class Run:
    name: str
    metrics: dict[str, Series] = field(default_factory=dict)
    config: dict[str, object] = field(default_factory=dict)  # by dotted key, where it is known
    not_finite_from: dict[str, int] = field(default_factory=dict)  # by metric, to the log's end
    not_finite_at: dict[str, list[int]] = field(default_factory=dict)  # by metric
    named_score: str | None = None  # the metric that the user asked to watch
    step_seconds: float | None = None

    def add(self, metric: str, series: Series) -> None:
        """Keep its finite values. Some exports write NaN for a step that did not log a metric."""
        finite = {step: value for step, value in series.items() if math.isfinite(value)}
        self.not_finite_at[metric] = [step for step in series if step not in finite]
        if not finite:
            return
        may_be_percent = min(finite.values()) >= 0 and 1 < max(finite.values()) <= 100
        if may_be_percent and self._is_a_success(metric):
            finite = {step: percent / 100 for step, percent in finite.items()}
        self.metrics[metric] = finite
        last = max(finite)
        after = [step for step in series if step > last]
        has_gaps = len(finite) + len(after) < len(series)
        # RLinf's advantages are NaN whenever its filter drops every group.
        may_lapse = *self.evaluations, metrics.HIGHEST_ADVANTAGE[1], metrics.LOWEST_ADVANTAGE[1]
        if len(after) >= _FEWEST_DIVERGED and not has_gaps and metric not in may_lapse:
            self.not_finite_from[metric] = after[0]

    def first_of(self, names: Sequence[str]) -> tuple[str, Series]:
        """The first of these metrics that it has, or the first name and nothing."""
        name = next((each for each in names if each in self.metrics), names[0])
        return name, self.metrics.get(name, {})

    def series(self, *names: str) -> Series:
        """The values of the first of these metrics that it has, or none."""
        return self.first_of(names)[1]

    @property
    def evaluations(self) -> list[str]:
        names = (name for name in self.metrics if re.fullmatch(metrics.EVALUATION, name))
        return sorted(names, key=lambda name: (name in metrics.EVALUATED_RETURN, name))

    @property
    def scores(self) -> list[str]:
        """The metrics to watch: its evaluations, and one score of its training episodes.

        A return gives way to a success rate that moves, since quicker successes may earn less.
        """
        if self.named_score is not None:
            return [self.named_score] if self.named_score in self.metrics else []
        evaluations = self.evaluations
        if any(map(self._varies, metrics.SUCCESS)):
            evaluations = [name for name in evaluations if name not in metrics.EVALUATED_RETURN]
        logged = [name for name in metrics.TRAINING_SCORE if name in self.metrics]
        logged[:0] = filter(self._varies, (*metrics.BATCH_SUCCESS, *metrics.OTHER_SUCCESS))
        if metrics.UNFILTERED_SUCCESS not in logged:
            logged.sort(key=lambda name: not self._varies(name))
        return evaluations + logged[:1]

    @property
    def successes(self) -> list[str]:
        """Its success rates, those of its evaluations first."""
        names = dict.fromkeys((self.named_score or "", *metrics.SUCCESS))
        return [
            name
            for name in filter(self._is_a_success, names)
            if name in self.metrics and all(0 <= each <= 1 for each in self.series(name).values())
        ]

    def _is_a_success(self, metric: str) -> bool:
        is_named_so = metric == self.named_score and "succ" in metric.lower()
        return is_named_so or metric in metrics.SUCCESS

    @property
    def rewards(self) -> list[str]:
        if metrics.UNFILTERED_SUCCESS in self.metrics:  # its reward is of the kept groups alone
            return []
        known = *metrics.TRAINING_SCORE, *metrics.EVALUATED_RETURN, self.named_score
        return [name for name in known if name in self.metrics and name not in self.successes]

    @property
    def batch(self) -> int | None:
        """The episodes of a step, if the log or its config says."""
        groups, draws = self.config.get("groups"), self.config.get("draws")
        if isinstance(groups, int) and isinstance(draws, int):
            return groups * draws
        counts = list(self.series(metrics.EPISODES).values())
        return int(np.median(counts)) if counts and 2 <= np.median(counts) < 1e9 else None

    def _varies(self, metric: str) -> bool:
        return len(set(self.series(metric).values())) > 1

    @property
    def named_seed(self) -> int | None:
        """The seed that its name promises."""
        return next(map(int, reversed(_SEED_IN_NAME.findall(self.name))), None)

    @property
    def logged_seed(self) -> int | None:
        """The data seed that the trainer says it was given."""
        logged = [*self.series(*metrics.SEED).values(), self.config.get("data.seed")]
        return int(logged[0]) if isinstance(logged[0], int | float) else None

    @property
    def seed(self) -> int | None:
        return self.logged_seed if self.named_seed is None else self.named_seed

    @property
    def arm(self) -> str:
        """Its name without the seed, which the runs of one method share."""
        name = re.sub(r"checkpoint-\d+/|(?<=/)(?:trainer_state|log|metrics)\.\w+$", "", self.name)
        name = _SEED_IN_NAME.sub("seed*", name.rstrip("/"))
        if self.named_seed is None and self.seed is not None:  # as in grpo-43.log
            return re.sub(rf"(?<!\d){self.seed}(?=\D*$)", "*", name)
        return name


def rounding(series: Series) -> float:
    """How far its values may be from the truth. Some consoles print only three decimals."""
    values = np.array(list(series.values()))
    return 5e-4 if np.array_equal(values, values.round(3)) else 0.0


def dotted(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    """A nested config's values, by keys such as data.seed."""
    for key, value in config.items():
        if isinstance(value, dict):
            yield from dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
