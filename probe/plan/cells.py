"""Cells: the pairs of a policy head and a decoder that a plan compares."""

from dataclasses import dataclass, field, replace

from grpo_probe.decoders.settings import Decoder
from grpo_probe.sim.config import SlotOrder
from grpo_probe.sim.view import PLAIN_VIEW, View

# Those that the registered verdict knows, in its order. A table's cell may be of one of them.
REGISTERED_FAMILIES = ("ar", "flow", "gaussian")


@dataclass(frozen=True)
class Cell:
    """One policy with one way to sample from it."""

    name: str
    policy: str
    decoder: Decoder
    family: str | None  # None for a policy that has no head to train
    draws: int  # episodes for each seed
    anchor: str | None = None  # its own name, when its draw 0 is the anchor
    hedge_for: str | None = None  # it runs only if that cell costs too much
    repeats_of: str | None = None  # it repeats one key of that cell, to measure the noise floor
    shares_slot: bool = False  # the draws of a group all take the slot of draw 0
    owns_noise: bool = False  # its policy's noise cannot be keyed, so no row can be recomputed
    slot_order: SlotOrder = field(default="strided", compare=False)  # it follows from the env
    # These follow from the policy. The second is the type of a checkpoint's model.
    view: View = field(default=PLAIN_VIEW, compare=False)
    checkpoint: str | None = field(default=None, compare=False)
    # Whether it is a checkpoint's model, or has as many weights as one.
    is_large: bool = field(default=False, compare=False)
    # The tick at which its episodes end whatever the policy does, if that is known.
    last_tick: int | None = field(default=None, compare=False)
    # Why the trial could not find which sampled values act, if it could not.
    acting_error: str | None = field(default=None, compare=False)

    @property
    def is_stochastic(self) -> bool:
        return self.draws > 1 and self.repeats_of is None


def repeats_cell(cell: Cell, draws: int) -> Cell:
    """The twin of a cell that runs one noise key many times, to measure the noise floor."""
    return replace(
        cell, name=f"{cell.name}+repeats", draws=draws, anchor=None, repeats_of=cell.name
    )
