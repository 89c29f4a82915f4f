"""The learnability reads: for each cell and method, a finding at a shared error rate."""

import itertools
import math
from collections.abc import Mapping
from statistics import NormalDist
from typing import Any

import numpy as np
import polars as pl

from grpo_probe.arrays import Array, from_bfloat16
from grpo_probe.notes import Note, reason
from grpo_probe.probe.analysis.measure import statistics
from grpo_probe.probe.analysis.measure.groups import Groups
from grpo_probe.probe.analysis.results import Finding, Learnability
from grpo_probe.probe.analysis.signal.agreement import Agreement, Group, agreement
from grpo_probe.probe.analysis.signal.findings import FEWEST_SEEDS_FOR_A_MISS
from grpo_probe.probe.analysis.signal.task_agreement import between_tasks, within_tasks
from grpo_probe.probe.analysis.signal.vector_faults import blind_spot, is_finite, why_missing
from grpo_probe.probe.plan.collection import FULL_LOOK_SEEDS, stage_sizes
from grpo_probe.probe.plan.seeds import parse_seeds
from grpo_probe.probe.table import Table, VectorKey, Vectors, vector_key
from grpo_probe.sim.start import Start

ERROR_RATE = 0.025  # of any false "learnable", over all looks, cells and methods together
_Z_OF_CHANCE = 2
_FEWEST_TO_DRAW = 4  # seeds
_FEWEST_GROUPS_FOR_A_MISS = 15
_FEWEST_STORED_STARTS_FOR_A_MISS = 45  # so that all 50 of a LIBERO task will do
_MOST_MISSING = 0.1  # of the episodes; with more, a read is not worth adding seeds to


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
    table: Table, groups: Mapping[str, Groups], share: float = 1.0
) -> dict[str, dict[str, Learnability]]:
    """`groups` are of every seed that ran. `share` scales the error rate."""
    return {
        cell: {m: _read_with_its_cause(table, cell, m, own, share) for m in table.vectors[cell]}
        for cell, own in groups.items()
        if cell in table.vectors and len(own) >= 2
    }


def that_decide(
    table: Table, learnability: Mapping[str, Mapping[str, Learnability]]
) -> dict[str, dict[str, Learnability]]:
    """The reads that the forecast and the advice go by."""
    return {
        cell: {m: read for m, read in reads.items() if (cell, m) not in table.reads_that_only_hint}
        for cell, reads in learnability.items()
    }


def looks_at(table: Table, groups: Groups, vectors: Vectors) -> list[Learnability]:
    """The same read on the first eighth, quarter and half of the seeds. It decides nothing."""
    groups, _ = with_vectors(groups, vectors)
    seeds = groups.rows["seed"].unique().sort()
    counts = sorted({math.ceil(len(seeds) / parts) for parts in (8, 4, 2)})
    earlier = (groups.where(pl.col("seed") <= seeds[n - 1]) for n in counts if n >= _FEWEST_TO_DRAW)
    return [_read(table, each, vectors, ERROR_RATE, judges_tasks=False) for each in earlier]


def _read_with_its_cause(
    table: Table, cell: str, method: str, groups: Groups, share: float
) -> Learnability:
    """A read that lacks any vector that it needs is unsure, whatever the others show."""
    vectors = table.vectors[cell][method]
    usable, missing = with_vectors(groups, vectors)
    read = _read(table, usable, vectors, share * level_of(table))
    needed = list(itertools.compress(keys_of(groups), groups.stds[groups.index] > 0))
    cause: Note | None = None
    so_far: Finding | None = read.finding
    if missing:
        are_few = missing <= _MOST_MISSING * len(needed)
        cause = why_missing(table, cell, method, missing, are_few)
        so_far = read.finding if are_few else None
    elif needed and not any(from_bfloat16(vectors[key]).any() for key in needed):
        cause, so_far = reason("read-empty", cell, method=method), None
    elif needed and read.finding == "not-detected":
        cause = blind_spot(table, cell, method)
    if cause is None:
        return read
    return read.model_copy(update={"finding": "unsure", "cause": cause, "so_far": so_far})


def with_vectors(groups: Groups, vectors: Vectors, needs_all: bool = False) -> tuple[Groups, int]:
    """The groups without the episodes that lack a vector, and the number of those.

    A group whose rewards are all the same has no update, and needs none unless `needs_all`.
    """
    if not groups:
        return groups, 0
    rows = zip(keys_of(groups), (groups.stds[groups.index] > 0) | needs_all, strict=True)
    usable = [not needs or (key in vectors and is_finite(vectors[key])) for key, needs in rows]
    if all(usable):
        return groups, 0
    return groups.where(pl.lit(pl.Series(usable, dtype=pl.Boolean))), usable.count(False)


