"""grpo-probe read"""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import Positional, UseAppendAction, arg

from grpo_probe.cli.output import show_reads
from grpo_probe.cli.plan_flags import named


@dataclass
class Read:
    """Compute the reads and the verdict from run folders, or from other tools' results."""

    paths: Annotated[Positional[list[Path]], named("PATH ...")]
    """Run folders, or CSV, TSV, JSON, JSONL and Parquet files of up to 1 GiB in all."""
    effect: Annotated[float | None, named("X")] = None
    """The smallest gain worth training for, in the reward's unit."""
    reward: Annotated[str | None, named("COLUMN")] = None
    """The column to read as the reward."""
    knock_away: Annotated[float | None, named("X")] = None
    """A reward this low counts as a knock-away."""
    report: Annotated[Path | None, named("FILE.html")] = None
    """Write a self-contained page too."""
    json: bool = False
    """Print the reads as JSON."""
    seed_column: Annotated[UseAppendAction[list[str]], named("COLUMN")] = field(
        default_factory=list
    )
    """The column that tells a table's starts apart. Repeat it if that takes several."""
    cell_column: Annotated[str | None, named("COLUMN")] = None
    """The column that tells policies and samplers apart."""
    draw_column: Annotated[str | None, named("COLUMN")] = None
    """The column that numbers the attempts at a start."""
    success_column: Annotated[str | None, named("COLUMN")] = None
    """The column that says whether an attempt succeeded."""
    anchor: Annotated[UseAppendAction[list[str]], named("[CELL=]ANCHOR")] = field(
        default_factory=list
    )
    """The cell that one cell, or every other, is compared with."""
    family: Annotated[UseAppendAction[list[str]], named("[CELL=]FAMILY")] = field(
        default_factory=list
    )
    """The kind of head of one cell, or of all: ar or flow."""
    decimal: Annotated[Literal["point", "comma"] | None, arg(help_behavior_hint="")] = None
    """The decimal mark, where a table leaves it in doubt."""

    def execute(self) -> int:
        from grpo_probe.api import read

        options = asdict(self)
        paths, as_json = options.pop("paths"), options.pop("json")
        return show_reads(read(*paths, **options), as_json)
