"""What an audit yields: checks, which may fail, and remarks, which fail nothing."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from pydantic import BaseModel

from grpo_probe.notes import Note, hint, reason

Status: TypeAlias = Literal["found", "clear", "cannot tell"]
FEWEST_STEPS = 5


class Remark(Note, frozen=True):
    """A note on the runs in its `cells`. docs/watch.md lists the names and their reasons."""

    name: str
    reason: str | None = None
    steps: list[int]  # the first and the last that show it


class AuditCheck(BaseModel):
    name: str
    arms: list[str]
    status: Status
    code: str  # why it has that status
    figures: dict[str, Any]
    detail: str  # the code and its figures in words
    steps: list[int]  # the first and the last that show a fault


class CheckResult(NamedTuple):
    status: Status
    why: Note

    def named(self, name: str, arms: list[str]) -> AuditCheck:
        return AuditCheck(
            name=name,
            arms=arms,
            status=self.status,
            code=self.why.code,
            figures=self.why.figures,
            detail=self.why.text,
            steps=self.why.figures.get("steps", []) if self.status == "found" else [],
        )


def found(code: str, **figures: Any) -> CheckResult:
    return CheckResult("found", reason(code, **figures))


def clear(code: str, **figures: Any) -> CheckResult:
    return CheckResult("clear", reason(code, **figures))


def cannot_tell(code: str, **figures: Any) -> CheckResult:
    return CheckResult("cannot tell", reason(code, **figures))


def remark(
    name: str,
    runs: Sequence[str],
    reason: str | None = None,
    steps: Sequence[int] = (),
    **figures: Any,
) -> Remark:
    """A remark whose code is its name, after "log-"."""
    note = hint(f"log-{name}", *runs, **figures)
    return Remark(**dict(note), name=name, reason=reason, steps=list(steps))
