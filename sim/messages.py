"""What a runner and its simulators say to each other."""

import mmap
import traceback
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from grpo_probe.arrays import Array, Digest, Observation, copied, is_image, leaves, stack, take
from grpo_probe.errors import ProbeError
from grpo_probe.sim.start import Start
from grpo_probe.sim.view import PLAIN_VIEW, View
from grpo_probe.timing import Timing

NO_EPISODE = -1


class Reset(NamedTuple):
    episode_id: int
    start: Start
    own_env: bool = False  # build a new env, which keeps this id until it is released
    view: View = PLAIN_VIEW
    most_envs: float = 0  # until it has so many, a worker builds a new env beside its idle ones


class Advance(NamedTuple):
    """The next chunk of some episodes that have the same view."""

    episode_ids: Array  # (episodes,)
    actions: Array  # (episodes, ticks, action_dim)
    hold_still: Array  # (episodes,)

    @classmethod
    def of_one(cls, episode_id: int, actions: Array, hold_still: bool) -> "Advance":
        return cls(np.array([episode_id]), actions[None], np.array([hold_still]))


class Release(NamedTuple):
    """Give up an episode before its end, or close an env of its own."""

    episode_id: int


class CloseIdleEnvs(NamedTuple):
    episode_id: int


Command: TypeAlias = Reset | Advance | Release | CloseIdleEnvs


class TimeStep(NamedTuple):
    """An episode at its start or after a chunk."""

    observation: Observation  # None at the episode's end, unless the config asks for it
    state: Array  # flat: the observation without its pixels, then MuJoCo's qpos and qvel, if any
    reward: float  # earned by the last chunk
    outcome: dict[str, Any] | None  # the simulator's part of the row, once the episode has ended
    observed_size: int = 0  # how much of the state is from the observation


class Steps(NamedTuple):
    """Some episodes that have the same view and wait for actions: a batch of time steps."""

    episode_ids: Array  # (episodes,)
    observations: Observation
    rewards: Array  # (episodes,)
    # For the oracles. After its reset, a batched simulator's observations stay on their device.
    states: Sequence[tuple[Array, int]] = ()

    @classmethod
    def of(cls, timesteps: dict[int, TimeStep]) -> "Steps":
        """From time steps by episode id."""
        return cls(
            np.array(list(timesteps)),
            stack([each.observation for each in timesteps.values()]),
            np.array([each.reward for each in timesteps.values()]),
            [(each.state, each.observed_size) for each in timesteps.values()],
        )

    def timestep(self, row: int) -> TimeStep:
        state, observed_size = self.states[row] if self.states else (np.empty(0), 0)
        observation = copied(take(self.observations, row))
        return TimeStep(observation, state, self.rewards.item(row), None, observed_size)

    def only(self, rows: Array) -> "Steps":
        states = [self.states[row] for row in rows] if self.states else ()
        return Steps(*take((self.episode_ids, self.observations, self.rewards), rows), states)


def observed_state(observation: Observation) -> Array:
    """Its numbers without its pixels, flat."""
    parts = (
        x.ravel() for _, x in leaves(observation) if x.dtype.kind in "biuf" and not is_image(x)
    )
    return np.concatenate([np.empty(0), *parts])


def start_digest(observation: Observation, state: Array) -> str:
    """The hash of a start, as rows hold it."""
    images = [array for _, array in leaves(observation) if is_image(array)]
    return Digest().add(state, *images).text()


class ResetError(ProbeError):
    """The env could not be reset to a start. Another start may do instead."""

    def __init__(self, text: str, start: Start) -> None:
        super().__init__(text, start)  # so that it can be sent between processes
        self.start = start

    def __str__(self) -> str:
        return str(self.args[0])


class Crash(NamedTuple):
    """The env or the policy raised, or a worker died or hung, so an episode must start again."""

    error: str
    is_culprit: bool = True  # False if the episode only shared a worker with the one that crashed
    is_final: bool = False  # True if the episode has used up its tries, and is lost
    at_reset: bool = False

    @classmethod
    def of_exception(cls, what: str) -> "Crash":
        """From the exception that is being handled."""
        return cls(f"{what}:\n{traceback.format_exc().rstrip()}")

    def raised(self, episode: object, start: Start) -> ProbeError:
        text = f"in {episode}, {self.error}"
        return ResetError(text, start) if self.at_reset else ProbeError(text)


Reply: TypeAlias = TimeStep | Crash | None  # None answers a Release or CloseIdleEnvs


class Replies(NamedTuple):
    going: list[Steps]
    over: list[tuple[int, Reply]]  # by id: the episodes that ended, crashed or were released

    def by_episode(self) -> Iterator[tuple[int, Reply]]:
        for steps in self.going:
            for row, episode_id in enumerate(steps.episode_ids.tolist()):
                yield episode_id, steps.timestep(row)
        yield from self.over


class WorkerAnswer(NamedTuple):
    """The answer to one list of commands."""

    replies: Replies
    seconds: Timing
    idle_tasks: list[str | None]  # of the envs that it has no episode for


class Heartbeat:
    """What a worker is doing. It is in shared memory, to be read after the worker hangs or dies."""

    BYTES = 16

    def __init__(self, memory: mmap.mmap) -> None:
        self._words = memoryview(memory).cast("q")

    def beat(self, episode_id: int) -> None:
        self._words[0] = episode_id
        self._words[1] += 1

    @property
    def episode_id(self) -> int:
        return self._words[0]

    @property
    def beats(self) -> int:
        return self._words[1]
