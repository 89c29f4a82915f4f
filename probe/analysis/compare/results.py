"""The `evaluations` of reads.json: whether results with one episode for each start differ."""

from typing import Literal, TypeAlias

from pydantic import BaseModel, ConfigDict

# `same` says that the whole interval lies within the margin.
ChangeFinding: TypeAlias = Literal["higher", "lower", "same", "unclear"]
Design: TypeAlias = Literal["paired", "partly-paired", "unpaired"]
NoteCode: TypeAlias = Literal[
    "no-reward", "another-start", "fixed-seed", "identical", "settings-differ", "tasks-left-out",
    "starts-left-out", "tasks-reweighted", "paired-by-number", "no-start-column", "too-many-tasks",
]  # fmt: skip


class _Result(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


class Change(_Result):
    """An evaluation's mean less its baseline's, over the episodes that were compared."""

    baseline_mean: float
    mean: float
    difference: float
    ci95: tuple[float, float] | None  # null if the episodes are too few, or all alike
    finding: ChangeFinding  # it allows for the number of comparisons, which `ci95` does not
    cause: Literal["few-episodes", "no-interval", "missing-rewards"] | None = None  # of `unclear`
    baseline_episodes: int
    episodes: int
    paired_starts: int
    # In each of two new evaluations, for an 80% chance of a finding if `difference` is the truth.
    episodes_to_settle: int | None = None


class EvaluationComparison(_Result):
    evaluation: str
    baseline: str
    design: Design
    overall: Change
    success: Change | None = None  # if the files have a success flag beside another reward
    tasks: dict[str, Change] = {}  # if there are several


class EvaluationNote(_Result):
    """Something about the files that bears on the comparison."""

    code: NoteCode
    evaluations: list[str] = []
    names: list[str] = []  # of columns, tasks or settings
    count: int = 0


class EvaluationReads(_Result):
    files: dict[str, list[str]]  # by evaluation; the first is the baseline
    is_rate: bool  # every reward is 0 or 1
    margin: float | None  # a smaller difference counts as none
    comparisons: list[EvaluationComparison]
    notes: list[EvaluationNote]
    warnings: list[str]  # those of reading the files, then each note in words
    command: str  # the run that can tell whether GRPO has signal
    may_be_repeats: bool = False  # if so, the other reads take them for draws of one policy
