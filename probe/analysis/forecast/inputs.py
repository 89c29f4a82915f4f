"""From a cell's groups and its read to the summary that the model takes."""

import math

import numpy as np

from grpo_probe.arrays import Array
from grpo_probe.probe.analysis.forecast.summary import (
    ProbeSummary,
    Signal,
    Spreads,
    Successes,
    TaskSummary,
)
from grpo_probe.probe.analysis.measure import statistics
from grpo_probe.probe.analysis.measure.ceilings import CEILING
from grpo_probe.probe.analysis.measure.groups import Groups
from grpo_probe.probe.analysis.results import Learnability
from grpo_probe.probe.plan.env_kwargs import MAX_TASKS

Ends = tuple[float, float]  # the two values of a binary reward
_BANDS = 8
_USUAL_DRAWS = 8
_TIED_WITHIN = 1e-4  # of a group's std; a constant that was added may have rounded a tie apart


def summarise(
    groups: Groups, ends: Ends | None, read: Learnability | None, trained_on: Groups
) -> ProbeSummary:
    """The summary of the measure of `groups`, when the training is on that of `trained_on`."""
    gap = ends[1] - ends[0] if ends else _gap_of_success(groups)
    own, theirs = {"": groups}, {"": trained_on}
    if 1 < groups.rows["task"].n_unique() <= MAX_TASKS:
        own, theirs = groups.by_task(), trained_on.by_task()
    tasks = {}
    for name, part in own.items():
        task = _summarise_task(part, ends, gap, theirs.get(name, part))
        tasks[name] = _with_signal(task, name, read, len(own))
    calls = groups.rows.select("replans").mean().item()
    return ProbeSummary(tasks=tasks, draws=groups.draws, calls=max(1.0, calls or 1.0))


def _summarise_task(
    groups: Groups, ends: Ends | None, gap: float | None, trained_on: Groups
) -> TaskSummary:
    rooms = _rooms_under_the_ceiling(groups)
    starts: Successes | Spreads | None = None
    if gap is not None:
        succeeded = groups.rewards == ends[1] if ends else groups.rows["success"].to_numpy()
        successes = np.bincount(groups.index, succeeded).astype(int)
        room = gap * (1 - (successes / groups.sizes).mean())
        # A known ceiling may lie above the two values that were seen.
        if rooms is None or rooms.mean() <= room + _TIED_WITHIN * gap:
            pairs, counts = np.unique([successes, groups.sizes], axis=1, return_counts=True)
            starts = Successes(gap=gap, groups=np.vstack([pairs, counts]).T.tolist())
    if starts is None:
        starts = _spreads(groups, rooms)
        room = starts.lead * sum(std for std, _ in starts.bands) if rooms is None else rooms.mean()
    return TaskSummary(
        mean=groups.means.mean(),
        room=room,
        has_ceiling=isinstance(starts, Successes) or rooms is not None,
        starts=starts,
        groups=len(trained_on),
        varied_groups=int((trained_on.stds > 0).sum()),
        can_vary=not trained_on.have_identical_actions or bool(trained_on.stds.any()),
        usual_lead=_usual_lead(groups.costs),
    )


def _gap_of_success(groups: Groups) -> float | None:
    """What a success pays, if nothing else makes a difference within a start."""
    if groups.rows["success"].null_count():
        return None
    success = statistics.deviations(groups.rows["success"].to_numpy().astype(float), groups.index)
    reward = statistics.deviations(groups.rewards, groups.index)
    gap = float(reward @ success / (success @ success)) if success.any() else 0.0
    is_all = gap > 0 and np.allclose(reward, gap * success, rtol=0, atol=_TIED_WITHIN * gap)
    return gap if is_all else None


def _rooms_under_the_ceiling(groups: Groups) -> Array | None:
    """(groups,), if every episode's ceiling is known."""
    if CEILING not in groups.rows or groups.rows[CEILING].null_count():
        return None
    ceilings = statistics.group_means(groups.rows[CEILING].to_numpy(), groups.index)
    return np.asarray(np.maximum(ceilings - groups.means, 0))


def _spreads(groups: Groups, rooms: Array | None) -> Spreads:
    stds = statistics.group_stds(groups.rewards, groups.index, 1)
    bands: list[tuple[float, float | None]] = [(float(stds.mean()), None)]
    if rooms is not None:
        # Starts that would meet their ceilings at about the same shift can be taken together.
        order = np.argsort(np.arctan2(rooms, stds), kind="stable")
        parts = np.array_split(order, min(_BANDS, len(order)))
        bands = [(stds[n].sum() / len(stds), rooms[n].sum() / len(stds)) for n in parts]
    if not stds.any():
        return Spreads(bands=bands, lead=0, margin=0, tied_share=0)
    ranked = groups.rewards[np.lexsort((groups.rewards, groups.index))]
    deviations, last_rows = ranked - groups.means[groups.index], groups.sizes.cumsum() - 1
    best, second = _chances_of_leading(groups)
    is_tied = ranked[last_rows] - ranked[last_rows - 1] <= _TIED_WITHIN * stds
    return Spreads(
        bands=bands,
        lead=max(0, deviations @ best / stds.sum()),
        margin=max(0, deviations @ (best - second) / stds.sum()),
        tied_share=is_tied[stds > 0].mean(),
    )


def _chances_of_leading(groups: Groups) -> tuple[Array, Array]:
    """(rows,), from worst to best in each group: of being the best of 8 of it, and the second.

    So a larger group, whose best lies further out, gives the same figures.
    """
    from scipy.special import comb

    size = groups.sizes[groups.index]
    below = np.arange(len(size)) - (groups.sizes.cumsum() - groups.sizes)[groups.index]
    picked = np.minimum(size, _USUAL_DRAWS)
    ways = comb(size, picked)
    return comb(below, picked - 1) / ways, comb(below, picked - 2) * (size - 1 - below) / ways


def _usual_lead(costs: Array) -> tuple[float, float] | None:
    if not len(costs):
        return None
    return -float(costs.mean()), float(costs.std()) / math.sqrt(len(costs))


def _with_signal(
    task: TaskSummary, name: str, read: Learnability | None, tasks: int
) -> TaskSummary:
    """A task that goes with the rest learns from every group, and any other from its own alone."""
    signal, kept = None, tasks**-0.5
    is_blind = read is not None and read.cause is not None and read.finding != "learnable"
    if read is not None and read.cosine is not None and read.cosine_error and not is_blind:
        z, error, groups = read.cosine / read.cosine_error, read.cosine_error, read.varied_groups
        if tasks == 1 or (read.is_shared and name in read.learnable_tasks):
            signal, kept = Signal(z=z, cosine_error=error, varied_groups=groups), 1.0
        elif task.varied_groups > 1:
            error *= groups / task.varied_groups
            z = read.task_z.get(name, 0.0)
            signal = Signal(z=z, cosine_error=error, varied_groups=task.varied_groups)
    return task.model_copy(update={"signal": signal, "signal_kept": kept})
