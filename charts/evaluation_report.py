"""The report of a comparison of evaluations."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from grpo_probe.charts.page import save_page
from grpo_probe.charts.words import evaluations as words
from grpo_probe.errors import InputError
from grpo_probe.probe.analysis.compare.results import ComparedEvaluations, MeanDifference


class _Line(NamedTuple):
    """A difference drawn on an axis, with places in percent of its width. Zero is at 50."""

    name: str
    change: MeanDifference
    low: float
    middle: float
    high: float


def save_evaluation_report(compared: ComparedEvaluations, path: Path) -> None:
    """Write a comparison as one self-contained page."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"report: {path} must end in .html, so that it replaces no other file.")
    found = compared.evaluations
    overall = {each.evaluation: each.overall for each in found.comparisons}
    changes = [*overall.values(), *(c for each in found.comparisons for c in each.tasks.values())]
    reach = max(abs(x) for change in changes for x in _places(change)) or 1
    try:
        save_page(
            "evaluation_report.html",
            path,
            compared=compared,
            found=found,
            words=words,
            overall=_lines(overall, reach),
            tasks={each.evaluation: _lines(each.tasks, reach) for each in found.comparisons},
        )
    except OSError as error:
        raise InputError(f"report: cannot write {path} ({error.strerror}).") from None


def _places(change: MeanDifference) -> tuple[float, float, float]:
    low, high = change.ci95 or (change.difference, change.difference)
    return low, change.difference, high


def _lines(changes: Mapping[str, MeanDifference], reach: float) -> list[_Line]:
    """HTML draws them, since a picture with long task names cannot be read on a phone."""
    return [
        _Line(name, change, *(round(50 + 48 * x / reach, 2) for x in _places(change)))
        for name, change in changes.items()
    ]
