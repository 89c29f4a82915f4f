"""The learnability reads: for each cell and method, a finding at a shared error rate."""

import math
from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl

from grpo_probe.arrays import Array, from_bfloat16
from grpo_probe.probe.analysis import statistics
from grpo_probe.probe.analysis.agreement import Agreement, Group, agreement, agreement_within_tasks
from grpo_probe.probe.analysis.groups import Groups
from grpo_probe.probe.analysis.results import Finding, Learnability
from grpo_probe.probe.methods import Method
from grpo_probe.probe.seeds import parse_seeds
from grpo_probe.probe.stages import FULL_LOOK_SEEDS, stage_sizes
from grpo_probe.probe.table import Table, VectorKey, Vectors, vector_key
from grpo_probe.sim.start import Start

ERROR_RATE = 0.025  # of any false "learnable", over all looks, cells and methods together
_Z_OF_CHANCE = 2
_FEWEST_TO_DRAW = 4  # seeds
_FEWEST_SEEDS_FOR_A_MISS = 60
_FEWEST_GROUPS_FOR_A_MISS = 15
FEWEST_STORED_STARTS_FOR_A_MISS = 45  # so that all 50 of a LIBERO task will do


def level_of(table: Table) -> float:
    """The p that a finding must reach: the error rate, divided among all the tests of a run.

    The looks that `--until-sure` would take are counted even without it, since it may follow.
    """
    assert table.frozen is not None
    added = [parse_seeds(each.seeds) for each in table.frozen.amendments if each.seeds]
    collection, seeds = (
        table.collection,
        max(1, len(table.frozen.plan.seeds) - sum(map(len, added))),
    )
    looks = 1 + len(stage_sizes(seeds, max(FULL_LOOK_SEEDS, collection.max_seeds or 0)))
    looks += len(added)
    return ERROR_RATE / (looks * sum(map(len, collection.methods.values())))


def score(z: float, stds: Array) -> float:
    """How far the rewards spread, times how well the groups' updates line up.

    z grows in step with the groups, so z per group compares reads that stopped at different stages.
    It goes as the square of an update's cosine with the shared direction, hence the root.
    """
    return float(stds.mean() * np.sqrt(max(z - _Z_OF_CHANCE, 0) / len(stds)))


def read_learnability(
    table: Table, groups: Mapping[str, Groups], warnings: list[str]
) -> dict[str, dict[Method, Learnability]]:
    """`groups` are those of the plan's seeds and of every finished stage."""
    found: dict[str, dict[Method, Learnability]] = {}
    for name, of_cell in groups.items():
        for method, vectors in table.vectors.get(name, {}).items():
            read, missing = _with_vectors(of_cell, vectors)
            if missing:
                why = table.collection.errors.get(name, {}).get(method, "none was collected")
                warnings.append(
                    f"{name}: {missing} of {of_cell.rows.height} episodes have no {method} vector "
                    f"({why}), and are left out of that read."
                )
            if len(read) >= 2:
                found.setdefault(name, {})[method] = _read(table, read, vectors, level_of(table))
    return found


def looks_at(table: Table, groups: Groups, vectors: Vectors) -> list[Learnability]:
    """The same read on the first eighth, quarter and half of the seeds. It decides nothing."""
    groups, _ = _with_vectors(groups, vectors)
    seeds = groups.rows["seed"].unique().sort()
    counts = sorted({math.ceil(len(seeds) / parts) for parts in (8, 4, 2)})
    earlier = (groups.where(pl.col("seed") <= seeds[n - 1]) for n in counts if n >= _FEWEST_TO_DRAW)
    return [_read(table, each, vectors, ERROR_RATE) for each in earlier]


def _with_vectors(groups: Groups, vectors: Vectors) -> tuple[Groups, int]:
    """The groups of the episodes that have a finite vector, and the number that have none."""
    usable = [key in vectors and _is_finite(vectors[key]) for key in _keys(groups)]
    return groups.where(pl.lit(pl.Series(usable, dtype=pl.Boolean))), usable.count(False)


