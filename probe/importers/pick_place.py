"""The rows of other probes of the pick-place task, which record the object's distances."""

from dataclasses import replace

import polars as pl

from grpo_probe.tabular import values
from grpo_probe.tabular.sheet import DecimalMark, Sheet

DISTANCES = ("initial_cm", "final_cm")


def with_progress(sheet: Sheet, decimal: DecimalMark | None) -> Sheet:
    """Add the measures that the bundled task reports, if the sheet has those distances."""

    def number(name: str) -> pl.Series:
        return values.numbers(sheet, name, decimal)

    if not sheet.has(*DISTANCES):
        return sheet
    derived = {"progress_final_cm": number("initial_cm") - number("final_cm")}
    if sheet.has("progress_final_cm"):
        stated = number("progress_final_cm")
        derived["progress_final_cm"] = stated.zip_with(stated.is_not_null(), derived[stated.name])
    if sheet.has("min_cm") and not sheet.has("progress_cm"):
        derived["progress_cm"] = number("initial_cm") - number("min_cm")
    if sheet.has("success_tick") and not sheet.has("success"):
        derived["success"] = (number("success_tick").fill_nan(None) >= 0).fill_null(False)
    return replace(sheet, frame=sheet.frame.with_columns(**derived))
