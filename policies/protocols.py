"""The four kinds of policy that the probe can drive.

`observations` is a batch of the env's observation space: a NumPy array, or a dict of them.
Actions are (batch, ticks, action_dim) in the env's units, as an array or a tensor. A policy keeps
no state of its own between calls, and a row's result must not depend on the other rows.
"""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

if TYPE_CHECKING:
    from pathlib import Path

    from numpy.random import Generator
    from torch import Tensor
    from torch.nn import Parameter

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


class GaussianHead(Protocol):
    """Gives a diagonal Gaussian over an action chunk. No method may change the context."""

    def encode(self, observations: Observation) -> Any:
        """Prepare the observations, and return the context."""

    def mean_and_std(self, context: Any) -> tuple[Tensor | Array, Tensor | Array]:
        """Each is (batch, ticks, action_dim), before any squashing or clipping."""

    def to_actions(self, context: Any, x: Tensor) -> Tensor | Array:
        """The actions that a sample stands for."""


class PlainPolicy(Protocol):
    """Any other policy. It does its own sampling."""

    def act(self, observations: Observation, rngs: Sequence[Generator]) -> Tensor | Array:
        """Actions, with all of row i's randomness taken from `rngs[i]`."""


Head: TypeAlias = FlowHead | TokenHead | GaussianHead
Policy: TypeAlias = Head | PlainPolicy


class OptionalMembers(Protocol):
    """A policy may have any of these as well. Nothing else of it is ever used.

    They are looked up with `getattr`, which finds a torch module's too. From Python 3.12 on,
    `isinstance` on a protocol does not.
    """

    device: Any  # where noise, tokens and tensors are sent; without it, that of its parameters
    history: int  # each leaf is then (batch, history, ...): the last ticks, oldest first
    reads_instruction: bool  # if true, observations hold `task_description`, (batch,) strings
    owns_noise: bool  # if true, a plain policy draws noise that does not come from its `rngs`
    one_step: bool  # if true, a flow head is a distilled student, sampled in one Euler step
    own_steps: int  # the flow steps that it is set up for; a run with others says so
    context_is_reusable: bool  # if true, no call changes a context, so one serves many samples
    setup_remarks: list[str]  # a run prints each after the policy's name, before any episode
    found_model_settings: dict[str, Any]  # which a trainer must be given to load it in the same way

    def initial_state(self, batch: int) -> Tensor | Mapping[str, Tensor]:
        """A recurrent policy's state at an episode's start, with the batch as the first axis.

        Its `encode` or `act` then takes a state as its last argument, and returns the next too.
        """

    def trainable_parameters(self) -> Mapping[str, Parameter]:
        """What training changes. Without this method, every parameter that requires a gradient."""

    def all_logits(self, context: Any, tokens: Tensor) -> Tensor:
        """The (batch, n, vocabulary) logits of (batch, n) tokens in one pass, for training."""

    def chunk_logits(self, context: Any) -> Tensor:
        """The (batch, max_tokens, vocabulary) logits, if no token depends on those before it.

        They are then sampled together, which spares a GPU hundreds of small copies.
        """

    def all_hidden(self, context: Any, tokens: Tensor) -> Tensor:
        """The (batch, n, width) states that (batch, n) tokens were drawn from, in one pass.

        With `to_logits`, a large vocabulary's logits are never held for all the tokens at once.
        """

    def to_logits(self, hidden: Tensor) -> Tensor:
        """The (..., vocabulary) logits of (..., width) states."""

    def context_row(self, context: Any, row: int) -> Any:
        """A copy of one row's part of a context, or None if `encode` has weights to train.

        With `joined_context` and a reusable context, a read takes the rollout's own contexts.
        """

    def joined_context(self, rows: Sequence[Any], observations: Observation) -> Any:
        """The context of a batch of such rows, which were encoded from these observations."""

    def to_tokens(self, observations: Observation, actions: Tensor) -> Tensor | Array:
        """The (1, n) tokens of the last chunk of (1, ticks, action_dim) actions, for RLPR."""

    def own_times(self, steps: int) -> Sequence[float]:
        """The time at the start of each step, if its trainer rounds 1 - step / steps otherwise."""

    def lighter_training(self) -> LighterTraining | None:
        """How a pilot could train fewer of its weights, if it could."""

    def own_actions(self, observations: Observation, noise: Any, steps: int) -> Tensor | Array:
        """Actions by its library's Euler or greedy decoder, which an oracle compares with ours."""

    def fit_env(
        self, shapes: Mapping[str, tuple[int, ...]], action_dim: int, instruction: str | None, /
    ) -> None:
        """Learn about the env before the first call, and raise if the two do not fit."""

    def use_processors_of(self, lerobot_env_config: Any, /) -> None:
        """Apply what LeRobot's own evaluation puts between that env and this policy."""

    def save_own_checkpoint(self, folder: Path, /) -> SavedCheckpoint:
        """Write it in the layout that it was loaded from."""


class LighterTraining(NamedTuple):
    model_settings: dict[str, Any]  # that choose it
    values: int  # that it would train
    frozen: tuple[str, ...] = ()  # the names of the trainable parameters that it would leave alone


class SavedCheckpoint(NamedTuple):
    program: str  # that loads it
    arguments: str  # with which it does; {path} stands for the folder
    caveat: str | None = None  # why that program would act otherwise


# A config that goes on from a training would load that one's weights on top.
RLINF_WITHOUT_RESUMING = "++runner.resume_dir=null ++runner.ckpt_path=null"
RLINF_MODEL_PATHS = (
    f"actor.model.model_path={{path}} rollout.model.model_path={{path}} {RLINF_WITHOUT_RESUMING}"
)


def history_of(policy: object) -> int | None:
    """The ticks that a policy sees at once. It may keep something else as `history`, like a log."""
    ticks = getattr(policy, "history", None)
    return int(ticks) if isinstance(ticks, numbers.Integral) and ticks else None


def owns_noise(policy: object) -> bool:
    return bool(getattr(policy, "owns_noise", False))


def reuses_context(policy: object) -> bool:
    return bool(getattr(policy, "context_is_reusable", False))
