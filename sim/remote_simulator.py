"""Drive one env step by step. It lives in a worker, so that a crash or a hang can be reported."""

from typing import Self

from grpo_probe.arrays import Array
from grpo_probe.sim.messages import Advance, Command, Crash, Release, Reset, TimeStep
from grpo_probe.sim.pool import Pool, ask
from grpo_probe.sim.start import Start
from grpo_probe.sim.view import PLAIN_VIEW, View


class RemoteSimulator:
    """It starts as a fresh env, and is reused by each reset. The pool must be otherwise idle."""

    def __init__(self, pool: Pool) -> None:
        self._pool, self.episode_id = pool, pool.new_episode_id()
        self._episode, self._start = "", Start(0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None:  # after an error, its worker may never answer
            self.close()

    def reset(self, start: Start, episode: str = "", view: View = PLAIN_VIEW) -> TimeStep:
        self._episode, self._start = episode or f"an episode of {start}", start
        return self._ask(Reset(self.episode_id, start, own_env=True, view=view))

    def advance(self, actions: Array, hold_still: bool = False) -> TimeStep:
        return self._ask(Advance.of_one(self.episode_id, actions, hold_still))

    def close(self) -> None:
        """The next reset, if there is one, builds a new env."""
        ask(self._pool, Release(self.episode_id))

    def _ask(self, command: Command) -> TimeStep:
        reply = ask(self._pool, command)
        if isinstance(reply, Crash):
            crash = reply._replace(at_reset=isinstance(command, Reset))
            raise crash.raised(self._episode, self._start)
        assert reply is not None
        return reply
