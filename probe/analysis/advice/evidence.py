"""All that the advice is made from, and the conclusion that comes of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from grpo_probe.notes import Note
from grpo_probe.probe.analysis.advice.worth import ParkCause, why_parked
from grpo_probe.probe.analysis.forecast.model import ProbeSummary
from grpo_probe.probe.analysis.forecast.results import Forecast, Forecasts
from grpo_probe.probe.analysis.measure.measurements import Measurements
from grpo_probe.probe.analysis.results import AdviceDecision, Basis, CellReads, Choice, Verdict
from grpo_probe.probe.analysis.signal import findings
from grpo_probe.probe.methods import METHODS
from grpo_probe.probe.table import Table
from grpo_probe.probe.trainers.trainer import Trainer


class Conclusion(NamedTuple):
    decision: AdviceDecision
    basis: Basis
    reasons: list[Note]  # the first gives the decision
    order: Sequence[Choice] = ()
    leading: Choice | None = None  # the forecast that the decision turns on


@dataclass(frozen=True)
class Evidence:
    measured: Measurements
    verdict: Verdict
    learnability: Mapping[str, findings.ReadsOfCell]
    forecasts: Forecasts
    summaries: Mapping[str, Mapping[str, ProbeSummary]] = field(default_factory=dict)
    trainer: Trainer | None = None  # the user's
    refused: Mapping[str, str] = field(default_factory=dict)  # cells that it cannot train, and why
    given_effect: float | None = None  # in place of the plan's
    given_train_episodes: int | None = None  # in place of the run's

    @property
    def table(self) -> Table:
        return self.measured.table

    @property
    def cells(self) -> Mapping[str, CellReads]:
        return self.measured.cells

    @property
    def effect(self) -> float | None:
        return self.measured.thresholds.effect

    @property
    def is_for_another_reward(self) -> bool:
        return self.table.frozen is not None and self.table.reward != self.table.frozen.plan.reward

    def forecast_of(self, choice: Choice) -> Forecast:
        return self.forecasts[choice.cell][choice.method]

    def trainers_method(self, cell: str) -> str | None:
        """What the user's trainer would train this cell by, if it can."""
        return self.trainer.method if self.trainer and cell not in self.refused else None

    @cached_property
    def parked(self) -> dict[str, ParkCause]:
        """The cells on which the budget would not pay, with the reason."""
        causes = {
            name: why_parked(self.cells[name], self.learnability.get(name, {}), each, self.effect)
            for name, each in self.forecasts.items()
        }
        return {name: cause for name, cause in causes.items() if cause}

    def most_promising(self) -> Choice | None:
        """The likeliest to pay, among the cells that are not parked if there are any."""

        def promise(choice: Choice) -> tuple[bool, bool, float, float]:
            forecast, method = self.forecast_of(choice), METHODS[choice.method]
            is_open = choice.cell not in self.parked
            return is_open, method.takes_gradient, forecast.p_gain or 0, forecast.end

        choices = [
            Choice(cell=cell, method=method)
            for cell, forecasts in self.forecasts.items()
            for method in forecasts
        ]
        return max(choices, key=promise, default=None)

    @cached_property
    def unsettled(self) -> list[str]:
        """The cells whose decision may change with more evidence."""
        is_a_suite = self.table.frozen is not None and len(self.table.frozen.plan.tasks) > 1
        return [
            name
            for name, reads in self.learnability.items()
            if name not in self.parked
            and not findings.is_settled(reads, self.trainers_method(name), is_a_suite)
        ]

    @cached_property
    def worth_more_seeds(self) -> list[str]:
        return [name for name in self.unsettled if findings.has_new_starts(self.learnability[name])]
