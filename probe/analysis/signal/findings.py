"""What a cell's reads say together: the methods that have a signal, and whether that is settled."""

from collections.abc import Mapping

from grpo_probe.probe.analysis.results import Learnability
from grpo_probe.probe.methods import with_gradient

ReadsOfCell = Mapping[str, Learnability]  # by method
SUPPORTED_AT_P = 0.05
FEWEST_SEEDS_FOR_A_MISS = 60


def supported_methods(reads: ReadsOfCell) -> list[str]:
    """Once one read has shown a cell to be learnable, choosing its method takes less evidence."""
    if all(read.finding != "learnable" for read in reads.values()):
        return []
    return [name for name, read in reads.items() if read.p <= SUPPORTED_AT_P]


def as_far_as_read(reads: ReadsOfCell) -> dict[str, Learnability]:
    """The reads, with the findings of the episodes that have their vectors.

    They only guide the search for evidence. The advice goes by the reads as they are.
    """
    return {
        name: read.model_copy(update={"finding": read.so_far}) if read.cause else read
        for name, read in reads.items()
        if read.cause is None or read.so_far
    }


def is_settled(
    reads: ReadsOfCell, trainers_method: str | None = None, is_a_suite: bool = False
) -> bool:
    """Whether the cell's decision stands, whatever its unsure reads might still show."""
    reads = as_far_as_read(reads)
    still_open = {name for name, read in reads.items() if read.finding == "unsure"}
    if not with_gradient(supported_methods(reads)):
        return not still_open
    if trainers_method in still_open and reads[str(trainers_method)].p > SUPPORTED_AT_P:
        return False
    return not is_a_suite or any(read.learnable_tasks for read in reads.values())


def has_new_starts(reads: ReadsOfCell) -> bool:
    """Whether the env would give more seeds other starts."""
    return any(
        read.seeds < (read.most_seeds or max(FEWEST_SEEDS_FOR_A_MISS, 4 * read.groups))
        for read in reads.values()
    )
