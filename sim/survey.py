"""Build each task of a suite once before any episode, so that one that does not fit shows early."""

from collections.abc import Callable
from typing import Protocol

from grpo_probe.errors import InputError
from grpo_probe.sim.batched import IsBatchedError
from grpo_probe.sim.config import EnvConfig, EnvInfo

_MUST_AGREE: dict[str, Callable[[EnvInfo], object]] = {
    "size of action": lambda env: env.action_dim,
    "shapes of observation": lambda env: env.observation_shapes,
    "diagnostics": lambda env: env.diagnostics,
}


class _Described(Protocol):
    def env_info(self) -> EnvInfo: ...

    def close(self) -> None: ...


def survey(config: EnvConfig, build: Callable[[str], _Described]) -> dict[str, EnvInfo]:
    """The description of each task of a suite. Only one env is alive at a time."""
    tasks: dict[str, EnvInfo] = {}
    for task in config.tasks:
        try:
            simulator = build(task)
        except IsBatchedError:
            raise
        except InputError as error:
            raise InputError(f"suite: in the task {task}, {error}") from None
        tasks[task] = simulator.env_info()
        simulator.close()
        name, first = next(iter(tasks.items()))
        for words, part_of in _MUST_AGREE.items():
            ours, theirs = part_of(first), part_of(tasks[task])
            if ours != theirs:
                raise InputError(
                    f"suite: the tasks {name} and {task} differ in their {words} ({ours} and "
                    f"{theirs}), and one policy must serve both; probe them in separate runs."
                )
    return tasks
