"""The result of an oracle or a validity guard, and oracles.json."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from grpo_probe.errors import InputError

ORACLES_FILE = "oracles.json"


class Check(BaseModel):
    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str


class Verification(BaseModel):
    """What the oracles found."""

    format: Literal[1] = 1
    oracles: list[Check]
    # For a stack that is not bit-exact: each cell's spread between repeats of identical keys.
    noise_floor: dict[str, float] | None = None

    @property
    def passed(self) -> bool:
        return all(oracle.status != "failed" for oracle in self.oracles)

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        path = folder / ORACLES_FILE
        try:
            return cls.model_validate_json(path.read_bytes()) if path.exists() else None
        except (OSError, ValidationError):
            raise InputError(f"{path} cannot be read; upgrade grpo-probe, or delete it.") from None
