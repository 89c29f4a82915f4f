"""The size of the suggested pilot. With its evaluations, it fits an eighth of the budget."""

import math
from typing import Any, NamedTuple

_SHARE_OF_BUDGET = 1 / 8
_FEWEST_STEPS, _MOST_STEPS = 5, 30
_USUAL_HELD_OUT, _FEWEST_HELD_OUT = 200, 40
_HELD_OUT_SHARE = 1 / 30  # of the pilot's episodes
_CURVE_POINTS = 4  # besides the untrained weights'
# Before, after and at the best weights, each under the sampler and under the usual evaluation.
_HELD_OUT_PASSES = 6


class PilotSize(NamedTuple):
    steps: int
    eval_every: int
    held_out_seeds: int
    episodes: int  # at most, with its evaluations
    is_the_whole_budget: bool = False

    @property
    def flags(self) -> dict[str, Any]:
        return {key: self._asdict()[key] for key in ("steps", "eval_every", "held_out_seeds")}


def pilot_size(budget: int, batch: int, share_watched: float = 0) -> PilotSize:
    """`batch` is the episodes of a step, and `share_watched` the untrained tasks for each trained.

    If too little fits, the budget is small enough to be spent outright.
    """
    allowed = _SHARE_OF_BUDGET * budget
    in_tens = 10 * int(_HELD_OUT_SHARE * allowed / 10)
    usual_held_out = min(_USUAL_HELD_OUT, max(_FEWEST_HELD_OUT, in_tens))

    def size(steps: int, held_out: int) -> PilotSize:
        every = math.ceil(steps / _CURVE_POINTS)
        # Each point of the curve takes half as many starts, under both evaluations.
        passes = _HELD_OUT_PASSES + 4 * share_watched + math.ceil(steps / every) + 1
        # One more batch shows what the last update did.
        return PilotSize(steps, every, held_out, (steps + 1) * batch + math.ceil(passes * held_out))

    for held_out in usual_held_out, _FEWEST_HELD_OUT:
        for steps in range(_MOST_STEPS, _FEWEST_STEPS - 1, -1):
            if size(steps, held_out).episodes <= allowed:
                return size(steps, held_out)
    return size(max(1, budget // batch), usual_held_out)._replace(is_the_whole_budget=True)
