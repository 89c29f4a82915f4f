"""The result of an oracle, a guard, or one of the trainer's checks."""

from typing import Literal

from pydantic import BaseModel


class Check(BaseModel):
    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str


class NotApplicableError(Exception):
    """A check is skipped, for the reason given."""
