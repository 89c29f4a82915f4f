"""The one shape that rows take for reading, wherever they came from."""

from dataclasses import dataclass, field

import polars as pl

from grpo_probe.decoders.settings import Decoder
from grpo_probe.probe.cells import Family
from grpo_probe.probe.frozen_plan import FrozenPlan

# Besides cell, seed, draw and reward, the columns that a read or a guard can use.
MEASURES: dict[str, pl.DataType] = {
    "success": pl.Boolean(),
    "failure": pl.String(),
    **dict.fromkeys(["start_digest", "start_state_digest", "digest", "action_digest"], pl.String()),
    **dict.fromkeys(
        [
            "ticks",
            "decode_failures",
            "log_prob",
            "token_entropy",
            "tokens",
            "out_of_range_fraction",
            "progress_final_cm",
            "progress_cm",
            "grasped_progress_cm",
            "final_upright",
            "reset_strikes",
        ],
        pl.Float64(),
    ),
}


@dataclass(frozen=True)
class CellFacts:
    """What is known of a cell besides its rows."""

    name: str
    is_stochastic: bool = True
    family: Family | None = None
    anchor: str | None = None  # its own name, when its draw 0 is the anchor
    decoder: Decoder | None = None
    hedge_for: str | None = None
    is_complete: bool = True


@dataclass(frozen=True)
class Table:
    """`rows` has cell, seed, draw, reward and every one of MEASURES, null where unknown.

    It holds complete cells only.
    """

    rows: pl.DataFrame
    cells: list[CellFacts]
    reward: str = "reward"
    frozen: FrozenPlan | None = None
    warnings: list[str] = field(default_factory=list)
