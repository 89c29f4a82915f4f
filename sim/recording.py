"""Record episodes as they run, and make the simulator's part of their rows when they end."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from grpo_probe.arrays import Array, Digest, Observation, leaves
from grpo_probe.errors import InputError, suggest
from grpo_probe.sim.action_range import range_measures
from grpo_probe.sim.config import ENDING, EnvConfig
from grpo_probe.sim.messages import start_digest
from grpo_probe.sim.scoring import NO_SIGNAL, Scoring, finite, measures_in

MAX_TICKS = 1_000_000
_MAX_TICKS_OF_ALL_SLOTS = 50_000_000  # their actions would fill the memory
_FIRST_ROOM_TICKS = 64


class EnvRules(NamedTuple):
    """How the episodes of one env are limited and scored."""

    config: EnvConfig
    scoring: Scoring
    space: gym.spaces.Box
    diagnostics: Any
    max_ticks: float  # the plan's limit, which may be infinite


class FirstTick(NamedTuple):
    observation: Observation
    state: Array
    info: dict[str, Any]


class LastTick(NamedTuple):
    observation: Observation
    info: dict[str, Any]
    terminated: bool  # the env ended it, and no time limit did
    failure: str | None
    digest: str  # of all that its source can see of the episode


class Recording:
    """Episodes that began together, one in each slot. A worker's env is a single slot."""

    def __init__(self, rules: EnvRules, count: int, firsts: Mapping[int, FirstTick]) -> None:
        """`firsts` is by slot, of which there are `count`."""
        self._rules, space = rules, rules.space
        self.ticks = 0
        # (ticks, slots, action_dim) A chunk is written before it runs.
        self.actions = np.zeros((_FIRST_ROOM_TICKS, count, *space.shape), space.dtype)
        self.returns = np.zeros(count)
        # Each is 1, 0 or NO_SIGNAL: the best that any tick has said, and what the last one said.
        self._success, self._success_now = np.full((2, count), NO_SIGNAL)
        self._reset_infos = {slot: dict(first.info) for slot, first in firsts.items()}
        self._starts = {slot: self._start_fields(first) for slot, first in firsts.items()}
        # A range centred on zero is taken for velocities, forces or deltas; any other for targets.
        self._first_targets = None
        if not np.array_equal(space.low, -space.high):
            self._first_targets = {n: _pose(space, each.observation) for n, each in firsts.items()}

    def _start_fields(self, first: FirstTick) -> dict[str, object]:
        fields: dict[str, object] = {
            "start_digest": start_digest(first.observation, first.state),
            "start_state_digest": Digest().add(first.state).text() if first.state.size else None,
        }
        if self._rules.scoring.is_solved_at_reset(first.info):
            fields["solved_at_reset"] = True
        return fields

    def write_chunks(self, slots: Array | int, actions: Array) -> None:
        """Note the (ticks, slots, action_dim) actions that these slots take next."""
        most = min(MAX_TICKS, _MAX_TICKS_OF_ALL_SLOTS // len(self.returns))
        if self.ticks > most and self._rules.max_ticks == math.inf:
            raise InputError(
                f"env: {self._rules.config.env} ran {most:,} ticks without ending an episode; "
                "give --max-ticks."
            )
        end = self.ticks + len(actions)
        while end > len(self.actions):
            self.actions = np.concatenate([self.actions, np.zeros_like(self.actions)])
        with np.errstate(over="ignore"):
            self.actions[self.ticks : end, slots] = actions

    def hold_action(self, slot: int) -> Array:
        """The action that keeps the robot still."""
        if self._first_targets is None:
            return np.zeros(self._rules.space.shape)
        if self.ticks:
            return np.asarray(self.actions[self.ticks - 1, slot])
        return self._first_targets[slot]

    def note_success(self, slots: Array | int, signals: Array | int) -> None:
        """Note what a tick says of these slots' success: 1, 0 or NO_SIGNAL."""
        self._success_now[slots] = signals
        np.maximum(self._success, self._success_now, out=self._success)

    def outcomes(self, slots: Sequence[int], lasts: Sequence[LastTick]) -> list[dict[str, Any]]:
        """For episodes that have just ended: all the fields of their rows but the policy's."""
        actions = np.ascontiguousarray(self.actions[: self.ticks, slots].swapaxes(0, 1))
        ranges = range_measures(actions, self._rules.space.low, self._rules.space.high)
        lowest, highest = actions.min(axis=1).tolist(), actions.max(axis=1).tolist()
        outcomes = []
        for row, (slot, last) in enumerate(zip(slots, lasts, strict=True)):
            of_actions: dict[str, Any] = {"action_digest": Digest().add(actions[row]).text()}
            of_actions |= {"return": finite(self.returns.item(slot)), **ranges[row]}
            ending = {"action_min": _rounded(lowest[row]), "action_max": _rounded(highest[row])}
            outcome = self._outcome(slot, last, of_actions)
            outcomes.append(outcome | {ENDING: {"terminated": last.terminated, **ending}})
        return outcomes

    def _outcome(self, slot: int, last: LastTick, of_actions: dict[str, Any]) -> dict[str, Any]:
        scoring, failure = self._rules.scoring, last.failure
        every_info = self._reset_infos[slot] | last.info
        measures = self._measures(every_info, is_broken=failure is not None)
        success, at_end = _flag(self._success.item(slot)), _flag(self._success_now.item(slot))
        if at_end is None:
            at_end = success
        # Some envs signal success only when it happens, so no signal counts as a failure here.
        totals = {"return": of_actions["return"], "success": bool(success), "ticks": self.ticks}
        totals["success_at_end"] = bool(at_end)
        reward = None if failure else scoring.reward(last.info | totals, last.observation)
        if reward is None and failure is None:
            failure = "non-finite reward"
        own = {
            "reward": reward,
            "success": None if failure else success,
            "success_at_end": None if failure else at_end,
            "failure": failure,
            "ticks": self.ticks,
            **self._starts[slot],
            "digest": last.digest,
            **of_actions,
        }
        if failure is None:
            own |= scoring.goal_score(every_info | totals, last.observation)
        return own | {key: value for key, value in measures.items() if key not in own}

    def _measures(self, info: dict[str, Any], is_broken: bool) -> dict[str, Any]:
        trace = (self._rules.diagnostics or {}).get("trace") or {}
        measures = measures_in(info, trace.get("column"))
        absent = [trace[key] for key in ("column", "last") if trace and trace[key] not in measures]
        if absent and not is_broken:
            raise InputError(
                f"env: the trace of {self._rules.config.env} uses {absent[0]!r}, which its last "
                f"info does not hold; {suggest(absent[0], measures)}"
            )
        return measures


def _pose(space: gym.spaces.Box, observation: Observation) -> Array:
    """The target that keeps the robot where it begins, or else the middle of the range."""
    named = dict(leaves(observation))
    position = named.get("agent_pos", named.get("observation.state"))
    if position is not None and position.shape == space.shape:
        return position.copy()
    return np.asarray(np.nan_to_num(space.low / 2 + space.high / 2, posinf=0, neginf=0))


def _flag(signal: int) -> bool | None:
    return None if signal == NO_SIGNAL else bool(signal)


def _rounded(values: list[float]) -> list[float]:
    return [float(f"{each:.4g}") for each in values]
