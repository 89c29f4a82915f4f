"""An audit's answer, in rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from grpo_probe.charts.words import log_forecast
from grpo_probe.charts.words.scale import Scale
from grpo_probe.charts.words.screen import ALWAYS, DETAIL, URGENT, USEFUL, Grid, Label, Line, Screen
from grpo_probe.errors import first_few
from grpo_probe.text import shorten

if TYPE_CHECKING:
    from grpo_probe.training.audit.checks import Audit
    from grpo_probe.training.audit.results import AuditCheck, Remark

# These compare runs. Every other remark is about a risk in one.
_COMPARISONS = ("paired-seeds", "same-config", "config", "unpaired-seeds", "shared-seed")
_OF_THE_PAST = "no-forecast-of-the-past"
# The first that any run calls for leads.
_NEXT_STEPS = {
    "mend": "Mend what is named above, and audit the new log.",
    "stop": "Stop the run, and keep its best checkpoint.",
    "go on": "Let the run go on, and audit its log again later.",
    "unsure": "Audit it again once the log holds more.",
}


def audit_screen(audit: Audit) -> Screen:
    """That of its only run, or else one with a table of its runs."""
    if len(audit.runs) == 1:
        return run_screen(audit, audit.runs[0])
    decisions = Counter(_decision(audit, run) for run in audit.runs)
    first = next((each for each in _NEXT_STEPS if each in decisions), "unsure")
    count = "each" if len(decisions) == 1 else decisions[first]
    title = f"That holds for {count} of the {len(audit.runs)} runs."
    metrics = dict.fromkeys(shorten(each.metric) for each in audit.forecast.values())
    rows: dict[Label, list[Line]] = {"Goal": [Line(first_few(metrics))] if metrics else []}
    rows |= _health(audit, audit.runs)
    table = [["run", "advice", "step", "now", "at step", "after [80%]"]]
    table += [_table_row(audit, run) for run in audit.runs]
    return Screen(first, title, rows, Line(_NEXT_STEPS[first]), [Grid(table, "")])


def run_screen(audit: Audit, run: str) -> Screen:
    decision, forecast = _decision(audit, run), audit.forecast.get(run)
    rows: dict[Label, list[Line]] = {}
    if forecast is None:
        title = f"There is no forecast. {audit.no_forecast[run].text}"
    else:
        title, rows = log_forecast.advice(forecast), log_forecast.rows(forecast)
        if decision == "mend":
            rows["Why"] = [Line(title, USEFUL)]
            title = "A check found a fault in the training."
    rows |= _health(audit, [run])
    if forecast is None:  # so there is room for what to log
        untold = [c for c in audit.checks if c.status == "cannot tell" and run in c.arms]
        rows["Checks"] += [Line(f"{each.name}: {each.detail}", DETAIL) for each in untold]
    if forecast and forecast.decision == "go-on":
        rows["Cost"] = [Line(log_forecast.enough(forecast), URGENT)]
    step = _NEXT_STEPS[decision]
    if decision == "unsure" and not forecast and audit.no_forecast[run].code == _OF_THE_PAST:
        step = "Give a later --forecast-step, or leave it out."
    return Screen(decision, title, rows, Line(step))


def _decision(audit: Audit, run: str) -> str:
    if any(check.status == "found" and run in check.arms for check in audit.checks):
        return "mend"
    if run in audit.forecast:
        return audit.forecast[run].decision.replace("-", " ")
    is_faulty = audit.no_forecast[run].code in ("no-forecast-after-a-fault", "metric-not-finite")
    return "mend" if is_faulty else "unsure"


def _table_row(audit: Audit, run: str) -> list[str]:
    forecast, row = audit.forecast.get(run), [shorten(run, 30), _decision(audit, run)]
    if forecast is None:
        return [*row, "-", "-", "-", "-"]
    scale, now = Scale(forecast.is_rate), forecast.now
    after = "{} [{}, {}]".format(*map(scale.score, (forecast.score, *forecast.ci80)))
    return [*row, f"{now.step:,}", scale.score(now.score), f"{forecast.step:,}", after]


def _health(audit: Audit, runs: Sequence[str]) -> dict[Label, list[Line]]:
    """The faults, warnings and remarks about these runs, and what the checks came to."""
    is_whole = len(runs) == len(audit.runs)
    checks = [each for each in audit.checks if not set(runs).isdisjoint(each.arms)]
    remarks = [each for each in audit.remarks if is_whole or each.cells == list(runs)]

    def line(each: AuditCheck | Remark, names: Sequence[str], text: str, rank: int) -> Line:
        where = f", in {first_few(map(shorten, names), most=3)}" if len(audit.runs) > 1 else ""
        return Line(f"{each.name}{where}: {text}", rank)

    risks = []
    for name in dict.fromkeys(each.name for each in checks if each.status == "found"):
        found = [each for each in checks if (each.name, each.status) == (name, "found")]
        names = list(dict.fromkeys(run for each in found for run in each.arms))
        risks.append(line(found[0], names, found[0].detail, ALWAYS))
    risks += [line(r, r.cells, r.text, URGENT) for r in remarks if r.name not in _COMPARISONS]
    if is_whole:
        risks += [Line(note.text, URGENT) for note in audit.warnings]
    if not risks:
        is_checked = any(each.status == "clear" for each in checks)
        risks = [Line("No fault was found." if is_checked else "The log shows too little to tell.")]
    compared = [each for name in _COMPARISONS for each in remarks if each.name == name]
    return {
        "Seen": [line(each, each.cells, each.text, DETAIL) for each in compared],
        "Risk": risks,
        "Checks": _other_checks(checks),
    }


def _other_checks(checks: Sequence[AuditCheck]) -> list[Line]:
    """A check is clear only if it is so in every run."""
    found = {each.name for each in checks if each.status == "found"}
    untold = {each.name for each in checks if each.status == "cannot tell"} - found
    clear = {each.name for each in checks} - found - untold
    lines = [Line(f"Clear: {', '.join(sorted(clear))}.", URGENT)] if clear else []
    if untold:
        lines.append(Line(f"The log cannot tell: {', '.join(sorted(untold))}."))
    return lines
