"""Run one episode at a time in any Gymnasium env, a chunk of actions at a time."""

import contextlib
from collections import deque
from importlib.metadata import PackageNotFoundError, version
from typing import Any, NamedTuple, cast

import gymnasium as gym
import numpy as np

from grpo_probe.arrays import Array, Digest, Observation, each_leaf, is_image, leaves, take
from grpo_probe.sim.config import METADATA_KEY, EnvConfig, EnvInfo
from grpo_probe.sim.lerobot_envs import step_limit
from grpo_probe.sim.loading import describe_env, make_env
from grpo_probe.sim.messages import TimeStep, observed_state
from grpo_probe.sim.physics import NON_FINITE_ACTION, is_mujoco_data, physics_failure
from grpo_probe.sim.protocols import RunsChunks
from grpo_probe.sim.recording import EnvRules, FirstTick, LastTick, Recording
from grpo_probe.sim.rendering import working_backend
from grpo_probe.sim.robosuite_contexts import keep_contexts_apart
from grpo_probe.sim.scoring import Scoring
from grpo_probe.sim.view import PLAIN_VIEW, View

_SLOT = 0  # the only one of its recordings


class _Stepped(NamedTuple):
    """How some ticks ended."""

    observation: Observation
    ticks: int
    reward: float
    terminated: bool
    truncated: bool