def is_worth_more_seeds(reads: Iterable[Learnability]) -> bool:
    """Whether a cell has an unsure read, in an env that still gives it new starts."""
    return any(
        read.finding == "unsure"
        and read.seeds < (read.most_seeds or max(_FEWEST_SEEDS_FOR_A_MISS, 4 * read.groups))
        for read in reads
    )


def _keys(groups: Groups) -> list[VectorKey]:
    rows = groups.rows.select("task", "seed", "draw").iter_rows()
    return [vector_key(Start(seed, task), draw) for task, seed, draw in rows]


def _is_finite(vector: Array) -> bool:
    return bool(np.isfinite(from_bfloat16(vector)).all())


def _read(table: Table, groups: Groups, vectors: Vectors, level: float) -> Learnability:
    own = [vectors[key] for key in _keys(groups)]
    deviations, ends = statistics.deviations(groups.rewards, groups.index), groups.sizes.cumsum()
    first_alike = pl.col("index").min().over("group", "action_digest", "reward")
    numbered = groups.rows.with_row_index().select("group", first=first_alike)
    episodes = (
        numbered.select(pl.col("first").rank("dense").over("group") - 1).to_series().to_numpy()
    )
    # Tasks that differ only in a goal or a parameter begin alike at each seed.
    starts = groups.starts.select(
        pl.when(pl.col("task").is_not_null()).then(pl.struct("seed", "start_digest"))
    ).to_series()
    varied = [
        Group(deviations[rows] / std, own[rows], episodes[rows], start and tuple(start.values()))
        for rows, std, start in zip(
            map(slice, ends - groups.sizes, ends), groups.stds, starts, strict=True
        )
        if std > 0
    ]
    by_task = dict[str, list[Group]]()
    for group, task in zip(varied, groups.starts["task"].filter(groups.stds > 0), strict=True):
        by_task.setdefault(task, []).append(group)
    if table.frozen is None or len(table.frozen.plan.tasks) == 1:
        (z, p, null), of_tasks = agreement(varied, level), dict[str, Agreement]()
    else:
        # Tasks may share a direction, or each have its own. The two tests share the error rate.
        within, of_tasks = agreement_within_tasks(by_task, level / 2)
        z, p, null = min(agreement(varied, level / 2), within, key=lambda each: (each.p, -each.z))
        p = min(1.0, 2 * p)
    seeds = groups.rows["seed"].n_unique()
    finding: Finding = "learnable" if p <= level else "unsure"
    if p > level and _rules_out(table, groups, is_flat=not varied):
        finding = "not-detected"
    return Learnability(
        groups=len(groups),
        varied_groups=len(varied),
        seeds=seeds,
        most_seeds=table.frozen.most_seeds if table.frozen else None,
        episodes=groups.rows.height,
        z=z,
        p=p,
        null_z95=null,
        finding=finding,
        score=score(z, groups.stds),
        task_z={task: each.z for task, each in of_tasks.items()},
        learnable_tasks=[task for task, each in of_tasks.items() if 2 * each.p <= level],
    )


def _rules_out(table: Table, groups: Groups, is_flat: bool) -> bool:
    """Whether enough was looked at for a miss to mean something."""
    # Each task may need a direction of its own, so more tasks do not stand in for more seeds.
    tasks = groups.rows["task"].n_unique()
    has_starts = len(groups) >= _FEWEST_GROUPS_FOR_A_MISS * tasks
    if is_flat:  # every advantage is zero
        return has_starts or groups.have_identical_actions
    wanted = max(_FEWEST_SEEDS_FOR_A_MISS, table.collection.max_seeds or FULL_LOOK_SEEDS)
    if stored := table.frozen and table.frozen.most_seeds:
        wanted = min(wanted, max(stored, FEWEST_STORED_STARTS_FOR_A_MISS))
    # A few seeds may have dropped out, since their episodes broke.
    return has_starts and groups.every_row["seed"].n_unique() >= 0.9 * wanted
