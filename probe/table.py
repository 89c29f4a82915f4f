"""The one shape that rows take for reading, wherever they came from."""

from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from grpo_probe.decoders.settings import Decoder
from grpo_probe.probe.cells import Family
from grpo_probe.probe.checks import Check
from grpo_probe.probe.frozen_plan import FrozenPlan
from grpo_probe.probe.losses import Loss

# Besides cell, seed, draw and reward, the columns that a read or a guard can use.
MEASURES: dict[str, pl.DataType] = {
    "success": pl.Boolean(),
    "saturated": pl.Boolean(),
    "failure": pl.String(),
    **dict.fromkeys(["start_digest", "start_state_digest", "digest", "action_digest"], pl.String()),
    **dict.fromkeys(
        [
            "last_reward",
            "ticks",
            "replans",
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
COLUMNS: dict[str, pl.DataType] = {
    "cell": pl.String(),
    "seed": pl.Int64(),
    "draw": pl.Int64(),
    "reward": pl.Float64(),
}
COLUMNS |= MEASURES


@dataclass(frozen=True)
class CellFacts:
    """What is known of a cell besides its rows."""

    name: str
    is_stochastic: bool = True
    family: Family | None = None
    anchor: str | None = None  # its own name, when its draw 0 is the anchor
    decoder: Decoder | None = None
    hedge_for: str | None = None
    repeats_of: str | None = None
    is_complete: bool = True
    policy: str | None = None


@dataclass(frozen=True)
class Table:
    """`rows` has cell, seed, draw, reward and every one of MEASURES, null where unknown.

    It holds complete cells only. A foreign table's seeds and draws may be text.
    """

    rows: pl.DataFrame
    cells: list[CellFacts]
    reward: str = "reward"
    frozen: FrozenPlan | None = None
    warnings: list[str] = field(default_factory=list)
    oracles: list[Check] = field(default_factory=list)
    lost: list[Loss] = field(default_factory=list)
    folders: tuple[Path, ...] = ()

    @property
    def is_paired_only(self) -> bool:
        """Whether the rows pair by start but cannot be recomputed bit for bit."""
        return self.frozen is not None and self.frozen.plan.accept_noise_floor
