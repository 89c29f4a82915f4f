"""The three kinds of policy that the probe can drive.

`observations` is a batch of the env's observation space: a NumPy array, or a dict of them.
Actions are (batch, ticks, action_dim) in the env's units, as an array or a tensor. A policy keeps
no state between calls, and a row's result must not depend on the other rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

from grpo_probe.errors import InputError

if TYPE_CHECKING:
    from numpy.random import Generator
    from torch import Tensor

    from grpo_probe.arrays import Array, Observation


class FlowHead(Protocol):
    """Turns noise at t = 1 into an action chunk at t = 0."""

    @property
    def noise_shape(self) -> tuple[int, ...]:
        """The shape of one row's noise."""

    def encode(self, observations: Observation) -> Any:
        """Do the work that every step shares, and return it as the context."""

    def velocity(self, context: Any, x: Tensor, t: float) -> Tensor | Array:
        """dx/dt at `x`, a float32 tensor of (batch, *noise_shape)."""

    def to_actions(self, context: Any, x: Tensor) -> Tensor | Array:
        """The actions that a finished sample stands for."""


class TokenHead(Protocol):
    """Writes an action chunk one token at a time."""

    @property
    def max_tokens(self) -> int:
        """The longest sequence."""

    @property
    def stop_token(self) -> int | None:
        """The token that ends a sequence early, if there is one."""

    def encode(self, observations: Observation) -> Any:
        """Do the work that every token shares, and return it as the context."""

    def next_logits(self, context: Any, tokens: Tensor) -> Tensor | Array:
        """(batch, vocabulary) logits after the (batch, n) tokens so far; illegal ones are -inf.

        Calls on one context come with n = 0, 1, 2 and so on, so it may hold a cache.
        """

    def to_actions(self, context: Any, tokens: Tensor) -> tuple[Tensor | Array, Any]:
        """The actions for (batch, max_tokens) tokens, and for each row whether it decoded."""


class PlainPolicy(Protocol):
    """Anything else."""

    def act(self, observations: Observation, rngs: Sequence[Generator]) -> Tensor | Array:
        """Actions, with all of row i's randomness taken from `rngs[i]`."""


Policy: TypeAlias = FlowHead | TokenHead | PlainPolicy
Kind: TypeAlias = Literal["token", "flow", "student", "plain"]

_MEMBERS: dict[Kind, tuple[str, ...]] = {
    "flow": ("velocity", "noise_shape", "encode", "to_actions"),
    "token": ("next_logits", "max_tokens", "stop_token", "encode", "to_actions"),
    "plain": ("act",),
}


def kind_of(policy: object) -> Kind:
    """Which protocol a policy follows. A flow head with a true `one_step` is a student."""
    name = type(policy).__name__
    for kind, members in _MEMBERS.items():
        if hasattr(policy, members[0]):
            if missing := [member for member in members if not hasattr(policy, member)]:
                raise InputError(f"policy: the {kind} head {name} lacks {', '.join(missing)}.")
            return "student" if kind == "flow" and getattr(policy, "one_step", False) else kind
    raise InputError(
        f"policy: a {name} is not a policy; give it `velocity` (a flow head), "
        "`next_logits` (a token head) or `act`."
    )
