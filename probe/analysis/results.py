"""reads.json: the reads and the verdict. A value that does not apply is null, never NaN."""

from typing import Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, JsonValue

from grpo_probe.probe.analysis.compare.results import EvaluationReads
from grpo_probe.probe.analysis.forecast.results import Forecasts, Recipe
from grpo_probe.probe.checks import Check
from grpo_probe.probe.plan.frozen import Amendment
from grpo_probe.probe.table import LostEpisode
from grpo_probe.probe.trainers.config import ConfigNote

READS_FORMAT = 1
Decision: TypeAlias = Literal["train", "park", "invalid", "undecided"]
AdviceDecision: TypeAlias = Literal["train", "park", "unsure", "invalid"]
RUN_PLACEHOLDER = "RUN"
Basis: TypeAlias = Literal["learnability", "spread"]
Finding: TypeAlias = Literal["learnable", "not-detected", "unsure"]
Interval: TypeAlias = tuple[float, float]
TaskDecision: TypeAlias = Literal["train", "solved", "never-solved", "park", "unsure"]
TASK_DECISIONS: dict[TaskDecision, str] = {
    "train": "worth training",
    "solved": "solved",
    "never-solved": "never solved",
    "park": "not worth training",
    "unsure": "not judged",
}
VerdictCause: TypeAlias = Literal[
    # park
    "draws-alike", "broken-by-sampling", "too-costly", "noise-floor", "rarely-succeeds",
    "at-ceiling", "few-wide-groups", "narrow",
    # undecided
    "no-group", "no-effect", "near-binary", "partial",
]  # fmt: skip
NextKind: TypeAlias = Literal["train", "collect"]
CauseCode: TypeAlias = Literal[
    "read-failed",
    "read-empty",
    "vectors-missing",
    "vectors-damaged",
    "vectors-mixed",
    "outdated-vectors",
    "acting-unknown",
]
ClueCode: TypeAlias = Literal[
    "same-weights", "actions-at-limits", "goal-lost", "only-sampler-succeeds", "another-measure"
]
ReasonCode: TypeAlias = Literal[
    # What could undo the advice, and so goes before it.
    "table-premise", "some-solved-at-reset", "extreme-rewards",
    # invalid
    "harness-at-fault", "check-failed",
    # train
    "train", "signal", "method-leans", "method-not-detected", "no-gradient-read",
    "needs-a-gaussian-head", "order-may-change",
    # park
    "park", "draws-alike", "no-room", "gain-under-effect",
    # unsure
    "no-signal", "draws-disagree", "few-groups-vary", "actions-hint", "read-on-a-sample",
    "gain-uncertain", "signal-not-measured", "pilot-helps", "probe-helps",
    "no-signal-yet", "strongest-read", "more-seeds-help", "too-few-starts", "all-solved-at-reset",
    "evidence-missing", "signal-so-far", "notes-lost", "not-run", "not-read", "read-set-aside",
    CauseCode,
    # on the spread alone
    "as-the-verdict", "too-few-seeds", "some-groups-spread", "table-has-no-samples", "one-start",
    "no-vectors",
    # tasks
    "tasks", "tasks-need-figures", "tasks-need-evidence", "tasks-opposed", "tasks-cancel",
    # the user's trainer
    "trainer-cannot-train", "trainer-can-train", "trainer-has-another-method",
    ClueCode,
    # asides
    "no-effect", "another-reward", "needs-action-noise",
]  # fmt: skip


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
    family: str | None = None
    anchor: str | None = None
    has_log_prob: bool | None = None
    owns_noise: bool = False  # its policy draws its own noise, so no row can be recomputed
    groups: int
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


class Caution(_Result):
    code: str
    cell: str
    text: str


class MergedCaution(_Result):
    """All the cautions that have one cause."""

    cause: str
    codes: list[str]
    cells: list[str]
    text: str


class Stability(_Result):
    agreement: float  # the share of seed resamples with the same decision and first cell
    seeds_to_settle: int | None = None  # never set: no such forecast proved reliable


class Verdict(_Result):
    decision: Decision
    order: list[str] = []  # the cells to train, first to last
    reasons: list[str]
    cause: VerdictCause | None = None  # of `park` or `undecided`
    cautions: list[Caution] = []
    stability: Stability | None = None
    settings: dict[str, dict[str, str | int | float]] = {}  # the sampler of each cell to train


class Cause(_Result):
    """Why a read is unsure, where it is not for a lack of seeds."""

    code: CauseCode
    episodes: int = 0  # that have no vector
    detail: str | None = None  # the error
    so_far: Finding | None = None  # of the episodes that have one, if that is nearly all

    @property
    def is_a_gap(self) -> bool:
        """Whether evidence is missing. Otherwise it is all there, but may be blind to a signal."""
        return self.code not in ("outdated-vectors", "acting-unknown")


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
    decides: bool = True  # false if it was taken on few calls, beside a gradient read
    cause: Cause | None = None
    # The rest are for a suite.
    task_z: dict[str, float] = {}  # the same read within each task that has varied groups
    learnable_tasks: list[str] = []  # those that are learnable on their own evidence
    is_shared: bool | None = None  # whether the groups of all the tasks agree, taken together
    opposed_tasks: list[tuple[str, str]] = []  # those that pull in opposite directions


