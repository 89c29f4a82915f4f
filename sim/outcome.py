"""The simulator's part of a finished episode's row."""

from typing import Any, NamedTuple

import gymnasium as gym

from grpo_probe.arrays import Array, Digest, Observation
from grpo_probe.errors import InputError, suggest
from grpo_probe.sim.action_range import range_measures
from grpo_probe.sim.config import ENDING
from grpo_probe.sim.messages import start_digest
from grpo_probe.sim.scoring import Scoring, finite, measures_in


class EndedEpisode(NamedTuple):
    start: dict[str, object]  # as `start_fields` gave them
    reset_info: dict[str, Any]
    info: dict[str, Any]  # of the last tick
    observation: Observation
    actions: Array  # (ticks, action_dim)
    episode_return: float
    success: bool | None  # at any tick; None if the env never said
    success_at_end: bool | None  # the last tick's own flag; None if that tick had none
    failure: str | None
    digest: str
    action_digest: str
    terminated: bool  # the env ended it, and no time limit did


def start_fields(observation: Observation, state: Array, is_solved: bool) -> dict[str, object]:
    """The fields of a row that are known at the reset."""
    fields: dict[str, object] = {
        "start_digest": start_digest(observation, state),
        "start_state_digest": Digest().add(state).text() if state.size else None,
    }
    return fields | ({"solved_at_reset": True} if is_solved else {})


def outcome_of(
    ending: EndedEpisode, env: str, scoring: Scoring, diagnostics: Any, space: gym.spaces.Box
) -> dict[str, Any]:
    """An episode's outcome: all the fields of its row that do not come from the policy."""
    trace, failure = (diagnostics or {}).get("trace") or {}, ending.failure
    measures = measures_in(ending.reset_info | ending.info, trace.get("column"))
    absent = [trace[key] for key in ("column", "last") if trace and trace[key] not in measures]
    if absent and failure is None:
        raise InputError(
            f"env: the trace of {env} uses {absent[0]!r}, which its last info does not hold; "
            + suggest(absent[0], measures)
        )
    ticks, total = len(ending.actions), finite(ending.episode_return)
    # Some envs signal success only when it happens, so no signal counts as a failure here.
    at_end = ending.success if ending.success_at_end is None else ending.success_at_end
    totals = {"return": total, "success": bool(ending.success), "ticks": ticks}
    totals["success_at_end"] = bool(at_end)
    reward = None if failure else scoring.reward(ending.info | totals, ending.observation)
    if reward is None and failure is None:
        failure = "non-finite reward"
    own = {
        "reward": reward,
        "success": None if failure else ending.success,
        "success_at_end": None if failure else at_end,
        "failure": failure,
        "ticks": ticks,
        **ending.start,
        "digest": ending.digest,
        "action_digest": ending.action_digest,
        "return": total,
        **range_measures(ending.actions, space.low, space.high),
    }
    if failure is None:
        own |= scoring.goal_score(ending.reset_info | ending.info | totals, ending.observation)
    own[ENDING] = {
        "terminated": ending.terminated,
        "action_min": _rounded(ending.actions.min(axis=0)),
        "action_max": _rounded(ending.actions.max(axis=0)),
    }
    return own | {key: value for key, value in measures.items() if key not in own}


def _rounded(values: Array) -> list[float]:
    return [float(f"{each:.4g}") for each in values.tolist()]
