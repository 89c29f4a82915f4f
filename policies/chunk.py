"""What a policy call gives: a batch of action chunks, and the samples behind them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from grpo_probe.arrays import Array, Observation, concatenate, copied, on_host, take
from grpo_probe.decoders.noise import NoiseKeys

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Chunk:
    """One row of `Chunks`, for following a single episode."""

    actions: Array
    decoded: bool
    sample: Array | None
    drawn: Array | None
    log_prob: Array | None
    noise: Array | None
    acts: Array | None
    memory: "Tensor | None"


@dataclass(frozen=True)
class Chunks:
    """Each field has the batch as its first axis, and is None where it does not apply.

    The tensors are on the head's device. The arrays are small, and go with the actions to the host.
    """

    actions: Array  # (batch, ticks, action_dim): those that are sent to the env
    ticks: Array  # how many of them count, which is fewer where a time limit cuts the chunk
    decoded: Array
    sample: "Tensor | None" = None  # the tokens, or the flow's path (only its two ends for an ODE)
    drawn: Array | None = None  # for each token, step or tick: whether it was sampled and acts
    log_prob: Array | None = None  # for each of those, over the values that act
    entropy: Array | None = None  # for each token
    noise: Array | None = None  # the first few random numbers that it used
    first_ticks: Array | None = None  # for each sampled value; without them, every value acts
    step_means: "Tensor | None" = None  # for each step of an SDE, where it was centred
    step_stds: Array | None = None
    second: "Chunks | None" = None  # another sample at the same observations
    second_error: Array | None = None  # the text of any error that kept that from being drawn
    context_rows: Array | None = None  # objects: each row's part of the context, if it was kept
    memory: "Tensor | None" = None  # a recurrent policy's state after the call, as bytes

    @classmethod
    def of(cls, actions: Array, **fields: Any) -> "Chunks":
        """Chunks in which every tick counts, and that all decoded unless `fields` say otherwise."""
        batch, ticks, _ = actions.shape
        usual: dict[str, Any] = {"ticks": np.full(batch, ticks), "decoded": np.ones(batch, bool)}
        return cls(actions, **usual | fields)

    def __len__(self) -> int:
        return len(self.actions)

    def __getitem__(self, row: int) -> Chunk:
        sample, drawn, log_prob, noise = (
            None if each is None else on_host(each[row]).copy()
            for each in (self.sample, self.drawn, self.log_prob, self.noise)
        )
        acts = None if self.first_ticks is None else self.first_ticks[row] < self.ticks[row]
        decoded, memory = bool(self.decoded[row]), copied(take(self.memory, row))
        return Chunk(self.actions[row], decoded, sample, drawn, log_prob, noise, acts, memory)

    def __iter__(self) -> Iterator[Chunk]:
        return (self[row] for row in range(len(self)))

    @property
    def samples(self) -> "Tensor":
        """`sample`, of a family that always has one."""
        assert self.sample is not None
        return self.sample

    @property
    def terms(self) -> Array:
        """`drawn`, of chunks that have a log-prob."""
        assert self.drawn is not None
        return self.drawn

    @property
    def acts(self) -> Array | None:
        """Which sampled values change a tick that counts. None stands for all of them."""
        if self.first_ticks is None:
            return None
        acts = self.first_ticks < self.ticks.reshape(-1, *[1] * (self.first_ticks.ndim - 1))
        return None if acts.all() else acts


@dataclass(frozen=True)
class Calls:
    """Rows of policy calls: what each saw, its noise key, and what it got."""

    observations: Observation
    keys: NoiseKeys
    chunks: Chunks

    def __len__(self) -> int:
        return len(self.keys)


def rows_among(parts: Sequence[Calls], rows: Array) -> Calls:
    """These rows of the parts laid end to end. Joining them whole would copy every image."""
    ends = np.cumsum([len(part) for part in parts])
    owners = np.searchsorted(ends, rows, side="right")
    pieces: list[Calls] = []
    for run in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(owners)) + 1):
        owner = owners[run[0]]
        part = parts[owner]
        own_rows = rows[run] - (ends[owner] - len(part))
        is_whole = own_rows.tolist() == list(range(len(part)))
        pieces.append(part if is_whole else take(part, own_rows))
    return concatenate(pieces)