class Choice(_Result):
    cell: str
    method: str | None  # None if the rows do not say how the cell could be trained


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

    verb: Literal["read", "run", "train", "verify"]
    settings: dict[str, JsonValue] = {}


class Clue(_Result):
    """The figures of something else that the probe saw, where success is flat, low or fleeting."""

    follow_up: FollowUp
    count: int | None = None  # episodes, out of `of`
    of: int | None = None
    share: float | None = None
    measure: str | None = None
    z: float | None = None  # of that measure, if it is learnable


class Reason(_Result):
    """One ground of the advice, with what it is about."""

    code: ReasonCode
    cells: list[str] = []
    method: str | None = None
    tasks: list[str] = []
    episodes: int | None = None  # that the step which it names would take
    detail: str | None = None  # a check's, a table's or the registered verdict's own words
    clue: Clue | None = None

    @property
    def is_a_premise(self) -> bool:
        return self.code in ("table-premise", "some-solved-at-reset", "extreme-rewards")


class Advice(_Result):
    decision: AdviceDecision
    basis: Basis
    order: list[Choice] = []  # what to train, first to last
    reasons: list[str]  # each of `coded_reasons` in words
    coded_reasons: list[Reason] = []
    command: str | None = None  # the next step, with RUN_PLACEHOLDER for the run folder
    next_step: NextKind | None = None  # what that command is for
    next_settings: dict[str, JsonValue] = {}  # its flags, as keywords
    cautions: list[MergedCaution] = []  # about the cells to train, the most serious first
    settings: dict[str, dict[str, str | int | float]] = {}  # the sampler of each cell to train
    leading: Choice | None = None  # the forecast that the decision turns on
    recipe: Recipe | None = None  # for that cell, if it is to be trained


class TrainerBatch(_Result):
    """What a trainer would make of one cell. A full batch is 64 groups that pass its filter."""

    draws: int
    ticks_per_replan: int | None  # null if the rows do not say
    groups: int  # that were read; under a task filter, those of its tasks
    kept: float | None  # the share that its usual filter keeps; null without a success signal
    rollouts_per_batch: int | None  # under the overrides; null if no group is kept
    rollouts_in_rounds: int | None  # with the surplus that a trainer which resamples drops
    differences: list[str]  # from the sampler that the trainer usually runs


class HandOff(_Result):
    trainer: str
    cells: dict[str, TrainerBatch]  # those that have overrides
    left_out: dict[str, str]  # the heads and cells that it cannot train, with the reason
    reward_is_success: bool  # the reward is one payment for a success, and otherwise 0
    is_filtered: bool  # the overrides leave the group filter on
    task_ids: list[int]  # in the overrides' task filter
    is_sampler_known: bool  # a table does not say how it was sampled
    config: str | None = None  # the user's own, to which the overrides hold only the differences
    config_notes: list[ConfigNote] = []


class Reads(_Result):
    """Everything that the probe concludes from a set of rows."""

    format: int = READS_FORMAT
    advice: Advice | None = None  # None only in a file that was written before there was any
    forecast: Forecasts = {}
    learnability: dict[str, dict[str, Learnability]] = {}  # by cell
    learnability_level: float | None = None  # the p that a finding had to reach
    reward: str
    unit: str = ""
    exploratory: bool
    departures: list[str]  # from the frozen plan, which make the reading exploratory
    thresholds: Thresholds
    cells: dict[str, CellReads]  # the stochastic ones
    anchors: dict[str, AnchorReads]
    tasks: dict[str, TaskReads] = {}  # if the rows have several
    tasks_to_train: list[str] = []
    tasks_judged_in: str | None = None  # the cell whose figures decide each task
    trainer_overrides: dict[str, list[str]] = {}  # by cell, for Hydra; a shell needs them quoted
    hand_off: HandOff | None = None  # if there is a trainer
    comparisons: list[Comparison] = []  # if the run has several policies
    evaluations: EvaluationReads | None = None  # if the files each hold one episode a start
    not_run: list[str]  # the cells that are due but not complete
    unfinished_stages: list[str] = []  # the cells for which --until-sure has more seeds to run
    lost: list[LostEpisode] = []  # the episodes that failed every try
    amendments: list[Amendment] = []
    paired_only: bool  # the stack is not bit-exact, and the plan accepts that
    guards: list[Check]
    oracles: list[Check]
    warnings: list[str]
    verdict: Verdict
