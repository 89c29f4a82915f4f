"""A plan with its cells and provenance, as fixed before the first episode, and how it may grow."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from grpo_probe.loaded_files import changed_files
from grpo_probe.probe.plan.cells import Cell
from grpo_probe.probe.plan.seeds import format_seeds
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.settings import flag_spelling
from grpo_probe.sim.diagnostics import Diagnostics
from grpo_probe.text import counted, shorten

RUN_FORMAT = 1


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
    diagnostics: Diagnostics | None = None  # None if the env declares none
    files: dict[str, str] = {}  # the hashes of what the user's code imported and opened
    stored_starts: dict[str, int] = {}  # by task, if the env has only so many
    has_finite_actions: bool = True  # whether the env's action range has limits
    action_range: list[list[float | None]] = []  # its lows, then its highs; null for no limit
    ticks_per_replan: dict[str, int] = {}  # by stochastic cell, as its first trial call showed
    found_model_settings: dict[str, dict[str, Any]] = {}  # by cell, as its checkpoint showed them
    left_out: dict[str, str] = {}  # the heads that the plan's trainer cannot train, with the reason
    collects_vectors: bool = False  # so that losing them is not taken for never having had any
    has_demonstrations_by_seed: bool = False  # for RLPR's reward, so that no other seed has one
    # What the env draws that no seed fixes. It stays on, as the task would be easier without it.
    unkeyed_luck: list[str] = []

    @property
    def has_noise_floor(self) -> bool:
        """Whether its episodes need not repeat, and twin cells measure how much they vary."""
        return self.plan.accept_noise_floor or bool(self.unkeyed_luck)

    @property
    def most_seeds(self) -> int | None:
        """How many seeds give different starts in every task, if that is known."""
        return min(self.stored_starts.values(), default=None)

    @property
    def has_starts_to_train_on(self) -> bool:
        """`train` picks its own seeds, and holds some starts out."""
        return not self.has_demonstrations_by_seed and self.most_seeds != 1

    def can_recompute(self, name: str) -> bool:
        """Whether an episode of this cell gives the same row when it runs again."""
        is_unkeyed = any(cell.owns_noise for cell in self.cells if cell.name == name)
        return not (is_unkeyed or self.has_noise_floor)

    @property
    def cells_by_policy(self) -> list[Cell]:
        return [cell for each in self.plan.policies for cell in self.cells if cell.policy == each]

    def header(self) -> str:
        """One line on the env and the size of the plan."""
        plan = self.plan
        parts = [f"seeds {shorten(format_seeds(plan.seeds))}", f"{plan.draws} draws"]
        if plan.suite:
            parts.insert(0, counted(len(plan.tasks), "task"))
        if ticks := sorted(set(self.ticks_per_replan.values())):
            noun = "tick" if ticks == [1] else "ticks"
            parts.append(f"{' or '.join(map(str, ticks))} {noun} a replan")
        return f"{Path(plan.env).name if ':' in plan.env else plan.env}: {', '.join(parts)}."

    def renamed(self, names: Mapping[str, str]) -> "FrozenPlan":
        """The same plan, with its files under other names."""
        cells = [replace(cell, policy=names.get(cell.policy, cell.policy)) for cell in self.cells]
        return self.model_copy(update={"plan": self.plan.renamed(names), "cells": cells})

    def dropped_by(self, present: "FrozenPlan", with_rows: set[str]) -> list[str]:
        """The cells that the present plan lacks. Only a hedge that never ran may be left out."""
        kept = set(map(_definition, present.cells))
        return [
            cell.name
            for cell in self.cells
            if _definition(cell) not in kept and (cell.hedge_for is None or cell.name in with_rows)
        ]

    def amended_to(self, present: "FrozenPlan", episodes: int) -> "FrozenPlan":
        """The present plan, with a record of what it adds to this one.

        A run may gain seeds and cells, since no row depends on which others exist.
        """
        # A cell keeps the slots that its stored rows were computed in.
        slots = {
            cell.name: {"shares_slot": cell.shares_slot, "slot_order": cell.slot_order}
            for cell in self.cells
        }
        cells = [replace(cell, **slots.get(cell.name, {})) for cell in present.cells]  # type: ignore[arg-type]
        added = [cell.name for cell in cells if cell not in self.cells and not cell.hedge_for]
        seeds = format_seeds(tuple(sorted(set(present.plan.seeds) - set(self.plan.seeds))))
        amendments = list(self.amendments)
        if seeds or added:
            date = datetime.now(UTC).date().isoformat()
            amendments.append(
                Amendment(date=date, after_episodes=episodes, seeds=seeds, cells=added)
            )
        kept = {"files": self.files | present.files, "collects_vectors": self.collects_vectors}
        return present.model_copy(update={"cells": cells, "amendments": amendments} | kept)


def _definition(cell: Cell) -> Cell:
    return replace(cell, hedge_for=None, shares_slot=False)


def file_changes(stored: Mapping[str, str], present: Mapping[str, str]) -> list[str]:
    return [f"{name} has changed" for name in changed_files(dict(stored), dict(present))]


def plan_hash(plan: Plan) -> str:
    """A short name for a plan. Keys at their defaults are left out, so new keys keep old names."""
    text = json.dumps(plan.model_dump(mode="json", exclude_defaults=True), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:10]


def differences(stored: Mapping[str, Any], present: Mapping[str, Any]) -> list[str]:
    """Describe each key on which two plans, or two provenances, differ."""
    return [
        f"{flag_spelling(key)} is {stored.get(key)} there and {present.get(key)} here"
        for key in {**stored, **present}
        if stored.get(key) != present.get(key)
    ]
