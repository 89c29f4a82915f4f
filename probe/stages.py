"""What a run collects for the learnability reads, and the seeds that `--until-sure` adds."""

from typing import Literal

from pydantic import BaseModel

from grpo_probe.probe.methods import Method
from grpo_probe.probe.seeds import Seeds

FULL_LOOK_SEEDS = 120


class Collection(BaseModel):
    """It is stored beside the vectors. A run without any has an empty one."""

    format: Literal[1] = 1
    methods: dict[str, list[Method]] = {}  # by cell
    stages: dict[str, list[Seeds]] = {}  # by cell: the seeds that each stage adds to the plan's
    errors: dict[str, dict[Method, str]] = {}  # by cell: why an episode got no vector
    max_seeds: int | None = None  # the most that --until-sure was allowed

    def added_seeds(self, cell: str) -> set[int]:
        return {seed for stage in self.stages.get(cell, []) for seed in stage}

    def next_stage(self, cell: str, planned: tuple[int, ...], most: int) -> tuple[int, ...]:
        """The seeds that follow the highest so far, or none if the cell has `most` already."""
        seeds = {*planned, *self.added_seeds(cell)}
        size = next(iter(stage_sizes(len(seeds), most)), len(seeds))
        return tuple(range(max(seeds) + 1, max(seeds) + 1 + size - len(seeds)))


def stage_sizes(seeds: int, most: int) -> list[int]:
    """A cell's number of seeds after each stage. Each stage doubles it, up to `most`."""
    sizes = []
    while seeds < most:
        sizes.append(seeds := min(2 * seeds, most))
    return sizes
