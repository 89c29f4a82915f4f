"""What an env may offer beyond Gymnasium's interface."""

from typing import Any, Protocol, runtime_checkable

from grpo_probe.arrays import Array, Observation


class OptionalEnvMembers(Protocol):
    """An env may have any of these. They are looked up with `getattr`."""

    task_description: str  # the instruction, for a policy that reads one
    stored_starts: int | None  # if it has N, seed n takes the stored start n mod N
    dt: float  # seconds a tick
    data: Any  # if it is an MjData, its state is hashed into each row, and its warnings are read
    model: Any  # with its MjModel too, an env that has no render mode can still be filmed
    # Only a batched simulator has these.
    max_episode_steps: int | None
    device: str  # where it runs
    seeds_each_slot: bool  # whether reset takes a seed for each slot; without it, a trial tells
    unkeyed_luck: list[str]  # what it draws that no seed fixes; a run then measures a noise floor
    provenance: dict[str, str]  # of our own adapters: the versions that its rows depend on
    setup_remarks: list[str]  # a run prints each after the env's name, before any episode

    def hold_action(self) -> Array:
        """The action that keeps the robot as it is, for a chunk whose tokens did not decode."""

    def render_cameras(self) -> dict[str, Array]:
        """The real pictures of the last observation, under their keys in it.

        `reset` and `step` then give blank pictures, which saves rendering at every tick.
        """


@runtime_checkable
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
