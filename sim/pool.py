"""The simulators of one runner: worker processes, or a batched simulator."""

from collections.abc import Callable, Sequence
from typing import Protocol

from grpo_probe.remembering import with_memory
from grpo_probe.sim.config import EnvInfo
from grpo_probe.sim.memory import Footprint, PoolSize
from grpo_probe.sim.messages import Advance, Command, Crash, Replies, Reply, Reset, TimeStep
from grpo_probe.sim.start import Start
from grpo_probe.timing import Timing


class Pool(Protocol):
    """Runs many episodes at once. Each is known by its id. A pool subclasses this."""

    timing: Timing
    size: PoolSize
    _next_episode_id: int = 0

    def env_info(self) -> EnvInfo:
        """Wait until the envs are built, and describe them."""

    def has_room(self) -> bool:
        """Whether another episode may start without passing `size.max_envs`."""

    def is_worth_adding(self, episodes: int) -> bool:
        """Whether a cell of so many episodes should start beside those that are under way."""
        return True

    def has_idle_worker(self) -> bool:
        """Whether some simulator has nothing to do."""

    def waits_for_actions(self) -> bool:
        """Whether no reply can come until the policy has answered the episodes that are ready."""

    def close_idle_envs(self) -> None:
        """Free their memory. No episode may be in flight."""

    def footprint(self, starts: Sequence[Start]) -> Footprint | None:
        """The memory that it takes, from an env at each of two starts. None if it cannot grow."""

    def renderer_bytes(self) -> float:
        """The most that its renderers may take of the policy's GPU."""
        return 0.0

    def build_rank(self, task: str | None) -> float:
        """0 if an env of the task is spare, and infinite if a new one would displace another."""
        return 0

    def grow(self, size: PoolSize) -> None:
        """Take this size, if it can."""

    def new_episode_ids(self, count: int) -> range:
        """Ids that no episode has had. One may be used again once its episode is over."""
        self._next_episode_id += count
        return range(self._next_episode_id - count, self._next_episode_id)

    def new_episode_id(self) -> int:
        return self.new_episode_ids(1)[0]

    def submit(self, command: Command) -> None:
        """Queue a command until the next `flush`."""

    def flush(self) -> None:
        """Start on the queued commands."""

    def collect(self, block: bool) -> Replies:
        """What has come in. With `block`, wait briefly for something.

        Workers answer for some episodes at a time, and a batched simulator for all.
        """


def ask(pool: Pool, command: Command) -> Reply:
    """Send a command for one episode, and wait for its reply. No other may be in flight.

    A first observation comes with a recurrent policy's first memory.
    """
    own_id = command.episode_ids.item() if isinstance(command, Advance) else command.episode_id
    pool.submit(command)
    pool.flush()
    while True:
        for episode_id, reply in pool.collect(block=True).by_episode():
            if episode_id == own_id:
                return _with_first_memory(reply, command) if isinstance(command, Reset) else reply


def _with_first_memory(reply: Reply, reset: Reset) -> Reply:
    if not isinstance(reply, TimeStep):
        return reply
    return reply._replace(observation=with_memory(reply.observation, reset.view.first_memory))


def ask_all(
    pool: Pool,
    resets: Sequence[Reset],
    answer: Callable[[int, TimeStep], Command | None],
    skips_crashes: bool = False,
) -> None:
    """Run some episodes side by side. `answer` gives each next command, or None at an end."""
    going = {reset.episode_id: reset for reset in resets}
    begun: set[int] = set()
    for reset in resets:
        pool.submit(reset)
    while going:
        pool.flush()
        for episode_id, reply in pool.collect(block=True).by_episode():
            if episode_id not in going:
                continue
            if isinstance(reply, Crash) and not skips_crashes:
                start, at_reset = going[episode_id].start, episode_id not in begun
                raise reply._replace(at_reset=at_reset).raised(f"an episode of {start}", start)
            if episode_id not in begun:
                reply = _with_first_memory(reply, going[episode_id])
            begun.add(episode_id)
            command = answer(episode_id, reply) if isinstance(reply, TimeStep) else None
            if command is not None:
                pool.submit(command)
            else:
                going.pop(episode_id, None)
