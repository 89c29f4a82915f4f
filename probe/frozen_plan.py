"""plan.json: the plan, its cells and its provenance, as fixed before the first episode."""

import hashlib
import json
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from grpo_probe.errors import InputError
from grpo_probe.probe.cells import Cell
from grpo_probe.probe.plan import Plan, flag_spelling
from grpo_probe.text import decode_text

RUN_FORMAT = 1
PLAN_FILE = "plan.json"
ROWS_FILE = "rows.jsonl"
READS_FILE = "reads.json"


class Amendment(BaseModel):
    """Seeds or cells that were added to a run that had rows."""

    date: str
    after_episodes: int
    seeds: str
    cells: list[str]

    def __str__(self) -> str:
        added = {"seeds": self.seeds, "cells": ", ".join(self.cells)}
        what = " and ".join(f"{name} {value}" for name, value in added.items() if value)
        return f"Amendment of {self.date}, after {self.after_episodes} episodes: added {what}."


class FrozenPlan(BaseModel):
    format: int = RUN_FORMAT
    plan: Plan
    cells: list[Cell]
    provenance: dict[str, Any]  # the hardware, libraries and weights that the rows depend on
    amendments: list[Amendment] = []

    @classmethod
    def load(cls, folder: Path) -> Self:
        path = folder / PLAN_FILE
        try:
            stored = json.loads(decode_text(path.read_bytes()))
            if isinstance(stored, dict) and stored.get("format", RUN_FORMAT) != RUN_FORMAT:
                raise InputError(
                    f"{path}: format {stored['format']} is not known here; upgrade grpo-probe."
                )
            return cls.model_validate(stored)
        except OSError as error:
            raise InputError(
                f"{path}: {error.strerror}; name a folder that `grpo-probe run` wrote."
            ) from None
        except ValidationError as error:
            first = error.errors()[0]
            problem = f"{'.'.join(map(str, first['loc'])) or 'top level'}: {first['msg']}"
        except ValueError as error:
            problem = str(error)
        raise InputError(
            f"{path} is not a run's plan ({problem}); restore it, or use another folder."
        )


def plan_hash(plan: Plan) -> str:
    """A short name for a plan. Keys at their defaults are left out, so new keys keep old names."""
    text = json.dumps(plan.model_dump(mode="json", exclude_defaults=True), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:10]


def differences(stored: dict[str, Any], present: dict[str, Any]) -> list[str]:
    """Word each key on which two plans, or two provenances, differ."""
    return [
        f"{flag_spelling(key)} is {stored.get(key)} there and {present.get(key)} here"
        for key in stored | present
        if stored.get(key) != present.get(key)
    ]
