"""What the model takes for a policy that was not probed."""

from functools import lru_cache

import numpy as np

from grpo_probe.probe.analysis.forecast.starts import USUAL_LEVEL_STD
from grpo_probe.probe.analysis.forecast.summary import ProbeSummary, Spreads, Successes, TaskSummary

_GROUPS, _DRAWS = 120, 8
_NORMAL_LEAD, _NORMAL_MARGIN = 1.42, 0.57  # of the best of 8 normal draws


@lru_cache(64)
def usual_successes(rate: float) -> ProbeSummary:
    """A probe with no read, whose starts differ as usual."""
    from scipy.special import comb, ndtr, ndtri

    ranks = (np.arange(_GROUPS) + 0.5) / _GROUPS
    chances = ndtr(ndtri(rate) * np.hypot(1, USUAL_LEVEL_STD) + USUAL_LEVEL_STD * ndtri(ranks))
    wins = np.arange(_DRAWS + 1)[:, None]
    shares = (comb(_DRAWS, wins) * chances**wins * (1 - chances) ** (_DRAWS - wins)).mean(axis=1)
    counts = np.bincount(np.searchsorted(shares.cumsum(), ranks), minlength=_DRAWS + 1).tolist()
    groups = [(successes, _DRAWS, count) for successes, count in enumerate(counts) if count]
    task = TaskSummary(
        mean=rate,
        room=1 - rate,
        has_ceiling=True,
        starts=Successes(gap=1, groups=groups),
        groups=_GROUPS,
        varied_groups=sum(counts[1:-1]),
    )
    return ProbeSummary(tasks={"": task}, draws=_DRAWS, calls=1)


def usual_spreads(mean: float, std: float) -> ProbeSummary:
    """A probe with no read, whose draws are normal and have no known ceiling."""
    starts = Spreads(bands=[(std, None)], lead=_NORMAL_LEAD, margin=_NORMAL_MARGIN, tied_share=0)
    task = TaskSummary(
        mean=mean,
        room=_NORMAL_LEAD * std,
        has_ceiling=False,
        starts=starts,
        groups=_GROUPS,
        varied_groups=_GROUPS,
    )
    return ProbeSummary(tasks={"": task}, draws=_DRAWS, calls=1)
