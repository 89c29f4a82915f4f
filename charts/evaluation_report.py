"""The report of a comparison of evaluations."""

from pathlib import Path

from grpo_probe.charts.page import save_asked_page
from grpo_probe.charts.words import evaluations as words
from grpo_probe.probe.analysis.compare.results import ComparedEvaluations

_PAGE = "evaluation_report.html"


def save_evaluation_report(compared: ComparedEvaluations, path: Path) -> None:
    """Write a comparison as one self-contained page."""
    comparisons = compared.evaluations.comparisons
    overall = {each.evaluation: each.overall for each in comparisons}
    changes = [change for each in comparisons for change in (each.overall, *each.tasks.values())]
    # The largest size on the page's one axis.
    reach = max(abs(x) for each in changes for x in (each.difference, *(each.ci95 or ()))) or 1
    save_asked_page(_PAGE, path, compared=compared, words=words, overall=overall, reach=reach)
