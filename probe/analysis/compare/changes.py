"""Compare one evaluation with its baseline, overall and in each task."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from grpo_probe.errors import InputError, first_few
from grpo_probe.notes import Note, warning
from grpo_probe.probe.analysis.compare.differences import (
    TAIL,
    DifferenceEstimate,
    Rewards,
    Starts,
    estimate,
    task_weights,
)
from grpo_probe.probe.analysis.compare.results import (
    Cause,
    Design,
    DifferenceFinding,
    EvaluationComparison,
    MeanDifference,
)
from grpo_probe.probe.analysis.measure.strata import Strata
from grpo_probe.text import shorten

RATE_MARGIN = 0.05
MOST_TASKS = 1_000
_RATE = Rewards(0, 1, is_two_valued=True)
_MOSTLY_SHARED = 0.8
_BOTH_ENDS_POWER = 0.9  # either end of an interval may pass the margin
_MOST_EPISODES = 1e9
_FIRST, _SECOND = pl.col("first").is_not_null(), pl.col("second").is_not_null()


@dataclass(frozen=True)
class Criteria:
    """What a finding goes by."""

    rewards: Rewards
    margin: float | None
    tail: float  # of the interval that a finding rests on


def compare(
    names: tuple[str, str], first: pl.DataFrame, second: pl.DataFrame, criteria: Criteria
) -> tuple[EvaluationComparison, list[Note]]:
    """`first` is the baseline. Rewards that are not finite are null already."""
    every_start = side_by_side(first, second, "reward")
    starts = _comparable(every_start)
    if starts.is_empty():
        raise _nothing_shared(names, first, second)
    count = starts["task"].n_unique()
    tasks = {}
    if 1 < count <= MOST_TASKS:
        of_task = replace(criteria, tail=criteria.tail / count)
        wholes = every_start.partition_by("task", as_dict=True)
        for key, own in starts.partition_by("task", as_dict=True).items():
            tasks[str(key[0])] = _change(own, wholes[key], of_task)
    success = None
    if not all((rows["reward"] == rows["success"]).all() for rows in (first, second)):
        flags = side_by_side(first, second, "success")
        known = _comparable(flags)
        if not known.is_empty():
            success = _change(known, flags, Criteria(_RATE, RATE_MARGIN, criteria.tail))
    overall = _change(starts, every_start, criteria)
    design: Design = "partly-paired" if overall.paired_starts else "unpaired"
    comparison = EvaluationComparison(
        evaluation=names[1],
        baseline=names[0],
        design="paired" if overall.paired_starts == starts.height else design,
        overall=overall,
        success=success,
        tasks=tasks,
    )
    return comparison, list(_notes(*names, starts, every_start))


def side_by_side(
    first: pl.DataFrame, second: pl.DataFrame, measure: str, start: str = "seed"
) -> pl.DataFrame:
    """A row for each start of either: `first`, `second`, and whether each evaluation tried it."""
    sides = [
        rows.select(
            "task",
            pl.col(start).alias("seed"),
            pl.col(measure).cast(pl.Float64).alias(name),
            pl.lit(True).alias(f"{name}_tried"),
        )
        for name, rows in (("first", first), ("second", second))
    ]
    joined = sides[0].join(sides[1], ["task", "seed"], "full", coalesce=True)
    # Tasks keep the baseline's order, and sums do not depend on the order of the rows.
    order = pl.concat([first["task"], second["task"]]).unique(maintain_order=True)
    return joined.sort(pl.col("task").cast(pl.Enum(order)), "seed")


def _comparable(starts: pl.DataFrame) -> pl.DataFrame:
    """The starts of the shared tasks. If most are shared, the others would only add noise."""
    starts = starts.filter(_FIRST | _SECOND, (_FIRST.any() & _SECOND.any()).over("task"))
    pairs = starts.filter(_FIRST & _SECOND)
    fewest = min(starts["first"].count(), starts["second"].count())
    keeps_tasks = pairs["task"].n_unique() == starts["task"].n_unique()
    return pairs if keeps_tasks and pairs.height >= _MOSTLY_SHARED * fewest else starts


def _as_arrays(starts: pl.DataFrame) -> Starts:
    strata = Strata.of(starts)
    return Starts(strata.task, strata.seed, starts["first"].to_numpy(), starts["second"].to_numpy())


def _change(starts: pl.DataFrame, every_start: pl.DataFrame, criteria: Criteria) -> MeanDifference:
    arrays = _as_arrays(starts)
    found = estimate(arrays, criteria.rewards)
    finding = finding_of(found, criteria)
    interval = found.interval(TAIL)
    at_worst = _at_worst(every_start, criteria.rewards)
    cause: Cause | None = None
    if finding == "unclear":
        cause = "few-episodes" if interval else "no-interval"
    elif any(finding_of(each, criteria) != finding for each in at_worst):
        finding, cause = "unclear", "missing-rewards"
    return MeanDifference(
        baseline_mean=found.first,
        mean=found.second,
        difference=found.mean,
        ci95=interval,
        finding=finding,
        cause=cause,
        baseline_episodes=starts["first"].count(),
        episodes=starts["second"].count(),
        paired_starts=int((~np.isnan(arrays.first + arrays.second)).sum()),
        episodes_to_settle=episodes_to_settle(found, criteria) if cause == "few-episodes" else None,
    )


def finding_of(found: DifferenceEstimate, criteria: Criteria) -> DifferenceFinding:
    """Where the interval lies, against zero and against the margin."""
    interval = found.interval(criteria.tail)
    if interval is None:
        return "unclear"
    low, high = interval
    if low > 0 or high < 0:
        return "higher" if low > 0 else "lower"
    return "same" if criteria.margin and max(-low, high) < criteria.margin else "unclear"


def episodes_to_settle(found: DifferenceEstimate, criteria: Criteria) -> int | None:
    """The fewer of those that would show the difference, and those that would show it is small."""
    size = abs(found.mean)
    room = (criteria.margin or 0) - size
    needs = [math.inf]
    if size > found.error / _MOST_EPISODES:
        needs.append(found.episodes_to_resolve(size, criteria.tail))
    if room > found.error / _MOST_EPISODES:
        needs.append(found.episodes_to_resolve(room, criteria.tail, _BOTH_ENDS_POWER))
    needed = max(min(needs), 1.5 * found.episodes)
    if needed > _MOST_EPISODES:
        return None
    step = 10 ** max(0, int(math.log10(needed)) - 1)  # two digits are more than it deserves
    return int(math.ceil(needed / step) * step)


def _at_worst(every_start: pl.DataFrame, rewards: Rewards) -> Iterator[DifferenceEstimate]:
    """The estimates if the episodes without a reward had all favoured one side, or the other."""
    lacking = [pl.col(f"{side}_tried") & pl.col(side).is_null() for side in ("first", "second")]
    if not every_start.select(pl.any_horizontal(lacking).any()).item():
        return
    for first, second in (rewards.low, rewards.high), (rewards.high, rewards.low):
        filled = every_start.with_columns(
            first=pl.when(lacking[0]).then(first).otherwise("first"),
            second=pl.when(lacking[1]).then(second).otherwise("second"),
        )
        yield estimate(_as_arrays(_comparable(filled)), rewards)


def _notes(
    baseline: str, name: str, starts: pl.DataFrame, every_start: pl.DataFrame
) -> Iterator[Note]:
    arrays = _as_arrays(starts)
    is_paired = not starts["first"].null_count() + starts["second"].null_count()
    if is_paired and np.ptp(arrays.first) and np.array_equal(arrays.first, arrays.second):
        yield warning("identical", name, baseline=baseline)
    is_shared = pl.col("task").is_in(starts["task"].unique().implode())
    if tasks := every_start.filter(~is_shared)["task"].unique(maintain_order=True).to_list():
        yield warning("tasks-left-out", name, baseline=baseline, tasks=tasks)
    is_alone = pl.col("first_tried").is_null() | pl.col("second_tried").is_null()
    left_out = every_start.filter(is_shared, is_alone).height
    if is_paired and left_out:
        yield warning("starts-not-shared", name, baseline=baseline, starts=left_out)
    counts = np.bincount(arrays.task, ~np.isnan(arrays.first))
    if not np.allclose(task_weights(arrays), counts / counts.sum()):
        yield warning("tasks-reweighted", name, baseline=baseline)
    if len(counts) > MOST_TASKS:
        yield warning("too-many-tasks", name, limit=MOST_TASKS)


def _nothing_shared(names: tuple[str, str], *sides: pl.DataFrame) -> InputError:
    held = []
    for name, rows in zip(names, sides, strict=True):
        tasks = rows.drop_nulls("reward")["task"].unique(maintain_order=True)
        listed = first_few((shorten(task or "no named task") for task in tasks), most=2)
        held.append(f"{shorten(name)} has {f'rewards for {listed}' if listed else 'no reward'}")
    return InputError(
        f"There is nothing to compare, since {', and '.join(held)}; give evaluations that have "
        "rewards for a task of the same name."
    )
