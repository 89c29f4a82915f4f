"""reads.json: all that a probe concludes. A value that does not apply is null, never NaN.

What it tells the user is in notes. Programs should go by their codes and figures.
"""

from typing import Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, JsonValue, model_validator

from grpo_probe.notes import Level, Note
from grpo_probe.probe.analysis.forecast.results import Forecast, Forecasts, Recipe
from grpo_probe.probe.checks import Check
from grpo_probe.probe.plan.frozen import Amendment
from grpo_probe.probe.store.migrations import migrated_reads
from grpo_probe.probe.table import LostEpisode

READS_FORMAT = 2
RUN_PLACEHOLDER = "RUN"
VerdictDecision: TypeAlias = Literal["train", "park", "invalid", "undecided"]
AdviceDecision: TypeAlias = Literal["train", "park", "unsure", "invalid"]
TaskDecision: TypeAlias = Literal["train", "solved", "never-solved", "park", "unsure"]
Basis: TypeAlias = Literal["learnability", "spread"]
Finding: TypeAlias = Literal["learnable", "not-detected", "unsure"]
WithGoal: TypeAlias = Literal["with", "against", "unclear"]
Interval: TypeAlias = tuple[float, float]
_GAPS = ("read-failed", "read-empty", "vectors-missing", "vectors-damaged", "vectors-mixed")


