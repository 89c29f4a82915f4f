"""Let the episodes of a wave share their backward passes, if the head is small.

As in a rollout, the batch's shape and an episode's place in it follow from that episode alone, so
its vector does not depend on the others.
"""

from collections.abc import Mapping

import numpy as np
import torch

from grpo_probe.arrays import Array
from grpo_probe.policies.episode_gradients import EpisodeGradients, UnsuitedHeadError
from grpo_probe.policies.gradients import GradientSample
from grpo_probe.policies.sampling import SampledHead
from grpo_probe.probe.methods import METHODS, with_gradient
from grpo_probe.probe.plan.collection import VectorRecipe
from grpo_probe.probe.rollout.call_buffer import CallBuffer
from grpo_probe.probe.rollout.episode import Episode
from grpo_probe.probe.rollout.lanes import first_in_each_slot, rows_by_slot
from grpo_probe.probe.rollout.read_objective import CallBatch, read_objective

_CALLS_ROUNDED_TO = 8  # so that episodes of about one length have the same shape

Vectors = dict[str, Array]  # by read


class SharedPasses:
    """An episode that it gives no vector takes a pass of its own, which reports any error."""

    def __init__(self, head: SampledHead, recipe: VectorRecipe, gradient: GradientSample) -> None:
        self._head, self._gradient, self._width = head, gradient, recipe.episodes_at_once
        self._reads = {name: recipe.reads[name] for name in with_gradient(recipe.reads)}
        self._suits_head: bool | None = None  # None until it has been tried

    def vectors(self, episodes: Mapping[int, Episode], held: CallBuffer) -> dict[int, Vectors]:
        """By seat, for the calls that these episodes hold."""
        seats = np.array([seat for seat in episodes if held.counts[seat]], int)
        places = np.array([episodes[seat].job.slot(self._width) for seat in seats.tolist()], int)
        lengths = _CALLS_ROUNDED_TO * -(-held.counts[seats] // _CALLS_ROUNDED_TO)
        found: dict[int, Vectors] = {}
        for length in np.unique(lengths).tolist():
            left = np.flatnonzero(lengths == length)
            while len(left) and self._suits_head is not False:
                is_now = first_in_each_slot(places[left])
                found |= self._one_pass(seats[left[is_now]], places[left[is_now]], length, held)
                left = left[~is_now]
        return found

    def _one_pass(
        self, seats: Array, places: Array, length: int, held: CallBuffer
    ) -> dict[int, Vectors]:
        seat_at = seats[rows_by_slot(places, self._width)]
        # (width, length) An episode's last call fills its row, and counts for nothing there.
        counts, positions = held.counts[seat_at, None], np.arange(length)
        calls = held.calls_at(seat_at.repeat(length), np.minimum(positions, counts - 1).ravel())
        batch, gradients = (
            CallBatch(self._head, calls),
            EpisodeGradients(self._gradient, positions < counts),
        )
        try:
            with torch.enable_grad(), gradients:
                by_read = {
                    name: gradients.of_sums(read_objective(METHODS[name], coverage, batch))
                    for name, coverage in self._reads.items()
                }
            found = {
                seat: {name: vectors[place] for name, vectors in by_read.items()}
                for seat, place in zip(seats.tolist(), places.tolist(), strict=True)
                if all(np.isfinite(vectors[place]).all() for vectors in by_read.values())
            }
        except Exception as error:
            # Once it has worked, a fault is some episode's, and the others' bits must not change.
            self._suits_head = bool(self._suits_head) and not isinstance(error, UnsuitedHeadError)
            return {}
        self._suits_head = True
        return found
