"""lost.json: the episodes that failed every try. They have no row, and a resume tries again."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from grpo_probe.errors import InputError
from grpo_probe.text import shorten, write_atomically

LOSSES_FILE = "lost.json"


class Loss(BaseModel):
    cell: str
    seed: int
    draw: int
    error: str

    def __str__(self) -> str:
        last_line = shorten(self.error.rpartition("\n")[2], 200)
        return f"{self.cell}, seed {self.seed}, draw {self.draw} ({last_line})"


class Losses(BaseModel):
    format: Literal[1] = 1
    episodes: list[Loss]

    @classmethod
    def load(cls, folder: Path) -> Self:
        path = folder / LOSSES_FILE
        try:
            return cls.model_validate_json(path.read_bytes()) if path.exists() else cls(episodes=[])
        except (OSError, ValidationError):
            raise InputError(f"{path} cannot be read; upgrade grpo-probe, or delete it.") from None

    def save(self, folder: Path) -> None:
        if self.episodes:
            write_atomically(folder / LOSSES_FILE, self.model_dump_json(indent=2))
        else:
            (folder / LOSSES_FILE).unlink(missing_ok=True)
