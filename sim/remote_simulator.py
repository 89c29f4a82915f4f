"""One env of one's own inside a worker, where a crash or a hang of it can be seen and named."""

from collections.abc import Iterator
from contextlib import contextmanager

from grpo_probe.arrays import Array
from grpo_probe.errors import ProbeError
from grpo_probe.sim.messages import Advance, Close, Command, Moment, Reset
from grpo_probe.sim.pool import Mishap, SimulatorPool


class RemoteSimulator:
    """It starts as a fresh env, and is reused by each reset. The pool must be otherwise idle."""

    def __init__(self, pool: SimulatorPool) -> None:
        self._pool, self.ticket = pool, pool.new_ticket()
        self._episode = ""

    def reset(self, seed: int, episode: str = "") -> Moment:
        self._episode = episode or f"an episode of seed {seed}"
        return self._ask(Reset(self.ticket, seed, keep_env=True))

    def advance(self, actions: Array, hold_still: bool = False) -> Moment:
        return self._ask(Advance(self.ticket, actions, hold_still))

    def _ask(self, command: Command) -> Moment:
        reply = self._pool.ask(command)
        if isinstance(reply, Mishap):
            raise ProbeError(f"in {self._episode}, {reply.error}")
        assert reply is not None
        return reply


@contextmanager
def remote_simulator(pool: SimulatorPool) -> Iterator[RemoteSimulator]:
    simulator = RemoteSimulator(pool)
    yield simulator
    pool.ask(Close(simulator.ticket))
