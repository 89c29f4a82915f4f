"""What a run collects for the learnability reads, and the seeds that `--until-sure` adds."""

from collections.abc import Set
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

    def next_stage(
        self, cell: str, planned: tuple[int, ...], most: int, stored_starts: Set[int] = frozenset()
    ) -> tuple[int, ...]:
        """The seeds that follow the highest so far, or none if the cell has `most` already.

        If tasks store so many starts, a seed that would repeat one of them is passed over.
        """
        seeds, added = {*planned, *self.added_seeds(cell)}, list[int]()
        size = next(iter(stage_sizes(len(seeds), min([most, *stored_starts]))), len(seeds))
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
        sizes.append(seeds := min(2 * seeds, most))
    return sizes
