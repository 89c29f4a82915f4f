"""What a user may say about the columns of their tables."""

from typing import Annotated, Literal

from grpo_probe.settings import OneOrSeveral, Settings, setting

_Names = Annotated[tuple[str, ...], OneOrSeveral]


class ColumnSettings(Settings):
    """A column that is not named here is found by its usual names."""

    reward: str | None = setting(None, "The column to read as the reward.", metavar="COLUMN")
    seed_column: _Names = setting(
        (),
        "The column that tells a table's starts apart. Repeat it if that takes several.",
        "repeated",
        metavar="COLUMN",
    )
    cell_column: str | None = setting(
        None, "The column that tells policies and samplers apart.", metavar="COLUMN"
    )
    draw_column: str | None = setting(
        None, "The column that numbers the attempts at a start.", metavar="COLUMN"
    )
    step_column: str | None = setting(
        None,
        "For a table with a row for each step: the column that counts them. Each episode's rewards "
        "are added up.",
        metavar="COLUMN",
    )
    ignore_column: _Names = setting(
        (), "A column to leave out, whatever it seems to hold.", "repeated", metavar="COLUMN"
    )
    success_column: str | None = setting(
        None, "The column that says whether an attempt succeeded.", metavar="COLUMN"
    )
    anchor: _Names = setting(
        (),
        "The cell that one cell, or every other, is compared with.",
        "repeated",
        metavar="[CELL=]ANCHOR",
    )
    family: _Names = setting(
        (),
        "The kind of head of one cell, or of all: ar, flow or gaussian.",
        "repeated",
        metavar="[CELL=]FAMILY",
    )
    decimal: Literal["point", "comma"] | None = setting(
        None, "The decimal mark, where a table leaves it in doubt."
    )
