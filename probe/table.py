"""The one shape that rows take for analysis, whether they came from a run or from other tools."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import polars as pl
from pydantic import BaseModel

from grpo_probe.arrays import Array
from grpo_probe.decoders.settings import Decoder
from grpo_probe.notes import Note
from grpo_probe.probe.checks import Check
from grpo_probe.probe.plan.cells import Cell
from grpo_probe.probe.plan.collection import Collection
from grpo_probe.probe.plan.frozen import FrozenPlan
from grpo_probe.probe.trainers.config import TrainerConfig
from grpo_probe.sim.diagnostics import BUNDLED_DIAGNOSTICS, Diagnostics
from grpo_probe.sim.start import Start
from grpo_probe.text import shorten

KEY = {"cell": pl.String(), "task": pl.String(), "seed": pl.Int64(), "draw": pl.Int64()}
SUCCESS_NAMES = ("success", "is_success")  # envs and tools report one flag under either
_TEXTS = (
    "failure",
    "stray_action",
    "start_digest",
    "start_state_digest",
    "digest",
    "action_digest",
)
_FLAGS = ("success", "success_at_end", "saturated", "solved_at_reset")
_NUMBERS = (
    "last_reward",  # the last sound value of the reward, which a broken episode has too
    "ticks",
    "replans",
    "decode_failures",
    "log_prob",
    "token_entropy",
    "tokens",
    "out_of_range_fraction",
    "at_limit_fraction",
)
OWN_COLUMNS = (*KEY, "reward", *_TEXTS, *_FLAGS, *_NUMBERS)  # any others are measures of the env
# A row's start as one value: its seed, after its task if it has one.
_TASK_AND_SEED = pl.concat_str("task", "seed", separator="/", ignore_nulls=True)


VectorKey = tuple[int, ...]
Vectors = dict[VectorKey, Array]  # one cell's, for one method, as bfloat16


class VectorState(NamedTuple):
    """What is amiss with the stored vectors of one read."""

    is_damaged: bool = False
    blind_spot: Note | None = None  # why they can show a signal, but not rule one out
    is_mixed: bool = False  # the runs that are pooled made theirs in different ways


def vector_key(start: Start, draw: int) -> VectorKey:
    return start.task_number, start.seed, draw


def measure_types(diagnostics: Diagnostics) -> dict[str, pl.DataType]:
    """The columns that the analysis can use, besides the key and the reward."""
    types: dict[str, pl.DataType] = dict.fromkeys([*diagnostics.columns, *_NUMBERS], pl.Float64())
    types |= dict.fromkeys(_FLAGS, pl.Boolean())
    types |= dict.fromkeys(_TEXTS, pl.String())
    return {name: dtype for name, dtype in types.items() if name not in (*KEY, "reward")}


def diagnostics_of(frozen: FrozenPlan | None) -> Diagnostics:
    return (frozen and frozen.diagnostics) or BUNDLED_DIAGNOSTICS


def row_schema(frozen: FrozenPlan | None) -> dict[str, pl.DataType]:
    return KEY | {"reward": pl.Float64()} | measure_types(diagnostics_of(frozen))


def with_start(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(start=_TASK_AND_SEED if rows["task"].count() else "seed")


class LostEpisode(BaseModel):
    """An episode that crashed at every try. It has no row, and a resume tries it again."""

    cell: str
    task: str | None = None
    seed: int
    draw: int
    error: str
    at_reset: bool = False  # the env failed before the policy was ever called

    @property
    def start(self) -> Start:
        return Start(self.seed, self.task)

    @property
    def last_line(self) -> str:
        return shorten(self.error.rpartition("\n")[2], 200)

    def __str__(self) -> str:
        return f"{self.cell}, {self.start}, draw {self.draw} ({self.last_line})"


@dataclass(frozen=True)
class CellInfo:
    """What is known about a cell besides its rows. For an imported table, that may be little."""

    name: str
    is_stochastic: bool = True
    family: str | None = None
    anchor: str | None = None  # its own name, when its draw 0 is the anchor
    decoder: Decoder | None = None
    hedge_for: str | None = None
    repeats_of: str | None = None
    is_complete: bool = True
    owns_noise: bool = False
    checkpoint: str | None = None  # the type of its model, as `model_type_of` gives it
    acting_error: str | None = None
    is_large: bool = False  # as a VLA is

    @classmethod
    def of(cls, cell: Cell, is_complete: bool = True) -> Self:
        shared = cell.family, cell.anchor, cell.decoder, cell.hedge_for, cell.repeats_of
        of_policy = cell.owns_noise, cell.checkpoint, cell.acting_error, cell.is_large
        return cls(cell.name, cell.is_stochastic, *shared, is_complete, *of_policy)


@dataclass(frozen=True)
class Evaluations:
    """Results that each hold one episode a start. The first is the others' baseline."""

    rows: dict[str, pl.DataFrame]  # by name: task, seed, other_start, reward and success
    files: dict[str, list[Path]]
    # What `seed` holds: a seed, an episode's number, that number since the seed is fixed, nothing.
    start_source: Literal["seed", "number", "fixed-seed", "none"]
    start_column: str | None
    other_start_column: str | None  # one that may be the start, though `start_column` was taken
    differing_settings: list[str]  # of the env, where the files record them
    warnings: list[Note]


