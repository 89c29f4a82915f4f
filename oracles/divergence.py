"""Find the first position where two runs of an episode part ways."""

from typing import Literal, NamedTuple

import numpy as np

from grpo_probe.arrays import Array, holds_pixels, leaves
from grpo_probe.probe.rollout.episode import Episode
from grpo_probe.sim.messages import TimeStep
from grpo_probe.text import shorten


class Divergence(NamedTuple):
    replan: int
    quantity: Literal[
        "state", "observation", "pixels", "text", "noise", "action", "reward", "ending"
    ]
    size: float  # the largest absolute difference
    texts: tuple[str, ...] = ()  # the key of a text that differs, and its two wordings

    def __str__(self) -> str:
        if self.texts:
            return "at replan {}, {} differs ({!r} against {!r})".format(self.replan, *self.texts)
        name = "observation (pixels)" if self.quantity == "pixels" else self.quantity
        by = f"by up to {self.size:.3g}" if np.isfinite(self.size) else "altogether"
        return f"at replan {self.replan}, the {name} differs {by}"


def gap(first: Array | None, second: Array | None) -> float | None:
    """The largest absolute difference, or None if the arrays are the same bit for bit."""
    if first is None or second is None:
        return None if first is second else np.inf
    if first.shape != second.shape:
        return np.inf
    if first.dtype.kind not in "biuf":
        return None if np.array_equal(first, second) else np.inf
    if first.tobytes() == second.tobytes():
        return None
    return float(np.abs(first.astype(float) - second.astype(float)).max())


def first_divergence(first: Episode, second: Episode) -> Divergence | None:
    """Compare two traces in the order of cause and effect, as far as both go."""
    for replan, timesteps in enumerate(zip(first.timesteps, second.timesteps, strict=False)):
        if found := timestep_divergence(*timesteps, replan):
            return found
        if replan < min(first.replans, second.replans):
            ours, theirs = first.chunks[replan], second.chunks[replan]
            noise_gap, action_gap = gap(ours.noise, theirs.noise), gap(ours.actions, theirs.actions)
            if noise_gap is not None:
                return Divergence(replan, "noise", noise_gap)
            if action_gap is not None:
                return Divergence(replan, "action", action_gap)
    return None


def timestep_divergence(first: TimeStep, second: TimeStep, replan: int = 0) -> Divergence | None:
    """The first quantity in which two time steps differ, if there is one."""
    if (first.outcome is None) != (second.outcome is None):
        return Divergence(replan, "ending", np.inf)
    ours, theirs = (
        {} if timestep.observation is None else dict(leaves(timestep.observation))
        for timestep in (first, second)
    )
    size = gap(first.state, second.state)
    if size is not None:
        # Where the simulator's own state is known and agrees, the fault is in observing it.
        hidden, other = first.state[first.observed_size :], second.state[first.observed_size :]
        only_seen = hidden.size > 0 and gap(hidden, other) is None
        return Divergence(replan, "observation" if only_seen else "state", size)
    for path, array in ours.items():
        size = gap(array, theirs.get(path))
        if size is not None:
            if array.dtype.kind in "OSU" and path in theirs:
                wordings = (shorten(each.ravel()[-1], 100) for each in (array, theirs[path]))
                return Divergence(replan, "text", size, (path, *wordings))
            return Divergence(replan, "pixels" if holds_pixels(array) else "observation", size)
    rewards = [
        np.array([timestep.reward, (timestep.outcome or {}).get("reward")], dtype=float)
        for timestep in (first, second)
    ]
    size = gap(*map(np.nan_to_num, rewards))
    if size is not None:
        return Divergence(replan, "reward", size)
    return None
