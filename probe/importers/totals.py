"""A table of totals, in which a row holds k successes of n episodes."""

import re

import polars as pl

from grpo_probe.errors import InputError
from grpo_probe.notes import Note, warning
from grpo_probe.probe.importers.columns import MAY_BE_CELLS, NAMES, SUMMARY_LABEL, TASK_COLUMNS
from grpo_probe.probe.importers.settings import ColumnSettings
from grpo_probe.tabular import values
from grpo_probe.tabular.limits import check_shape
from grpo_probe.tabular.sheet import Sheet, column_key

_COUNT_OF = r"(n_|num_|number_of_|total_)?"
_EPISODES = rf"{_COUNT_OF}(eval_)?(episodes|trials|rollouts)|episode_count"
_MAY_BE_EPISODES = rf"{_COUNT_OF}attempts|n|total|count"
_SUCCESSES = rf"{_COUNT_OF}(success(es|ful)?|succeeded|solved|passed|wins)|success_count|k"
_FAILURES = rf"{_COUNT_OF}(failures|failed|fails)"
_RATES = r"pc_success|success(_rate)?_\(?%\)?|success_rate|sr"
_K_OF_N = r"^(\d+) ?(?:/|of) ?(\d+)$"


def as_episodes(sheet: Sheet, settings: ColumnSettings, warnings: list[Note]) -> Sheet | None:
    """A row for each episode, with no start, or None if the sheet is not of totals."""
    named = column_key(settings.reward or settings.success_column or "")
    scored = named if sheet.has(named) else _column(sheet, _SUCCESSES) or _column(sheet, _RATES)
    if scored is None or settings.seed_column or not _holds_totals(sheet, scored, settings):
        return None
    sheet = _without_summary_rows(sheet, warnings)
    successes, episodes = _counts(sheet, scored, settings)
    is_right = (successes >= 0) & (successes <= episodes) & (successes == successes.round())
    if len(wrong := (~is_right.fill_null(False)).arg_true()):
        raise InputError(
            f"{sheet.place(wrong[0])}: {scored} is no number of successes out of the row's "
            "episodes; mend it, or delete the row."
        )
    check_shape(sheet.path, int(episodes.sum()), 1)
    warnings.append(warning("rows-are-totals", path=sheet.path, column=scored))
    labels = "cell", column_key(settings.cell_column or ""), *MAY_BE_CELLS, *TASK_COLUMNS
    numbers = pl.int_ranges(episodes.cast(pl.Int64), eager=True)
    frame = sheet.frame.with_columns(success=numbers, wins=successes).filter(episodes > 0)
    frame = frame.explode("success").with_columns(pl.col("success") < pl.col("wins"))
    return Sheet(sheet.path, frame.select(*filter(sheet.has, dict.fromkeys(labels)), "success"))


def _column(sheet: Sheet, pattern: str) -> str | None:
    return next((name for name in sheet.frame.columns if re.fullmatch(pattern, name)), None)


def _holds_totals(sheet: Sheet, scored: str, settings: ColumnSettings) -> bool:
    """A table of episodes may count things too, such as the attempts at a grasp."""
    if _is_k_of_n(sheet, scored):
        return True
    counted = _column(sheet, _EPISODES)
    other_outcomes = {*NAMES["reward"], *NAMES["success"]} - {scored}
    has_starts = any(map(sheet.has, NAMES["seed"]))
    if scored in NAMES["reward"] or (has_starts and any(map(sheet.has, other_outcomes))):
        return False
    if not (counted or _column(sheet, _MAY_BE_EPISODES) or _column(sheet, _FAILURES)):
        return False
    if re.fullmatch(_RATES, scored):
        return True
    numbers = _numbers(sheet, scored, settings).drop_nulls()
    if not re.fullmatch(_SUCCESSES, scored):  # the user named it
        return bool(counted and not has_starts and (numbers == numbers.round()).all())
    if not numbers.is_in([0.0, 1.0]).all():
        return True
    # These may be flags, beside a column that only numbers the episodes.
    if counted is None or has_starts:
        return scored.endswith("successes")
    return scored not in NAMES["success"] or sheet.frame[counted].is_duplicated().all()


def _is_k_of_n(sheet: Sheet, name: str) -> bool:
    return values.labels(sheet, name).str.contains(_K_OF_N).any()


def _without_summary_rows(sheet: Sheet, warnings: list[Note]) -> Sheet:
    labels = values.labels(sheet, sheet.frame.columns[0]).fill_null("")
    is_summary = labels.str.contains(f"(?i)^(all( tasks)?|{SUMMARY_LABEL.pattern})$")
    if is_summary.all():
        return sheet
    for row in is_summary.arg_true():
        line = None if sheet.lines is None else sheet.lines[row]
        figures = {"path": sheet.path, "line": line, "row": row + 1, "label": labels[row]}
        warnings.append(warning("row-is-a-summary", **figures))
    return sheet.filter(~is_summary)


def _counts(sheet: Sheet, scored: str, settings: ColumnSettings) -> tuple[pl.Series, pl.Series]:
    """Each row's successes and episodes."""
    if _is_k_of_n(sheet, scored):
        text = values.labels(sheet, scored)
        successes, episodes = (text.str.extract(_K_OF_N, n).cast(pl.Float64) for n in (1, 2))
        return successes, episodes
    numbers = _numbers(sheet, scored, settings)
    counted = _column(sheet, _EPISODES) or _column(sheet, _MAY_BE_EPISODES)
    if counted is None:
        return numbers, numbers + _numbers(sheet, str(_column(sheet, _FAILURES)), settings)
    episodes = values.whole_numbers(sheet, counted, settings.decimal).cast(pl.Float64)
    has_signs = values.labels(sheet, scored).str.ends_with("%").any()
    is_whole, is_above_one = (numbers == numbers.round()).all(), (numbers > 1).any()
    if not re.fullmatch(_RATES, scored) and not has_signs and (is_whole or is_above_one):
        return numbers, episodes
    is_percent = has_signs or "%" in scored or scored == "pc_success" or is_above_one
    if not is_percent and is_whole and 0 < numbers.sum() < len(numbers) and episodes.ge(100).all():
        raise InputError(
            f"{sheet.path}: a {scored} of 1 may be 1% or 100%; write its values with a % sign."
        )
    return (numbers * episodes / (100 if is_percent else 1)).round(), episodes


def _numbers(sheet: Sheet, name: str, settings: ColumnSettings) -> pl.Series:
    bare = values.labels(sheet, name).str.strip_chars_end("% ")
    return values.numbers(sheet.with_columns(**{name: bare}), name, settings.decimal)