class Simulator:
    """Holds one env, and scores and hashes each episode that runs in it."""

    def __init__(self, config: EnvConfig, task: str | None = None) -> None:
        self.env, self.task = make_env(config.for_task(task)), task
        self._config = config
        self._space = cast(gym.spaces.Box, self.env.action_space)
        # A wrapper or a subclass may have changed `step`, and a success signal of the user's
        # must see every tick. Either rules out running a chunk in one call.
        self._chunked: RunsChunks | None = None
        has_own_chunks = "step_chunk" in vars(type(self.env))
        if has_own_chunks and isinstance(self.env, RunsChunks) and not config.success:
            self._chunked = self.env
        # In other envs, `failure` may only mean that the task was not solved.
        self._info_names_failures = isinstance(self.env.unwrapped, RunsChunks)
        self._scoring = Scoring(config)
        self._rate = _ticks_per_second(self.env)
        self._max_ticks = config.most_ticks(self._rate)
        diagnostics = self.env.metadata.get(METADATA_KEY)
        self._rules = EnvRules(config, self._scoring, self._space, diagnostics, self._max_ticks)

    def env_info(self) -> EnvInfo:
        provenance = {}
        package = type(self.env.unwrapped).__module__.partition(".")[0]
        with contextlib.suppress(PackageNotFoundError):
            provenance[package.replace("_", "-")] = version(package)
        example = self.env.observation_space.sample()
        if any(is_image(array) for _, array in leaves(example)) and self._config.may_render:
            provenance["renderer"] = str(working_backend())
        return describe_env(
            self._config,
            self.env.metadata,
            self._space,
            example,
            ticks_per_second=self._rate,
            own_limit=(self.env.spec and self.env.spec.max_episode_steps) or step_limit(self.env),
            instruction=self._instruction(),
            stored_starts=self._stored_starts(),
            provenance=provenance,
        )

    def _instruction(self) -> str | None:
        if not self.env.has_wrapper_attr("task_description"):
            return None
        return str(self.env.get_wrapper_attr("task_description"))

    def _stored_starts(self) -> int | None:
        if not self.env.has_wrapper_attr("stored_starts"):
            return None
        count = self.env.get_wrapper_attr("stored_starts")
        return int(count) if isinstance(count, int | np.integer) and count > 0 else None

    def close(self) -> None:
        self.env.close()

    def reset(self, seed: int, view: View = PLAIN_VIEW) -> TimeStep:
        observation, info = self.env.reset(seed=seed)
        keep_contexts_apart()  # only now, since some envs load robosuite at their first reset
        observation = self._with_pictures(observation)
        self._view = view
        self._recent = deque([_as_batch(observation)] * (view.history or 1), view.history or 1)
        self._failure: str | None = None
        self._info: dict[str, Any] = info
        self._digest, self._terminated = Digest(), False
        state = self._state(observation)
        self._recording = Recording(self._rules, 1, {_SLOT: FirstTick(observation, state, info)})
        return TimeStep(self._shown(), state, 0.0, None, self._observed_size)

    def advance(self, actions: Array, hold_still: bool = False) -> TimeStep:
        """Run (ticks, action_dim) actions, or hold still as long, unless the episode ends first."""
        recording, first = self._recording, self._recording.ticks
        if hold_still:
            actions = np.tile(self._hold_action(), (len(actions), 1))
        allowed = int(min(len(actions), self._max_ticks - first))
        recording.write_chunks(_SLOT, actions[:allowed])
        actions = recording.actions[first : first + allowed, _SLOT]
        run = self._run if self._view.history is None else self._run_keeping_history
        observation, ticks, reward, terminated, truncated = run(actions)
        # Some envs reset themselves on termination, and then show another episode's state.
        may_have_reset = terminated and self._chunked is None
        state = np.empty(0) if may_have_reset else self._state(observation)
        self._digest.add(actions[:ticks], state, np.array(reward))
        if not (terminated or truncated or recording.ticks >= self._max_ticks):
            self._recent.append(_as_batch(self._with_pictures(observation)))
            return TimeStep(self._shown(), state, reward, None, self._observed_size)
        sends = self._config.sends_last_observation and observation is not None
        if sends or self._scoring.reward_reads_observation:
            observation = self._with_pictures(observation)
        if sends:
            self._recent.append(_as_batch(observation))
        shown = self._shown() if sends else None
        last = LastTick(
            observation, self._info, self._terminated, self._failure, self._digest.text()
        )
        (outcome,) = recording.outcomes([_SLOT], [last])
        return TimeStep(shown, state, reward, outcome, self._observed_size)

    def _run(self, actions: Array) -> _Stepped:
        ran = (self._run_ticks if self._chunked is None else self._run_chunk)(actions)
        self._recording.ticks += ran.ticks
        self._recording.returns[_SLOT] += ran.reward
        return ran

    def _run_keeping_history(self, actions: Array) -> _Stepped:
        """Stop to look at each of the last ticks but the very last, which the caller looks at."""
        is_last_chunk = self._recording.ticks + len(actions) >= self._max_ticks
        if is_last_chunk and not self._config.sends_last_observation:
            return self._run(actions)
        first_seen = max(1, len(actions) - len(self._recent) + 1)
        ticks, reward = 0, 0.0
        for end in range(first_seen, len(actions) + 1):
            ran = self._run(actions[ticks:end])
            ticks, reward = ticks + ran.ticks, reward + ran.reward
            if ran.terminated or ran.truncated or end == len(actions):
                break
            self._recent.append(_as_batch(self._with_pictures(ran.observation)))
        return ran._replace(ticks=ticks, reward=reward)

    def _with_pictures(self, observation: Observation) -> Observation:
        if observation is not None and hasattr(self.env, "render_cameras"):
            return observation | self.env.render_cameras()
        return observation

    def _shown(self) -> Observation:
        instruction = self._instruction() if self._view.has_instruction else None
        return take(self._view.show(list(self._recent), instruction or ""), (_SLOT, ...))

    def _run_chunk(self, actions: Array) -> _Stepped:
        assert self._chunked is not None
        ticks, reward, terminated = self._chunked.step_chunk(actions)
        self._terminated = bool(terminated)
        ends = terminated or self._recording.ticks + ticks >= self._max_ticks
        observation = (
            self._chunked.observe_state()
            if ends and not self._config.sends_last_observation
            else self._chunked.observe()
        )
        self._take_info(self._chunked.info(), observation, reward)
        return _Stepped(observation, ticks, reward, terminated, False)

    def _run_ticks(self, actions: Array) -> _Stepped:
        observation, total = None, 0.0
        for ticks, action in enumerate(actions, start=1):
            if not np.isfinite(action).all():
                self._failure = NON_FINITE_ACTION
                return _Stepped(None, ticks, total, True, False)
            # A copy, since some envs clip or rescale the action in place.
            observation, reward, terminated, truncated, info = self.env.step(action.copy())
            total += float(reward)
            self._terminated = bool(terminated and not truncated)
            if (terminated or truncated) and isinstance(info.get("final_info"), dict):
                # The env has reset itself, and all else that it returned is the next episode's.
                observation = info.get("final_obs", info.get("final_observation", observation))
                info, terminated = info["final_info"], True
            self._take_info(info, observation, float(reward))
            data = self._mujoco_data()
            if self._failure is None and data is not None:
                self._failure = physics_failure(data)
            if terminated or truncated or self._failure:
                return _Stepped(observation, ticks, total, bool(terminated or self._failure), True)
        return _Stepped(observation, len(actions), total, False, False)

    def _take_info(self, info: dict[str, Any], observation: Observation, reward: float) -> None:
        self._info = info
        if self._scoring.success_reads_observation:
            observation = self._with_pictures(observation)
        self._recording.note_success(_SLOT, self._scoring.success(info, observation, reward))
        if "failure" in info and self._info_names_failures:
            self._failure = info["failure"]

    def _hold_action(self) -> Array:
        inner = self.env.unwrapped
        if inner.action_space == self._space and hasattr(inner, "hold_action"):
            return np.asarray(inner.hold_action())
        return self._recording.hold_action(_SLOT)

    def _mujoco_data(self) -> Any:
        data = getattr(self.env.unwrapped, "data", None)
        return data if is_mujoco_data(data) else None

    def _state(self, observation: Observation) -> Array:
        state = observed_state(observation)
        self._observed_size = state.size
        data = self._mujoco_data()
        return state if data is None else np.concatenate([state, data.qpos, data.qvel])


def _ticks_per_second(env: gym.Env[Any, Any]) -> float | None:
    # `dt` is exact and `render_fps` rounded, but if they disagree, `dt` is likely the physics step.
    rate = env.metadata.get("render_fps")
    dt = getattr(env.unwrapped, "dt", None)
    if isinstance(dt, float) and dt > 0 and (not rate or abs(1 / dt - rate) <= 0.5):
        return 1 / dt
    return float(rate) if rate else None


def _as_batch(observation: Observation) -> Observation:
    """A copy, since envs may hand out a buffer that they go on writing to."""
    return each_leaf(lambda leaf: np.array(leaf)[None], observation)
