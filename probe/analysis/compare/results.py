"""What `read` gives for evaluations: whether results with one episode for each start differ."""

from typing import Literal, TypeAlias

from pydantic import BaseModel, ConfigDict

from grpo_probe.notes import Note
from grpo_probe.probe.analysis.results import READS_FORMAT, Reads

# `same` says that the whole interval lies within the margin.
DifferenceFinding: TypeAlias = Literal["higher", "lower", "same", "unclear"]
Cause: TypeAlias = Literal["few-episodes", "no-interval", "missing-rewards"]
Design: TypeAlias = Literal["paired", "partly-paired", "unpaired"]


class _Figures(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


class MeanDifference(_Figures):
    """An evaluation's mean less its baseline's, over the episodes that were compared."""

    baseline_mean: float
    mean: float
    difference: float
    ci95: tuple[float, float] | None  # null if the episodes are too few, or all alike
    finding: DifferenceFinding  # it allows for the number of comparisons, which `ci95` does not
    cause: Cause | None = None  # of `unclear`
    baseline_episodes: int
    episodes: int
    paired_starts: int
    # In each of two new evaluations, for an 80% chance of a finding if `difference` is the truth.
    episodes_to_settle: int | None = None


class EvaluationComparison(_Figures):
    evaluation: str
    baseline: str
    design: Design
    overall: MeanDifference
    success: MeanDifference | None = None  # if the files have a success flag beside another reward
    reward: MeanDifference | None = None  # that other reward, if success leads
    tasks: dict[str, MeanDifference] = {}  # if there are several

    @property
    def do_they_disagree(self) -> bool:
        """Whether success and the other reward clearly went opposite ways."""
        findings = {each.finding for each in (self.overall, self.success, self.reward) if each}
        return findings >= {"higher", "lower"}


class EvaluationReads(_Figures):
    files: dict[str, list[str]]  # by evaluation; the first is the baseline
    other_reward: str | None = None  # if success leads in its place
    is_rate: bool  # every reward is 0 or 1
    margin: float | None  # a smaller difference counts as none
    comparisons: list[EvaluationComparison]
    notes: list[Note]  # warnings about the files; their `cells` are evaluations
    command: str  # the run that can tell whether GRPO has signal


class ComparedEvaluations(_Figures):
    """What `read` gives for files that each hold one episode a start."""

    format: int = READS_FORMAT
    reward: str
    evaluations: EvaluationReads
    # The files read as draws of one policy, if nothing in them denies that they are.
    as_repeats: Reads | None = None