class _Result(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


class Thresholds(_Result):
    """In the reward's unit. They are null when nothing says how large a gain matters."""

    effect: float | None
    bar: float | None
    live_threshold: float | None
    cost_floor: float | None
    two_valued: bool = False  # if so, a cell clears by its mixed fraction and not by the bar


class Cost(_Result):
    """What sampling costs against the anchor: the mean over seeds of group mean minus anchor."""

    mean: float
    ci95: Interval
    registered_ci95: Interval | None = None  # the narrower interval that the registered rule uses
    is_control: bool = False  # the anchor is one more draw of the cell, so the true cost is zero


class Guards(_Result, extra="allow"):
    """The count of successes. Beside it is a field for each event, guard and spread of the env."""

    successes: int | None = None


class KeptGroups(_Result):
    """The share of groups of K draws that a trainer keeps, and the share kept with advantages."""

    draws: int
    kept: float
    with_signal: float
    episodes_per_batch: int | None  # to keep 64 groups; null if none is kept


class Variance(_Result, extra="allow"):
    """`between_starts` is a share of all the variance. The other fields divide that within groups.

    There is one more field for each of the env's events that has a caution.
    """

    between_starts: float
    success: float | None  # between successes and failures, once those events are left out
    other: float


class CellReads(_Result):
    """The mean reward and the success rates are of every seed that ran. The rest are the plan's."""

    family: str | None = None
    anchor: str | None = None
    has_log_prob: bool | None = None
    owns_noise: bool = False  # its policy draws its own noise, so no row can be recomputed
    groups: int
    all_groups: int | None = None  # with those of the seeds that --until-sure added
    groups_left_out: int = 0
    episodes: int = 0
    mean_reward: float | None = None
    success_rate: float | None = None
    success_ci95: Interval | None = None
    median_std: float | None = None
    median_std_ddof1: float | None = None
    median_std_ci95: Interval | None = None
    max_std: float | None = None
    wide_groups: int | None = None  # those at twice the bar, or mixed under a two-valued reward
    identical_actions: bool = False  # in every group, every draw took the same actions
    solved_at_reset: int = 0  # groups
    anchor_success_rate: float | None = None
    noise_floor: float | None = None  # the spread between repeats of identical keys
    noise_floor_mixed: float | None = None  # the mixed fraction between them
    live_fraction: float | None = None
    mixed_fraction: float | None = None
    cost: Cost | None = None
    clears: bool | None = None
    guards: Guards = Guards()
    event_rates: dict[str, float] = {}
    pass_at_k: dict[int, float] | None = None
    token_entropy: float | None = None  # nats
    broken: int = 0  # episodes
    undecoded: int = 0  # episodes with a token sequence that did not decode
    variance: Variance | None = None
    unearned_share: float | None = None
    trainers: dict[str, list[KeptGroups]] = {}


class AnchorReads(_Result):
    episodes: int
    mean_reward: float | None
    success_rate: float | None
    success_ci95: Interval | None = None


class Stability(_Result):
    agreement: float  # the share of seed resamples with the same decision and first cell


class Verdict(_Result):
    """The registered verdict, which goes by the spread alone."""

    decision: VerdictDecision
    order: list[str] = []  # the cells to train, first to last
    reasons: list[Note]  # the first is the cause of the decision
    stability: Stability | None = None


class Learnability(_Result):
    """Whether a cell's better draws point the same way from one start to the next."""

    groups: int
    z: float
    p: float
    null_z95: Interval = (0.0, 0.0)  # 95% of the shuffles give a z between these
    cosine: float | None = None  # the mean between two varied groups' updates, less the shuffles'
    cosine_error: float | None = None  # its std among the shuffles
    finding: Finding
    seeds: int  # of each task
    most_seeds: int | None = None  # if the env stores its starts, so that more would repeat them
    episodes: int
    varied_groups: int  # those whose rewards differ; the others say nothing
    score: float = 0.0  # in the reward's unit; it rises with the spread and with z
    cause: Note | None = None  # why it is unsure, where that is not for a lack of seeds
    so_far: Finding | None = None  # but for that cause, if nearly every episode has its vector
    # The rest are for a suite.
    task_z: dict[str, float] = {}  # the same read within each task that has varied groups
    learnable_tasks: list[str] = []  # those that are learnable on their own evidence
    is_shared: bool | None = None  # whether the groups of all the tasks agree, taken together
    opposed_tasks: list[tuple[str, str]] = []  # those that pull in opposite directions

    @property
    def lacks_evidence(self) -> bool:
        """Whether vectors are missing. With another cause they are all there, but may be blind."""
        return self.cause is not None and self.cause.code in _GAPS


class RewardReads(_Result):
    """One measure as a reward for one cell, by its strongest learnability read."""

    finding: Finding
    with_goal: WithGoal  # how training on it begins. Only a pilot can show that it stays so
    method: str | None = None
    z: float | None = None


class GoalReads(_Result):
    """What the user will be judged on."""

    name: str
    unit: str = ""
    effect: float | None
    usual: dict[str, float]  # by cell: the score of its usual evaluation now
    sampled: dict[str, float]  # by cell: its own
    is_the_reward: bool = True  # that the advice is on. If so, that reward's forecasts are its own
    # Otherwise, its gain from training on that reward, wherever that does not pull against it.
    forecast: Forecasts = {}


class AdvisedReward(_Result):
    """The reads and forecasts of the reward that the advice is on."""

    name: str
    unit: str
    effect: float | None
    learnability: dict[str, dict[str, Learnability]]
    forecast: Forecasts


class Ending(_Result):
    """The episodes of a cell that ended in one way."""

    episodes: int
    fewest_ticks: int
    median_ticks: float
    most_ticks: int
    mean_reward: float | None


class ActionRange(_Result):
    used: Interval
    allowed: tuple[float | None, float | None]  # null where the env has no limit


class Choice(_Result):
    cell: str
    method: str


class TaskCell(_Result):
    groups: int
    mean_reward: float
    success_rate: float | None
    success_ci95: Interval | None = None
    median_std: float
    mixed_fraction: float | None
    clears: bool | None


class TaskReads(_Result):
    decision: TaskDecision
    cells: dict[str, TaskCell]


class Difference(_Result):
    """The mean over shared starts of a cell's result less its baseline's."""

    mean: float
    ci95: Interval


class Comparison(_Result):
    cell: str
    baseline: str  # a cell of a policy that was named earlier
    starts: int
    reward: Difference
    success: Difference | None


class FollowUp(_Result):
    """A command on the run folder, with its flags as keywords."""

    verb: Literal["read", "replay", "run", "train", "verify"]
    settings: dict[str, JsonValue] = {}


class Advice(_Result):
    decision: AdviceDecision
    basis: Basis
    reward: str  # to train on
    order: list[Choice] = []  # what to train, first to last
    coded_reasons: list[Note]  # with the warnings that could undo it, and hints of what else to try
    next_step: FollowUp | None = None
    command: str | None = None  # that step as it is typed, with RUN_PLACEHOLDER for the run folder
    cautions: list[Note] = []  # about the cells to train, the most serious first
    settings: dict[str, dict[str, str | int | float]] = {}  # the sampler of each cell to train
    leading: Choice | None = None  # the forecast that the decision turns on
    recipe: Recipe | None = None  # for that cell, if it is to be trained

    def notes_at(self, level: Level) -> list[Note]:
        return [note for note in self.coded_reasons if note.level == level]


class TrainerBatch(_Result):
    """What a trainer would make of one cell. A full batch is 64 groups that pass its filter."""

    draws: int
    ticks_per_replan: int | None  # null if the rows do not say
    groups: int  # that were read; under a task filter, those of its tasks
    kept: float | None  # the share that its usual filter keeps; null without a success signal
    rollouts_per_batch: int | None  # under the overrides; null if no group is kept
    rollouts_in_rounds: int | None  # with the surplus that a trainer which resamples drops
    differences: dict[str, tuple[Any, Any]]  # by setting: the probe's value, then the trainer's


class HandOff(_Result):
    trainer: str
    cells: dict[str, TrainerBatch]  # those that have overrides
    left_out: dict[str, str]  # the heads and cells that it cannot train, with the reason
    reward_is_success: bool  # the reward is one payment for a success, and otherwise 0
    is_filtered: bool  # the overrides leave the group filter on
    task_ids: list[int]  # in the overrides' task filter
    config: str | None = None  # the user's own, to which the overrides hold only the differences
    config_notes: list[Note] = []


class Reads(_Result):
    """Everything that the probe concludes from a set of rows."""

    format: int = READS_FORMAT
    advice: Advice
    forecast: Forecasts = {}
    learnability: dict[str, dict[str, Learnability]] = {}  # by cell
    goal: GoalReads | None = None
    rewards: dict[str, dict[str, RewardReads]] = {}  # by cell and measure
    # `forecast`, `learnability` and `cells` are of `reward`. The advice may choose another.
    chosen_reward: AdvisedReward | None = None
    # By cell and kind: success, terminated (by the env, without success), time-limit or broke.
    endings: dict[str, dict[str, Ending]] = {}
    action_ranges: dict[str, list[ActionRange]] = {}  # by cell, for each action value
    learnability_level: float | None = None  # the p that a finding had to reach
    reward: str
    unit: str = ""
    exploratory: bool  # the reward or a threshold departs from the frozen plan
    thresholds: Thresholds
    cells: dict[str, CellReads]  # the stochastic ones
    anchors: dict[str, AnchorReads]
    tasks: dict[str, TaskReads] = {}  # if the rows have several
    tasks_judged_in: str | None = None  # the cell whose figures decide each task
    trainer_overrides: dict[str, list[str]] = {}  # by cell, for Hydra; a shell needs them quoted
    hand_off: HandOff | None = None  # if there is a trainer
    comparisons: list[Comparison] = []  # if the run has several policies
    not_run: list[str]  # the cells that are due but not complete
    unfinished_stages: list[str] = []  # the cells for which --until-sure has more seeds to run
    lost: list[LostEpisode] = []  # the episodes that failed every try
    amendments: list[Amendment] = []
    paired_only: bool  # the stack is not bit-exact, and the plan accepts that
    guards: list[Check]
    oracles: list[Check]
    warnings: list[Note]  # besides those among the advice's reasons and the config's notes
    verdict: Verdict

    @model_validator(mode="before")
    @classmethod
    def _in_todays_format(cls, stored: Any) -> Any:
        return migrated_reads(stored) if isinstance(stored, dict) else stored

    @property
    def tasks_to_train(self) -> list[str]:
        return [name for name, task in self.tasks.items() if task.decision == "train"]

    @property
    def advised(self) -> AdvisedReward:
        """The reward that the advice is on, whether it is the plan's or one that it chose."""
        return self.chosen_reward or AdvisedReward(
            name=self.reward,
            unit=self.unit,
            effect=self.thresholds.effect,
            learnability=self.learnability,
            forecast=self.forecast,
        )

    @property
    def leading_forecast(self) -> Forecast | None:
        """The forecast that the decision turns on."""
        choice = self.advice.leading
        return self.advised.forecast[choice.cell][choice.method] if choice else None

    def goal_forecast(self, choice: Choice) -> Forecast | None:
        """What that training, on the reward of the advice, would do for the goal."""
        if self.goal is None:
            return None
        forecasts = self.advised.forecast if self.goal.is_the_reward else self.goal.forecast
        return forecasts.get(choice.cell, {}).get(choice.method)

    @property
    def other_warnings(self) -> list[Note]:
        """Every warning that is not among the advice's reasons."""
        return [*self.warnings, *(self.hand_off.config_notes if self.hand_off else [])]
