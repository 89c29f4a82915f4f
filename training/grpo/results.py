"""training.json, which says what is being trained, and result.json, which says what came of it."""

import shlex
from pathlib import Path
from typing import Any, Literal, TypeAlias

from pydantic import BaseModel, Field

from grpo_probe.policies.trained import TRAINING_FORMAT
from grpo_probe.probe.analysis.forecast.results import Forecasts
from grpo_probe.probe.analysis.results import AdviceDecision
from grpo_probe.probe.checks import Check
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.text import percent
from grpo_probe.training.grpo.settings import TrainSettings

PROBE_FILE = "probe.toml"
CURVE_FILE = "curve.png"
REPORT_FILE = "report.html"
RESULT_FILE = "result.json"

AlarmCode: TypeAlias = Literal["collapse", "broken-episodes"]
Which: TypeAlias = Literal["last", "best"]
Trend: TypeAlias = Literal["rising", "levelled", "fallen", "unsure"]
Outcome: TypeAlias = Literal[
    "gained",
    "gained-under-effect",
    "not-above-control",
    "no-clear-change",
    "lost",
    "broke-episodes",  # more of them than before, so that the rest say nothing of a gain
    "not-measured",
]
PilotReason: TypeAlias = Literal[
    "gain-likely", "gain-unlikely", "gain-uncertain", "no-signal",
    "not-measured", "only-a-control", "stopped-by-alarm", "check-failed",
]  # fmt: skip


class FrozenTraining(BaseModel):
    format: int = TRAINING_FORMAT
    plan: Plan
    settings: TrainSettings
    provenance: dict[str, Any]
    files: dict[str, str] = {}  # the hashes of what the user's code imported and opened
    stored_starts: dict[str, int] = {}  # by task, if the env has only so many

    @property
    def is_of_format_1(self) -> bool:
        """Such a training has a fixed rate, heeds no alarm, and sets no stored start aside."""
        return self.format == 1


class Gain(BaseModel):
    """Means over the held-out seeds, with a 95% interval on their paired difference."""

    before: float
    after: float
    gain: float
    ci95: tuple[float, float]


class CurvePoint(BaseModel):
    """On the validation starts, against step 0."""

    step: int
    reward: Gain | None
    success: Gain | None
    broken: float


class Alarm(BaseModel):
    """`before` and `after` are the spread, or the share of broken episodes."""

    code: AlarmCode
    before: float
    after: float
    step: int
    response: Literal["stepped-back", "stopped", "went-on"]
    back_to: int | None = None

    def __str__(self) -> str:
        what = {
            "collapse": f"The spread collapsed at step {self.step}, from {self.before:.3g} to "
            f"{self.after:.3g}",
            "broken-episodes": f"Broken episodes rose from {percent(self.before)} to "
            f"{percent(self.after)} by step {self.step}",
        }
        then = {
            "stepped-back": f"so the training went back to the weights of step {self.back_to}, and "
            "halved the size of its steps",
            "stopped": "so the training stopped",
            "went-on": "and the training went on, as a folder of format 1 does",
        }
        return f"{what[self.code]}, {then[self.response]}."


class Best(BaseModel):
    """The weights that did best on the validation starts, with their gain on the held-out ones."""

    step: int
    held_out: dict[str, Gain]


class Control(BaseModel):
    held_out: dict[str, Gain]  # its own gain
    gain_over_it: dict[str, Gain]  # here `before` is the control's score
    evaluations: list[CurvePoint]
    curve: list[dict[str, float | None]]
    alarms: list[Alarm]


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
    code: PilotReason
    reasons: list[str]


class TrainingResult(BaseModel):
    format: int = 1
    cell: str
    method: str = "grpo"
    reward: str
    is_control: bool
    episodes: int
    # By the cell that was evaluated, then: reward, success, the return if it is not the reward,
    # and the rates of the env's events, of broken episodes and of undecoded ones.
    held_out: dict[str, dict[str, Gain]]
    curve: list[dict[str, float | None]]  # log.jsonl
    checks: list[Check]
    findings: list[str]
    # A result that an earlier release wrote has none of the rest.
    outcome: Outcome | None = None
    forecast: Forecasts = {}
    advice: PilotAdvice | None = None
    trend: Trend = "unsure"
    usual_evaluation: str | None = None  # the cell of `held_out` that is
    unit: str = ""
    effect: float | None = None
    target_kl: float | None = None
    evaluations: list[CurvePoint] = []
    best: Best | None = None
    control: Control | None = None
    alarms: list[Alarm] = []
    stopped_by: Literal["alarm", "budget"] | None = None
    exports: dict[Which, list[Export]] = {}
    folder: Path = Field(Path(), exclude=True)
    episode_seconds: float | None = Field(None, exclude=True)  # of this command's rollouts
    machine_settings: dict[str, Any] = Field({}, exclude=True)  # for the next command to keep

    def __eq__(self, other: object) -> bool:
        """The folder and the machine are no part of the result."""
        return isinstance(other, TrainingResult) and self.model_dump() == other.model_dump()

    @property
    def passed(self) -> bool:
        has_gained = self.outcome in ("gained", "gained-under-effect")
        return not (
            any(check.status == "failed" for check in self.checks)
            or self.outcome == "broke-episodes"
            or (self.stopped_by == "alarm" and not has_gained)
        )

    def lines_to_load(self, which: Which = "last") -> list[str]:
        """In Python they need `from safetensors.torch import load_file`, and your `policy`."""
        return [each.line_for(self.folder) for each in self.exports.get(which, [])]
