"""All that the advice is made from, and the decision that comes of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from grpo_probe.probe.analysis.advice import standing
from grpo_probe.probe.analysis.forecast.results import Forecasts
from grpo_probe.probe.analysis.results import (
    AdviceDecision,
    Basis,
    CellReads,
    Choice,
    Reason,
    TaskReads,
    Verdict,
)
from grpo_probe.probe.analysis.signal import findings
from grpo_probe.probe.methods import ACTIONS
from grpo_probe.probe.table import Table
from grpo_probe.probe.trainers.trainer import Trainer


class Outcome(NamedTuple):
    decision: AdviceDecision
    basis: Basis
    reasons: list[Reason]  # the first gives the decision
    order: Sequence[Choice] = ()
    leading: Choice | None = None  # the forecast that the decision turns on


@dataclass(frozen=True)
class Evidence:
    table: Table
    verdict: Verdict
    cells: Mapping[str, CellReads]
    learnability: Mapping[str, findings.CellFindings]
    forecasts: Forecasts
    effect: float | None
    failed_checks: Sequence[str] = ()  # on the seeds that stages added, as well as the plan's own
    not_run: Sequence[str] = ()
    tasks: Mapping[str, TaskReads] = field(default_factory=dict)  # not yet judged
    premises: Sequence[Reason] = ()
    clues: Sequence[Reason] = ()
    trainer: Trainer | None = None
    refused: Mapping[str, str] = field(default_factory=dict)  # cells that it cannot train, and why
    given_effect: float | None = None  # in place of the plan's
    given_train_episodes: int | None = None  # in place of the run's

    def trainers_method(self, cell: str) -> str | None:
        """What the user's trainer would train this cell by, if it can."""
        return self.trainer.method if self.trainer and cell not in self.refused else None

    @cached_property
    def parked(self) -> dict[str, standing.ParkCause]:
        """The cells on which the budget would not pay, with the reason."""
        causes = {
            name: standing.why_parked(
                self.cells[name], self.learnability.get(name, {}), forecasts, self.effect
            )
            for name, forecasts in self.forecasts.items()
        }
        return {name: cause for name, cause in causes.items() if cause}

    def most_promising(self) -> Choice | None:
        """The likeliest to pay, among the cells that are not parked if there are any."""
        ranked = [
            ((cell not in self.parked, method != ACTIONS, each.p_gain, each.end), cell, method)
            for cell, forecasts in self.forecasts.items()
            for method, each in forecasts.items()
        ]
        best = max(ranked, key=lambda each: each[0], default=None)
        return best and Choice(cell=best[1], method=best[2])

    @cached_property
    def unsettled(self) -> list[str]:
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

    @property
    def is_for_another_reward(self) -> bool:
        return self.table.frozen is not None and self.table.reward != self.table.frozen.plan.reward
