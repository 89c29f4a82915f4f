"""Starts that the env cannot be reset to. A run goes on without them.

A reset fails before the policy acts, so leaving its start out favours no draw and no cell. An
episode that is lost later may be lost for what the policy did, so its cell waits for it.
"""

from collections import Counter
from collections.abc import Collection, Sequence

import polars as pl

from grpo_probe.notes import Note, warning
from grpo_probe.probe.table import LostEpisode
from grpo_probe.sim.start import Start


def starts_to_leave_out(lost: Sequence[LostEpisode], rows: pl.DataFrame) -> frozenset[Start]:
    """The starts that never gave a row, unless their task would lose more starts than it keeps."""
    failed = {each.start for each in lost if each.at_reset}
    if not failed:
        return frozenset()
    ran = {Start(*key) for key in rows.select("seed", "task").unique().iter_rows()}
    failed -= ran | {each.start for each in lost if not each.at_reset}
    kept = Counter(start.task for start in ran)
    dropped = Counter(start.task for start in failed)
    return frozenset(start for start in failed if dropped[start.task] <= kept[start.task])


def warnings_about_lost(
    lost: Sequence[LostEpisode], left_out: Collection[Start], task_count: int
) -> list[Note]:
    """Warnings of the starts that are left out, and of the episodes that wait for a resume."""
    warnings = []
    if left_out:
        starts = sorted(left_out, key=lambda start: (str(start.task), start.seed))
        error = next(each.last_line for each in lost if each.start in left_out)
        warnings.append(warning("starts-left-out", starts=starts, error=error))
    if waiting := [each for each in lost if each.start not in left_out]:
        cells = dict.fromkeys(each.cell for each in waiting)
        examples = [each.model_copy(update={"error": each.last_line}) for each in waiting[:3]]
        warnings.append(warning("episodes-lost", *cells, count=len(waiting), examples=examples))
        tasks = sorted({str(each.task) for each in waiting})
        if len(tasks) < task_count:
            warnings.append(warning("tasks-lose-episodes", tasks=tasks))
    return warnings
