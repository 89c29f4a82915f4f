"""training.json, which says what is being trained, and result.json, which says what came of it."""

from typing import Any

from pydantic import BaseModel

from grpo_probe.policies.trained import TRAINING_FORMAT
from grpo_probe.probe.checks import Check
from grpo_probe.probe.plan import Plan
from grpo_probe.training.grpo.settings import TrainSettings

PROBE_FILE = "probe.toml"
CURVE_FILE = "curve.png"
RESULT_FILE = "result.json"


class FrozenTraining(BaseModel):
    format: int = TRAINING_FORMAT
    plan: Plan
    settings: TrainSettings
    provenance: dict[str, Any]
    files: dict[str, str] = {}  # the hashes of what the user's code imported and opened
    stored_starts: dict[str, int] = {}  # by task, if the env has only so many


class Gain(BaseModel):
    """Means over the held-out seeds, with a 95% interval on their paired difference."""

    before: float
    after: float
    gain: float
    ci95: tuple[float, float]


class TrainingResult(BaseModel):
    format: int = TRAINING_FORMAT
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
