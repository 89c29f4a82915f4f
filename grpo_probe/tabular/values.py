"""Read a sheet's columns as numbers, flags or labels, however they are spelled."""

import polars as pl

from grpo_probe.errors import InputError
from grpo_probe.tabular.sheet import DecimalMark, Sheet
from grpo_probe.text import shorten

_MISSING = ["", "-", "–", "—", "na", "n/a", "#n/a", "<na>", "null", "none", "nil", "\\n"]
_TRUE = ["true", "t", "yes", "y", "wahr", "vrai", "verdadero", "ja", "oui", "success"]
_FALSE = ["false", "f", "no", "n", "falsch", "faux", "falso", "nein", "non", "fail", "failure"]
_FLAGS = dict.fromkeys(_TRUE, "1") | dict.fromkeys(_FALSE, "0")


def numbers(sheet: Sheet, name: str, decimal: DecimalMark | None = None) -> pl.Series:
    """Floats, with null where the value is missing. TRUE and yes count as 1."""
    column = sheet.frame[name]
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        return column.cast(pl.Float64)
    column = column.cast(pl.String)
    if decimal is None and (_may_mark_thousands(column, ".") or _may_mark_thousands(column, ",")):
        decimal = sheet.given_decimal or ("comma" if _has_decimal_commas(sheet) else None)
    plain = column.cast(pl.Float64, strict=False)
    if plain.null_count() == column.null_count() and decimal != "comma":
        return plain
    text = _plainly_spelled(column)
    decimal = decimal or _decimal_mark(sheet, text)
    mark, thousands = (",", ".") if decimal == "comma" else (".", ",")
    stray = _is_decimal_mark(text, thousands)
    bare = text.str.replace_all(thousands, "", literal=True).str.replace(",", ".", literal=True)
    values = bare.cast(pl.Float64, strict=False)
    _refuse(sheet, name, stray, f"does not have the decimal mark {mark!r} of the other values")
    _refuse(sheet, name, values.is_null() & text.is_not_null(), "is not a number")
    return values


def whole_numbers(sheet: Sheet, name: str, decimal: DecimalMark | None = None) -> pl.Series:
    """Counts, such as steps. In these, 1,100 is no fraction, and nor is 1.100 beside a 900."""
    text, decimal = sheet.frame[name], decimal or sheet.given_decimal
    if decimal is None and text.dtype == pl.String:
        has_hundreds = text.str.contains(r"^\s*\d{3}\s*$|\.\d{3}\.").any()  # or millions
        if _may_mark_thousands(text, ",") and (has_hundreds or not _has_decimal_commas(sheet)):
            decimal = "point"
        elif _may_mark_thousands(text, ".") and has_hundreds:
            decimal = "comma"
    found = numbers(sheet, name, decimal)
    whole = found.cast(pl.Int64, strict=False)
    if len(rows := (found != whole).arg_true()):  # Rounding would merge several steps into one.
        raise InputError(
            f"{sheet.place(rows[0])}: {name} holds fractions, such as {shorten(text[rows[0]])}; "
            "name a column of whole numbers, or give --decimal if its mark separates thousands."
        )
    return whole


def flags(sheet: Sheet, name: str) -> pl.Series:
    """Booleans, with null where the value is missing."""
    values = numbers(sheet, name).fill_nan(None)
    _refuse(sheet, name, ~values.is_in([0.0, 1.0]), "is neither true nor false")
    return values == 1


def labels(sheet: Sheet, name: str) -> pl.Series:
    """Trimmed text, with null where it is empty."""
    text = sheet.frame[name].cast(pl.String).str.strip_chars().str.normalize("NFC")
    text = text.str.replace_all("[\xa0\u202f]", " ")  # no-break spaces look like any other
    return text.set(text == "", None)


def identifiers(sheet: Sheet, name: str) -> pl.Series:
    """Labels that match across files, though one was saved with 7.0 where another has 7."""
    text = labels(sheet, name)
    whole = _as_whole_numbers(text)
    return whole.cast(pl.String) if whole.null_count() == text.null_count() else text


