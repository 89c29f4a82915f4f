"""What a run collects for the learnability reads, and the seeds that `--until-sure` adds."""

import json
from collections.abc import Mapping, Set
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from grpo_probe.probe.methods import METHODS
from grpo_probe.probe.plan.seeds import Seeds

FULL_LOOK_SEEDS = 120
MOST_COORDINATES = 7_936  # at two bytes each, a stored vector and its key stay under 16,000 bytes


class Coverage(BaseModel, frozen=True):
    """How much a read takes: one in so many of an episode's replans, and of their steps."""

    replan_stride: int = Field(1, ge=1)
    step_stride: int = Field(1, ge=1)

    def covers(self, other: "Coverage") -> bool:
        return self.replan_stride <= other.replan_stride and self.step_stride <= other.step_stride

    @property
    def is_every_call(self) -> bool:
        return self.replan_stride == 1


class VectorRecipe(NamedTuple):
    """How the vectors of one cell are made."""

    reads: Mapping[str, Coverage]
    gradient_batch: int
    has_long_episodes: bool = False  # the calls of one would fill a rollout's batch
    coordinates: dict[str, list[int]] | None = None  # of each tensor; None stands for all
    episodes_at_once: int = 1  # that share a backward pass
    is_measured: bool = False  # its gradient batch follows from the memory that was free
    shortfall: "PilotShortfall | None" = None


class PilotShortfall(BaseModel, frozen=True):
    """A pilot that does not fit its device as it is. The sizes are those besides the weights."""

    needed_gb: float
    free_gb: float
    # With these it would. If nothing that we know of helps, `batch_width` is None.
    model_settings: dict[str, Any] = {}
    batch_width: int | None = None

    def flags(self, model_settings: Mapping[str, Any], batch_width: int) -> dict[str, Any]:
        """What to give `train`, over a plan that has these settings."""
        flags: dict[str, Any] = {}
        if self.model_settings:
            merged = {**model_settings, **self.model_settings}
            flags["model_settings"] = [f"{key}={_as_text(each)}" for key, each in merged.items()]
        if self.batch_width not in (None, batch_width):
            flags["batch_width"] = self.batch_width
        return flags


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


class Collection(BaseModel):
    """A run's reads and stages, as stored beside its vectors. It is empty if there are none."""

    methods: dict[str, list[str]] = {}  # by cell: the names of its reads
    coverage: dict[str, dict[str, Coverage]] = {}  # of each of those; by default, everything
    stages: dict[str, list[Seeds]] = {}  # by cell: the seeds that each stage adds to the plan's
    errors: dict[str, dict[str, str]] = {}  # by cell and read: why an episode got no vector
    set_aside: dict[str, list[str]] = {}  # by cell: reads that failed, and that it goes on without
    gradient_batches: dict[str, int] = {}  # by cell, where one was chosen by the free memory
    shortfalls: dict[str, PilotShortfall] = {}  # by cell
    max_seeds: int | None = None  # the most that --until-sure was allowed
    is_recovered: bool = Field(False, exclude=True)  # its file was gone or damaged

    def reads_of(self, cell: str) -> dict[str, Coverage]:
        known = self.coverage.get(cell, {})
        return {name: known.get(name, Coverage()) for name in self.methods.get(cell, [])}

    def set_reads(self, cell: str, reads: Mapping[str, Coverage]) -> None:
        """Replace a cell's reads. They are kept in the order of METHODS."""
        if reads:
            self.coverage[cell] = {name: reads[name] for name in METHODS if name in reads}
            self.methods[cell] = list(self.coverage[cell])
        else:
            self.coverage.pop(cell, None)
            self.methods.pop(cell, None)

    def added_seeds(self, cell: str) -> set[int]:
        return {seed for stage in self.stages.get(cell, []) for seed in stage}

    def next_stage(
        self, cell: str, planned: tuple[int, ...], most: int, stored_starts: Set[int] = frozenset()
    ) -> tuple[int, ...]:
        """The seeds that follow the highest so far, or none if the cell has `most` already.

        If tasks store so many starts, a seed that would repeat one of them is passed over.
        """
        seeds = {*planned, *self.added_seeds(cell)}
        size = min(2 * len(seeds), most, *stored_starts)
        added: list[int] = []
        taken = {(count, seed % count) for count in stored_starts for seed in seeds}
        for seed in range(max(seeds) + 1, max(seeds) + 1 + max([size, *stored_starts])):
            own = {(count, seed % count) for count in stored_starts}
            if len(seeds) + len(added) < size and not own & taken:
                added.append(seed)
                taken |= own
        return tuple(added)


def stage_sizes(seeds: int, most: int) -> list[int]:
    """A cell's number of seeds after each stage. Each stage doubles it, up to `most`."""
    sizes = []
    while seeds < most:
        seeds = min(2 * seeds, most)
        sizes.append(seeds)
    return sizes
