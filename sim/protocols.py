"""What an env may offer beyond Gymnasium's interface. Each of these is optional."""

from typing import Any, Protocol

from grpo_probe.arrays import Array, Observation


class HasTickLength(Protocol):
    dt: object  # seconds a tick, if it is a float


class HoldsStill(Protocol):
    def hold_action(self) -> Array:
        """The action that keeps the robot as it is, for a chunk whose tokens did not decode."""


class HasMujocoData(Protocol):
    """If `data` is an MjData, its state is hashed into each row, and its warnings are read."""

    data: Any


class HasMujocoModel(HasMujocoData, Protocol):
    """With its MjModel too, an env that has no render mode can still be filmed."""

    model: Any


class RendersOnDemand(Protocol):
    """An env whose `reset` and `step` give blank pictures, which saves rendering at every tick."""

    def render_cameras(self) -> dict[str, Array]:
        """The real pictures of the last observation, under their keys in it."""


class RunsChunks(Protocol):
    """An env that can run many ticks in one call, which is faster and renders nothing on the way.

    Its `info` holds `failure`, the cause as text, once the episode has broken.
    """

    def step_chunk(self, actions: Array) -> tuple[int, float, bool]:
        """Run (ticks, action_dim) actions. Return the ticks run, their reward, and `terminated`."""

    def observe(self) -> Observation:
        """The present observation."""

    def observe_state(self) -> Observation:
        """The present observation without its pixels."""

    def info(self) -> dict[str, Any]:
        """What `step` would return as its `info`."""