def keys_of(groups: Groups) -> list[VectorKey]:
    rows = groups.rows.select("task", "seed", "draw").iter_rows()
    return [vector_key(Start(seed, task), draw) for task, seed, draw in rows]


def _varied_by_task(groups: Groups, vectors: Vectors) -> dict[str, list[Group]]:
    if not groups:
        return {}
    keys, by_task = keys_of(groups), dict[str, list[Group]]()
    deviations, ends = statistics.deviations(groups.rewards, groups.index), groups.sizes.cumsum()
    first_alike = pl.col("index").min().over("group", "action_digest", "reward")
    numbered = groups.rows.with_row_index().select("group", first=first_alike)
    episodes = (
        numbered.select(pl.col("first").rank("dense").over("group") - 1).to_series().to_numpy()
    )
    slices = map(slice, ends - groups.sizes, ends)
    for rows, std, (task, *start) in zip(slices, groups.stds, groups.starts.rows(), strict=True):
        if std > 0:
            # Tasks that differ only in a goal or a parameter begin alike at each seed.
            alike, own = None if task is None else tuple(start), [vectors[k] for k in keys[rows]]
            group = Group(deviations[rows] / std, own, episodes[rows], alike)
            by_task.setdefault(task, []).append(group)
    return by_task


def _read(
    table: Table, groups: Groups, vectors: Vectors, level: float, judges_tasks: bool = True
) -> Learnability:
    by_task, of_tasks = _varied_by_task(groups, vectors), dict[str, Any]()
    varied = [group for of_task in by_task.values() for group in of_task]
    if table.frozen is None or len(table.frozen.plan.tasks) == 1:
        z, p, null, _ = shared = agreement(varied, level)
    else:
        # Tasks may share a direction, or each have its own. The two tests share the error rate.
        shared, (best, own) = agreement(varied, level / 2), within_tasks(by_task, level / 2)
        z, p, null, _ = min(shared, best, key=lambda each: (each.p, -each.z))
        p = min(1.0, 2 * p)
        of_tasks = {"task_z": {task: each.z for task, each in own.items()}}
        of_tasks["is_shared"] = 2 * shared.p <= level
        if judges_tasks and p <= level:
            of_tasks |= _of_learnable_tasks(by_task, own, level)
    finding: Finding = "learnable" if p <= level else "unsure"
    if p > level and groups and _rules_out(table, groups, is_flat=not varied):
        finding = "not-detected"
    return Learnability(
        groups=len(groups),
        varied_groups=len(varied),
        seeds=groups.rows["seed"].n_unique(),
        most_seeds=table.frozen.most_seeds if table.frozen else None,
        episodes=groups.rows.height,
        z=z,
        p=p,
        null_z95=null,
        cosine=shared.cosine_error and shared.z * shared.cosine_error,
        cosine_error=shared.cosine_error,
        finding=finding,
        score=score(z, groups.stds) if groups else 0.0,
        **of_tasks,
    )


def _of_learnable_tasks(
    by_task: Mapping[str, list[Group]], own: Mapping[str, Agreement], level: float
) -> dict[str, Any]:
    """A task's updates may agree with each other, or with the rest. Each gets half the level."""
    with_the_rest, pair_z = between_tasks(by_task, level / 2)
    learnable = [
        task
        for task in by_task
        if any(task in test and 2 * test[task].p <= level for test in (own, with_the_rest))
    ]
    pairs = {pair: z for pair, z in pair_z.items() if not set(pair).isdisjoint(learnable)}
    highest_z = NormalDist().inv_cdf(ERROR_RATE / max(len(pairs), 1))
    opposed = sorted((pair for pair, z in pairs.items() if z <= highest_z), key=pairs.__getitem__)
    return {"learnable_tasks": learnable, "opposed_tasks": opposed}


def _rules_out(table: Table, groups: Groups, is_flat: bool) -> bool:
    """Whether enough was looked at for a miss to mean something."""
    # Each task may need a direction of its own, so more tasks do not stand in for more seeds.
    tasks = groups.rows["task"].n_unique()
    has_starts = len(groups) >= _FEWEST_GROUPS_FOR_A_MISS * tasks
    if is_flat and not groups.have_yet_to_succeed:  # every advantage is zero
        return has_starts or groups.have_identical_actions
    wanted = max(FEWEST_SEEDS_FOR_A_MISS, table.collection.max_seeds or FULL_LOOK_SEEDS)
    if stored := table.frozen and table.frozen.most_seeds:
        wanted = min(wanted, max(stored, _FEWEST_STORED_STARTS_FOR_A_MISS))
    # A few seeds may have dropped out, since their episodes broke.
    tried = {*groups.every_row["seed"].unique(), *(start.seed for start in table.left_out)}
    return has_starts and len(tried) >= 0.9 * wanted
