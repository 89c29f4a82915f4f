"""All that the advice on one reward is made from, and the conclusion that comes of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from grpo_probe.notes import Note
from grpo_probe.probe.analysis.advice.usual_evaluation import is_usually_solved, usual_score
from grpo_probe.probe.analysis.advice.worth import LIKELY_ENOUGH_TO_TRAIN, ParkCause, why_parked
from grpo_probe.probe.analysis.forecast.results import Forecast, Forecasts
from grpo_probe.probe.analysis.forecast.summary import ProbeSummary
from grpo_probe.probe.analysis.measure.measurements import Measurements
from grpo_probe.probe.analysis.registered import RARELY_SUCCEEDS_BELOW
from grpo_probe.probe.analysis.results import AdviceDecision, Basis, CellReads, Choice, Verdict
from grpo_probe.probe.analysis.signal import findings
from grpo_probe.probe.analysis.signal.rewards import RewardOption
from grpo_probe.probe.methods import METHODS
from grpo_probe.probe.plan.collection import FULL_LOOK_SEEDS
from grpo_probe.probe.table import Table
from grpo_probe.probe.trainers.trainer import Trainer

_EPISODES_TO_RULE_OUT_A_SUCCESS = 800  # about as many as a probe's full look has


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
    option: RewardOption  # the reward
    forecasts: Forecasts  # of that reward, under each cell's sampler
    summaries: Mapping[str, Mapping[str, ProbeSummary]] = field(default_factory=dict)
    goal_forecasts: Forecasts = field(default_factory=dict)  # of the goal, under that training
    trainer: Trainer | None = None  # the user's
    refused: Mapping[str, str] = field(default_factory=dict)  # cells that it cannot train, and why
    given: Mapping[str, object] = field(default_factory=dict)  # settings in place of the run's

    @property
    def table(self) -> Table:
        return self.measured.table

    @property
    def cells(self) -> Mapping[str, CellReads]:
        return self.measured.cells

    @property
    def learnability(self) -> Mapping[str, findings.ReadsOfCell]:
        return self.option.learnability

    @property
    def reward(self) -> str:
        return self.option.measure.name

    @property
    def effect(self) -> float | None:
        return self.option.measure.effect

    @property
    def is_on_the_goal(self) -> bool:
        """Whether the reward is the goal itself."""
        if self.reward == self.measured.goal.name:
            return True
        return self.reward == self.measured.reward.name and self.measured.is_goal_the_reward

    @property
    def is_for_another_reward(self) -> bool:
        """Whether the user asked for another reward than the plan's."""
        return self.table.frozen is not None and self.table.reward != self.table.frozen.plan.reward

    def forecast_of(self, choice: Choice) -> Forecast:
        return self.forecasts[choice.cell][choice.method]

    def trainers_method(self, cell: str) -> str | None:
        """What the user's trainer would train this cell by, if it can."""
        return self.trainer.method if self.trainer and cell not in self.refused else None

    def obstacle_to(self, cell: str, method: str) -> str | None:
        """The code of the reason why a gain in the reward would not be one in the goal."""
        pull, gain = self.option.pull(cell, method), self.goal_forecasts.get(cell, {}).get(method)
        if pull != "with":
            return "reward-against-goal" if pull == "against" else "pull-unclear"
        if gain is None:
            return None
        shown = {task for read in self.learnability[cell].values() for task in read.learnable_tasks}
        usual = gain.usual or gain
        chances = [usual, *(usual.tasks[task] for task in shown & usual.tasks.keys())]
        if not any(chance.is_worth_having(LIKELY_ENOUGH_TO_TRAIN) for chance in chances):
            is_the_noise = gain.is_worth_having(LIKELY_ENOUGH_TO_TRAIN)
            return "only-noise-undone" if is_the_noise else "goal-gain-uncertain"
        if self.goal_end(cell, method) < self.best_of_other_policies(cell):
            return "ends-below-another-policy"
        return None

    def goal_now(self, cell: str) -> float:
        """The goal under the cell's usual evaluation, or under the cell itself if it has none."""
        groups = self.measured.goal.groups.get(cell)
        if not groups:
            return -float("inf")
        usual = usual_score(groups)
        return float(groups.means.mean()) if usual is None else usual

    def goal_end(self, cell: str, method: str) -> float:
        """Where the goal would end. A policy can always be left as it is."""
        gain = self.goal_forecasts.get(cell, {}).get(method)
        return self.goal_now(cell) + ((gain.usual or gain).gain if gain else 0)

    def best_of_other_policies(self, cell: str) -> float:
        """What the best of the user's other policies reaches with no training."""
        others = [self.goal_now(name) for name in self.cells if not _are_one_policy(name, cell)]
        return max(others, default=-float("inf"))

    @cached_property
    def parked(self) -> dict[str, ParkCause]:
        """The cells on which the budget would not pay, with the reason."""
        causes = {name: self._why_parked(name) for name in self.forecasts}
        return {name: cause for name, cause in causes.items() if cause}

    def _why_parked(self, cell: str) -> ParkCause | None:
        reads, forecasts = self.learnability.get(cell, {}), self.forecasts[cell]
        if all(self.option.pull(cell, method) == "against" for method in forecasts):
            return "reward-against-goal"
        cause = why_parked(self.cells[cell], reads, forecasts, self.effect)
        if cause and not self._may_have_a_rare_success(cell):
            return cause
        if cell in self.measured.goal.groups and is_usually_solved(self.measured.goal, cell):
            return "usually-solved"
        of_the_goal = self.goal_forecasts.get(cell, {}).values()
        gains = [max(gain.ci80[1], (gain.usual or gain).ci80[1]) for gain in of_the_goal]
        if gains and self.goal_now(cell) + max(gains) < self.best_of_other_policies(cell):
            return "ends-below-another-policy"
        return None

    def _may_have_a_rare_success(self, cell: str) -> bool:
        """The spread of episodes that fail says nothing of what a success would pay."""
        groups, of_goal = self.option.measure.groups.get(cell), self.measured.goal.groups.get(cell)
        reads = self.learnability.get(cell, {}).values()
        if any(each and each.have_yet_to_succeed for each in (groups, of_goal)):
            if reads:
                return any(read.finding == "unsure" for read in reads)
            return bool(groups and groups.rows.height < _EPISODES_TO_RULE_OUT_A_SUCCESS)
        if self.is_on_the_goal or self.measured.goal.ends is None or not of_goal:
            return False
        rate = self.cells[cell].success_rate
        return rate is not None and rate < RARELY_SUCCEEDS_BELOW and bool(of_goal.stds.any())

    def most_promising(self) -> Choice | None:
        """In the policy that ends best, the likeliest to pay of the cells that are not parked."""
        choices = [
            Choice(cell=cell, method=method)
            for cell, forecasts in self.forecasts.items()
            for method in forecasts
        ]
        if not choices:
            return None
        best = max(choices, key=lambda each: self.goal_end(each.cell, each.method))

        def promise(choice: Choice) -> tuple[bool, bool, float, float]:
            forecast, method = self.forecast_of(choice), METHODS[choice.method]
            is_open = choice.cell not in self.parked
            return is_open, method.takes_gradient, forecast.p_gain or 0, forecast.end

        return max((each for each in choices if _are_one_policy(each.cell, best.cell)), key=promise)

    @cached_property
    def unsettled(self) -> list[str]:
        """The cells whose decision may change with more evidence."""
        is_a_suite = self.table.frozen is not None and len(self.table.frozen.plan.tasks) > 1
        return [
            name
            for name, reads in self.learnability.items()
            if name not in self.parked
            and (
                not findings.is_settled(reads, self.trainers_method(name), is_a_suite)
                or self._may_show_its_pull(name)
            )
        ]

    @cached_property
    def missed(self) -> list[str]:
        """The cells whose rewards vary with no signal, where one would change the advice."""
        return [
            name
            for name, reads in self.learnability.items()
            if self.parked.get(name) in (None, "gain-under-effect")
            and not findings.supported_methods(reads)
            and any(read.varied_groups > 1 and read.cause is None for read in reads.values())
        ]

    def _may_show_its_pull(self, cell: str) -> bool:
        """Whether a reward with a signal has no clear pull yet, on a goal that does vary."""
        reads, of_goal = self.learnability[cell], self.measured.goal.groups.get(cell)
        pulls = {self.option.pull(cell, method) for method in findings.supported_methods(reads)}
        has_room = all(read.seeds < 0.9 * self._most_seeds for read in reads.values())
        return pulls == {"unclear"} and has_room and bool(of_goal and of_goal.stds.any())

    @cached_property
    def worth_more_seeds(self) -> list[str]:
        return [name for name in self.unsettled if findings.has_new_starts(self.learnability[name])]

    @property
    def can_get_more_seeds(self) -> bool:
        """Whether a cell that is worth more seeds is still under the run's limit on them."""
        reads = [
            read for cell in self.worth_more_seeds for read in self.learnability[cell].values()
        ]
        return any(read.seeds < 0.9 * self._most_seeds for read in reads)

    @property
    def _most_seeds(self) -> int:
        return self.table.collection.max_seeds or FULL_LOOK_SEEDS


def _are_one_policy(cell: str, other: str) -> bool:
    """The cells of several policies of the user's are named after them, as in step2000/ar-t1.0."""
    return cell.rpartition("/")[0] == other.rpartition("/")[0]