@dataclass(frozen=True)
class Table:
    """`rows` has every column of `row_schema`, null where unknown, for the complete cells only.

    An imported table's seeds and draws may be text.
    """

    rows: pl.DataFrame
    cells: list[CellInfo]
    reward: str = "reward"
    frozen: FrozenPlan | None = None
    warnings: list[Note] = field(default_factory=list)
    # What must be true of the files, and only their owner can know.
    assumptions: list[Note] = field(default_factory=list)
    are_files_draws: bool = False  # each file was one evaluation, so K is their number
    evaluations: Evaluations | None = None  # if they cannot be draws too, there are no `cells`
    oracles: list[Check] = field(default_factory=list)
    lost: list[LostEpisode] = field(default_factory=list)
    left_out: frozenset[Start] = frozenset()  # the starts that the env cannot be reset to
    goal: str | None = None  # if the user named one
    named: frozenset[str] = frozenset({"effect", "reward"})  # those of the two that the user gave
    # These load, by key, the env's other numbers and how the episodes ended.
    measures: Callable[[], pl.DataFrame] | None = None
    endings: Callable[[], pl.DataFrame] | None = None
    folders: tuple[Path, ...] = ()
    collection: Collection = field(default_factory=Collection)
    vectors: dict[str, dict[str, Vectors]] = field(default_factory=dict)  # by cell and read
    vector_states: dict[tuple[str, str], VectorState] = field(default_factory=dict)
    # By cell and read: those that are shown but decide nothing, with what to say of their signal.
    reads_that_only_hint: dict[tuple[str, str], Note] = field(default_factory=dict)
    added_rows: pl.DataFrame | None = None  # those of the finished stages of --until-sure
    unfinished_stages: list[str] = field(default_factory=list)  # the cells that have one
    train_episodes: int | None = None  # the budget that the run was given
    train_batch: int | None = None
    best_reward: float | None = None  # of `reward`, if the user gave it
    trainer_config: TrainerConfig | None = None

    @classmethod
    def of(cls, rows: Iterable[dict[str, Any]], frozen: FrozenPlan) -> Self:
        """Rows that were never stored, such as those of the oracles."""
        frame = pl.DataFrame(list(rows), schema=row_schema(frozen))
        cells = [CellInfo.of(cell) for cell in frozen.cells if cell.name in frame["cell"]]
        return cls(frame, cells, frozen.plan.reward, frozen)

    @property
    def diagnostics(self) -> Diagnostics:
        return diagnostics_of(self.frozen)

    @property
    def is_paired_only(self) -> bool:
        """Whether the rows pair by start but cannot be recomputed bit for bit."""
        return self.frozen is not None and self.frozen.has_noise_floor
