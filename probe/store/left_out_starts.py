"""Starts that the env cannot be reset to. A run goes on without them.

A reset fails before the policy acts, so leaving its start out favours no draw and no cell. An
episode that is lost later may be lost for what the policy did, so its cell waits for it.
"""

from collections import Counter
from collections.abc import Collection, Sequence

import polars as pl

from grpo_probe.errors import first_few
from grpo_probe.probe.table import LostEpisode
from grpo_probe.sim.start import Start
from grpo_probe.text import counted


def starts_to_leave_out(lost: Sequence[LostEpisode], rows: pl.DataFrame) -> frozenset[Start]:
    """Those that never gave a row. A task that loses more starts than it keeps is broken."""
    if not (failed := {each.start for each in lost if each.at_reset}):
        return frozenset()
    ran = {Start(*key) for key in rows.select("seed", "task").unique().iter_rows()}
    failed -= ran | {each.start for each in lost if not each.at_reset}
    kept, dropped = (Counter(start.task for start in each) for each in (ran, failed))
    return frozenset(start for start in failed if dropped[start.task] <= kept[start.task])


def warnings_about_lost(
    lost: Sequence[LostEpisode], left_out: Collection[Start], tasks: int
) -> list[str]:
    said, waiting = [], [each for each in lost if each.start not in left_out]
    if left_out:
        names = sorted(left_out, key=lambda start: (str(start.task), start.seed))
        cause = next(each for each in lost if each.start in left_out).last_line
        said.append(
            f"The env could not be reset to {counted(len(names), 'start')}, which every figure "
            f"leaves out: {first_few(names, most=8)} ({cause}). A resume tries again."
        )
    if waiting:
        said.append(
            f"{len(waiting)} episodes were lost, and their cells wait for a resume: "
            f"{first_few(waiting, most=3)}. If it loses them too, give --seeds without theirs, "
            "and another --out."
        )
        if len(broken := {each.task for each in waiting}) < tasks:
            said.append(
                f"If the task {first_few(sorted(map(str, broken)))} cannot be mended, leave it out "
                "of --suite, and give another --out."
            )
    return said