def _as_whole_numbers(text: pl.Series) -> pl.Series:
    """1000, 1000.0 and 1,000 are one number. Any other text becomes null."""
    plain = text.cast(pl.Int64, strict=False)
    if plain.null_count() == text.null_count():
        return plain
    whole = text.str.replace(r"[.,]0{1,2}$", "")
    if not text.str.contains(r"[.,]000$").all():  # or they may be decimals
        in_thousands = whole.str.contains(r"^[1-9]\d{0,2}([., '’]\d{3})+$").fill_null(False)
        whole = whole.str.replace_all(r"\D", "").zip_with(in_thousands, whole)
    return whole.cast(pl.Int64, strict=False)


def keys(sheet: Sheet, name: str, whole_numbers: bool = True) -> pl.Series:
    """Labels that every row must have. 7, 07 and 7.0 are one key if all are whole numbers."""
    text = labels(sheet, name)
    _refuse(sheet, name, text.is_null(), "is empty")
    if whole_numbers:
        rounded = text.str.contains(r"^\d([.,]\d+)?[eE]\+\d\d$")
        _refuse(sheet, name, rounded, "was saved as a float, which has lost its last digits")
    whole = _as_whole_numbers(text)
    return whole if whole_numbers and not whole.null_count() else text


def _plainly_spelled(column: pl.Series) -> pl.Series:
    """Undo what spreadsheets do to numbers, except for their points and commas."""
    # A leading apostrophe is how Excel marks a number that is stored as text.
    text = column.str.to_lowercase().str.replace_all(r"^\s*'|\s+$|^\s+", "").replace(_FLAGS)
    text = text.str.replace_all(r"(\d)[\s'’](\d{3})", "${1}${2}")  # 1 250 and 1'250 are 1250.
    text = text.str.replace(r"^[−–](.)", "-${1}")
    return text.set(text.is_in(_MISSING), None)


def _is_decimal_mark(text: pl.Series, mark: str) -> pl.Series:
    """Whether each value holds `mark` in a place where it cannot be separating thousands."""
    other = "," if mark == "." else "."
    in_thousands = rf"^[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(\{other}\d*)?$"
    return text.str.contains(mark, literal=True) & ~text.str.contains(in_thousands)


def _may_mark_thousands(text: pl.Series, mark: str) -> bool:
    text = text.str.strip_chars()
    return text.str.contains(mark, literal=True).any() and not _is_decimal_mark(text, mark).any()


def _has_decimal_commas(sheet: Sheet) -> bool:
    """Whether a column of numbers proves that, as 0,25 does and 1,250 does not."""
    if sheet.likely_decimal != "comma":
        return False
    text = pl.col(pl.String).str.strip_chars()
    are_numbers = text.str.contains(r"^[+-]?[\d.]*,?\d*([eE][+-]?\d+)?$").all()
    has_proof = text.str.contains(r"^[+-]?(0,\d+|[\d.]*\d,(\d\d?|\d{4,}))$").any()
    return bool(sheet.frame.select(pl.any_horizontal(are_numbers & has_proof)).item())


def _decimal_mark(sheet: Sheet, text: pl.Series) -> DecimalMark:
    """The mark that some value proves. A guess could make a reward 1,000 times too large."""
    commas = text.str.contains(",", literal=True)
    if not commas.any():
        return "point"
    if _is_decimal_mark(text, ",").any():
        return "comma"
    if _is_decimal_mark(text, ".").any():
        return "point"
    if sheet.likely_decimal is None:
        row = commas.arg_true()[0]
        raise InputError(
            f"{sheet.place(row)}: the comma in {text.name} {text[row]!r} may mark decimals or "
            "thousands; give --decimal comma or --decimal point."
        )
    return sheet.likely_decimal


def _refuse(sheet: Sheet, name: str, wrong: pl.Series, problem: str) -> None:
    rows = wrong.arg_true()
    if len(rows):
        value = shorten(sheet.frame[name][rows[0]] or "")
        shown = f"{name} {value!r}" if value.strip() else name
        raise InputError(f"{sheet.place(rows[0])}: {shown} {problem}; mend it, or delete the row.")
