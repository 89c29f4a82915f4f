"""The report of a comparison of evaluations."""

from pathlib import Path

from grpo_probe.charts.page import save_page
from grpo_probe.charts.words import evaluations as words
from grpo_probe.errors import InputError
from grpo_probe.probe.analysis.compare.results import ComparedEvaluations

_PAGE = "evaluation_report.html"


def save_evaluation_report(compared: ComparedEvaluations, path: Path) -> None:
    """Write a comparison as one self-contained page."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"report: {path} must end in .html, so that it replaces no other file.")
    comparisons = compared.evaluations.comparisons
    overall = {each.evaluation: each.overall for each in comparisons}
    changes = [change for each in comparisons for change in (each.overall, *each.tasks.values())]
    # The largest size on the page's one axis.
    reach = max(abs(x) for each in changes for x in (each.difference, *(each.ci95 or ()))) or 1
    try:
        save_page(_PAGE, path, compared=compared, words=words, overall=overall, reach=reach)
    except OSError as error:
        raise InputError(f"report: cannot write {path} ({error.strerror}).") from None
