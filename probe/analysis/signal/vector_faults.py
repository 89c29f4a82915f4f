"""Why a learnability read cannot be relied on: its vectors are missing, empty or blind."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from grpo_probe.arrays import Array, from_bfloat16
from grpo_probe.notes import Note, reason, warning
from grpo_probe.probe.analysis.signal.findings import ReadsOfCell
from grpo_probe.probe.methods import METHODS
from grpo_probe.probe.table import Table, VectorState


def is_finite(vector: Array) -> bool:
    return bool(np.isfinite(from_bfloat16(vector)).all())


def why_missing(table: Table, cell: str, method: str, episodes: int, are_few: bool) -> Note:
    """Why so many episodes have no usable vector."""
    state = table.vector_states.get((cell, method), VectorState())
    if state.is_mixed:
        return reason("vectors-mixed", cell, method=method, episodes=episodes)
    error = table.collection.errors.get(cell, {}).get(method)
    if error or not all(map(is_finite, table.vectors[cell][method].values())):
        figures = {"episodes": episodes, "error": error, "are_few": are_few}
        return reason("read-failed", cell, method=method, **figures)
    code = "vectors-damaged" if state.is_damaged else "vectors-missing"
    return reason(code, cell, method=method, episodes=episodes)


def blind_spot(table: Table, cell: str, method: str) -> Note | None:
    """What may hide a signal from a gradient read, though all its vectors are there."""
    if not METHODS[method].takes_gradient:
        return None
    stored = table.vector_states.get((cell, method), VectorState()).blind_spot
    if stored:
        return stored
    error = next((each.acting_error for each in table.cells if each.name == cell), None)
    return reason("acting-unknown", cell, method=method, error=error) if error else None


def warnings_about_vectors(
    table: Table, learnability: Mapping[str, ReadsOfCell], reasons: Sequence[Note]
) -> Iterator[Note]:
    """The faults that are not among the advice's `reasons`, since they did not touch it."""
    for cell, reads in learnability.items():
        for method, read in reads.items():
            if (cell, method) in table.reads_that_only_hint:
                if read.finding == "learnable":
                    yield table.reads_that_only_hint[cell, method]
                continue
            faults = []
            error = table.collection.errors.get(cell, {}).get(method)
            if error and read.cause is None:
                faults.append(warning("read-failed-harmlessly", cell, method=method, error=error))
            if table.vector_states[cell, method].is_damaged:
                faults.append(warning("vectors-damaged", cell, method=method, episodes=0))
            candidates = [*faults, blind_spot(table, cell, method), read.cause]
            for note in {each.code: each for each in candidates if each}.values():
                if note not in reasons:
                    yield note.model_copy(update={"level": "warning"})
