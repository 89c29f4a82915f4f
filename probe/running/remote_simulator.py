"""One env of one's own inside a worker, where a crash or a hang of it can be seen and named."""

from collections.abc import Iterator
from contextlib import contextmanager

from grpo_probe.arrays import Array
from grpo_probe.errors import ProbeError
from grpo_probe.probe.running.pool import EnvRaisedError, SimulatorPool
from grpo_probe.sim.messages import Advance, Close, Command, Moment, Reset


class RemoteSimulator:
    """It starts as a fresh env, and is reused by each reset. The pool must be otherwise idle."""

    def __init__(self, pool: SimulatorPool) -> None:
        self._pool, self.ticket = pool, pool.new_ticket()
        self._seed: int | None = None

    def reset(self, seed: int) -> Moment:
        self._seed = seed
        return self._ask(Reset(self.ticket, seed, keep_env=True))

    def advance(self, actions: Array, hold_still: bool = False) -> Moment:
        return self._ask(Advance(self.ticket, actions, hold_still))

    def _ask(self, command: Command) -> Moment:
        try:
            moment: Moment = self._pool.ask(command)
        except EnvRaisedError as error:
            raise ProbeError(
                f"the env raised at seed {self._seed}:\n{str(error).rstrip()}"
            ) from None
        return moment


@contextmanager
def remote_simulator(pool: SimulatorPool) -> Iterator[RemoteSimulator]:
    simulator = RemoteSimulator(pool)
    yield simulator
    pool.ask(Close(simulator.ticket))
