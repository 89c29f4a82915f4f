"""What came of a training, as result.json holds it."""

import shlex
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

from pydantic import BaseModel, Field

from grpo_probe.errors import InputError
from grpo_probe.notes import Note
from grpo_probe.probe.analysis.forecast.results import Forecast, Forecasts
from grpo_probe.probe.analysis.results import AdviceDecision, FollowUp
from grpo_probe.probe.checks import Check
from grpo_probe.probe.store.training import RESULT_FILE, RESULT_FORMAT, read_result
from grpo_probe.probe.trainers import own

GOAL = "goal"
Which: TypeAlias = Literal["last", "best"]
# Of the curve. It is "unsure" unless its second half clearly shows one of the others.
Trend: TypeAlias = Literal["rising", "levelled", "fallen", "unsure"]
TrainingOutcome: TypeAlias = Literal[
    "gained",  # the interval of the reward's gain lies above 0
    "gained-under-effect",  # and below the effect
    "not-above-control",  # it rose, but not clearly more than with shuffled advantages
    "no-clear-change",  # the interval holds 0
    "lost",  # it lies below 0
    "goal-fell",  # under the usual evaluation, whatever the reward did
    "broke-episodes",  # more of them than before, so that the rest say nothing of a gain
    "not-measured",  # too many broke
]


class Gain(BaseModel):
    """Means over the held-out seeds, with a 95% interval on their paired difference."""

    before: float
    after: float
    gain: float
    ci95: tuple[float, float]
    p: float = 1.0  # two-sided
    is_a_share: bool = False  # every value was 0 or 1
    is_clear: bool = False  # at an error rate that allows for the number of measures


class CurvePoint(BaseModel):
    """The gains of one step's weights over the untrained ones, on the validation starts."""

    step: int
    reward: Gain | None
    success: Gain | None
    goal: Gain | None = None  # under the usual evaluation
    broken: float


class Best(BaseModel):
    """The weights that did best on the goal at the validation starts, and their held-out gain."""

    step: int
    held_out: dict[str, Gain]  # under the sampler
    goal: Gain | None = None  # under the usual evaluation


class TaskResult(BaseModel):
    trained: bool
    held_out: dict[str, dict[str, Gain]]  # as the result's own
    has_fallen: bool = False  # on the goal, at an error rate that allows for the number of tasks


class Control(BaseModel):
    """The same training, with each group's advantages shuffled."""

    held_out: dict[str, Gain]  # its own gain
    gain_over_it: dict[str, Gain]  # here `before` is the control's score
    evaluations: list[CurvePoint]
    curve: list[dict[str, float | None]]
    alarms: list[Note]


class Export(BaseModel):
    """Weights for use without grpo-probe."""

    path: str  # within the training folder
    line: str  # which loads them; {path} stands for the path, quoted
    is_python: bool
    program: str | None = None  # whose arguments the line is, if it is not Python
    caveat: str | None = None

    def line_for(self, folder: Path) -> str:
        path = str(folder / self.path)
        return self.line.replace("{path}", repr(path) if self.is_python else shlex.quote(path))


class PilotAdvice(BaseModel):
    """`train` is to go on with the whole budget, and `park` to stop."""

    decision: AdviceDecision
    coded_reasons: list[Note]
    next_step: FollowUp | None = None  # more steps of this training, where they are called for


class TrainingResult(BaseModel):
    format: int = RESULT_FORMAT
    cell: str
    method: str = "grpo"
    reward: str
    is_control: bool
    episodes: int
    # For the trained tasks, by the cell that was evaluated, then: goal, reward, success, the return
    # if it is not the reward, ticks, every number of `info`, and the shares of the env's events and
    # of episodes that were broken, undecoded, terminated without success, or timed_out.
    held_out: dict[str, dict[str, Gain]]
    curve: list[dict[str, float | None]]  # log.jsonl
    checks: list[Check]
    findings: list[Note] = []  # the first is the conclusion
    outcome: TrainingOutcome | None = None
    forecast: Forecasts = {}  # for the whole budget
    expected: Forecast | None = None  # what the run had forecast for this pilot's own episodes
    advice: PilotAdvice | None = None
    trend: Trend = "unsure"
    usual_evaluation: str | None = None  # the cell of `held_out` that is
    goal: str | None = None
    goal_unit: str = ""
    goal_effect: float | None = None
    has_goal_fallen: bool = False
    tasks: dict[str, TaskResult] = {}  # if there are several, with those that were only watched
    unit: str = ""
    effect: float | None = None
    target_kl: float | None = None
    evaluations: list[CurvePoint] = []
    best: Best | None = None
    control: Control | None = None
    # Their figures are `step`, `before`, `after`, `response` (stepped-back or stopped), `back_to`.
    alarms: list[Note] = []
    stopped_by: Literal["alarm", "budget"] | None = None
    exports: dict[Which, list[Export]] = {}
    folder: Path = Field(Path(), exclude=True)
    episode_seconds: float | None = Field(None, exclude=True)  # of this command's rollouts
    machine_settings: dict[str, Any] = Field({}, exclude=True)  # for the next command to keep

    @classmethod
    def load(cls, folder: Path) -> Self:
        """The result that a training folder holds."""
        stored = read_result(folder)
        if stored is None:
            raise InputError(f"{folder} holds no {RESULT_FILE}; run its training to the end.")
        return cls.model_validate(stored | {"folder": folder})

    def __eq__(self, other: object) -> bool:
        """The folder and the machine are no part of the result."""
        return isinstance(other, TrainingResult) and self.model_dump() == other.model_dump()

    @property
    def has_gained(self) -> bool:
        return self.outcome in ("gained", "gained-under-effect")

    @property
    def goal_gain(self) -> Gain | None:
        """The last weights' gain in the goal, under the usual evaluation if that was run."""
        return self.held_out[self.usual_evaluation or self.cell].get(GOAL)

    @property
    def reward_gain(self) -> Gain | None:
        """The same in the reward."""
        return self.held_out[self.usual_evaluation or self.cell].get("reward")

    @property
    def is_on_the_goal(self) -> bool:
        """Whether the reward is the goal, whatever their names."""
        goal, reward = self.goal_gain, self.reward_gain
        if goal is None or reward is None:
            return False
        return (goal.before, goal.after) == (reward.before, reward.after)

    @property
    def fallen_tasks(self) -> list[str]:
        return [name for name, task in self.tasks.items() if task.has_fallen]

    @property
    def passed(self) -> bool:
        """Whether every check held, and the training did no harm."""
        return not (
            any(check.status == "failed" for check in self.checks)
            or self.outcome == "broke-episodes"
            or (self.has_goal_fallen and not self.is_control)
            or (self.stopped_by == "alarm" and not self.has_gained)
        )

    def lines_to_load(self, which: Which = "last") -> list[str]:
        """In Python they need `from safetensors.torch import load_file`, and your `policy`."""
        return [each.line_for(self.folder) for each in self.exports.get(which, [])]


def holds_most_of_the_gain(result: TrainingResult, forecast: Forecast) -> bool:
    """Whether a pilot is the training that was forecast, and has passed nine tenths of its gain."""
    is_enough = forecast.enough_episodes is not None and forecast.enough_episodes <= result.episodes
    return forecast.trainer == own.NAME and is_enough and result.trend != "rising"
