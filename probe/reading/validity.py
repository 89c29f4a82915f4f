"""Validity guards: faults of the harness that show in the rows themselves."""

import polars as pl

_MOST_FAILURES = 0.05


def find_faults(rows: pl.DataFrame) -> list[str]:
    """One sentence for each guard that fails."""
    faults = []
    failures = rows["failure"].drop_nulls()
    if len(failures) > _MOST_FAILURES * rows.height:
        faults.append(
            f"{len(failures)} of {rows.height} episodes broke, which is over "
            f"{_MOST_FAILURES:.0%}; the commonest failure is: {failures.mode().sort()[0]}."
        )
    if struck := rows.filter(pl.col("reset_strikes") > 0).height:
        faults.append(f"In {struck} episodes the arm struck the object during the reset.")
    return faults
