"""Score the test cases as the protocol says. Gains and errors are in units of `effect`."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit, logit

from benchmarks.forecast import cases, curve_scoring, figure, records
from benchmarks.forecast.case import BATCH, SUCCESS_EFFECT, Case
from benchmarks.forecast.running import RLINF_BATCH
from grpo_probe.probe.analysis.forecast.figures import NORMAL_90, Question, forecast_of
from grpo_probe.probe.analysis.forecast.model import Futures
from grpo_probe.probe.analysis.forecast.summary import ProbeSummary
from grpo_probe.probe.analysis.forecast.track_record import (
    RECORD_FILE,
    Outcomes,
    Record,
    TrackRecord,
    kind_of,
)
from grpo_probe.probe.trainers import TRAINERS, own, schedule_for
from grpo_probe.text import write_atomically

FIGURES = Path(__file__).parents[2] / "docs/figures"
RESAMPLES = 10_000
_ADVISERS = {
    "probe": "The probe",
    "pilot": "After a pilot",
    "unread": "Without the read",
    "rule": "The best rule",
}
Table = dict[str, np.ndarray]


def holds(low: float, median: float, high: float, gain: float, error: float) -> bool:
    """The gain is itself a measurement, so its error is added to each side of the interval."""
    side = median - low if gain < median else high - median
    return bool(abs(gain - median) <= np.hypot(side, NORMAL_90 * error))


def _forecast_from(summary: ProbeSummary, case: Case, trainer: str, effect: float) -> dict:
    batch = BATCH if trainer == own.NAME else RLINF_BATCH
    schedule = schedule_for(TRAINERS.get(trainer), False, None, summary.draws, batch)
    question = Question(schedule, case.episodes, effect)
    return forecast_of(Futures(summary, 4_000), question, "room").model_dump()


def _without_the_read(summary: ProbeSummary) -> ProbeSummary:
    blind = {"signal": None, "signal_kept": len(summary.tasks) ** -0.5}
    tasks = {name: task.model_copy(update=blind) for name, task in summary.tasks.items()}
    return summary.model_copy(update={"tasks": tasks})


def _row(case: Case, said: dict, truth: dict) -> dict:
    summary, effect = ProbeSummary(**said["summary"]), said["effect"]
    gain, usual = max(truth["gain"], 0), max(truth["usual"]["gain"], 0)
    row = {
        "case": case.name,
        "task": case.task,
        "kind": kind_of(case.trainer, "suite" in case.traits, case.is_on_success),
        "is_foreign": "foreign" in case.traits,
        "is_on_success": case.is_on_success,
        "start": summary.mean,
        "calls": summary.calls,
        "gain": gain / effect,
        "usual_gain": usual / effect,
        "gains": usual >= effect,
        "at_our_pace": _forecast_from(summary, case, own.NAME, effect)["gain"] / effect,
    }
    unread = _forecast_from(_without_the_read(summary), case, case.trainer, effect)
    for who, forecast in ("probe", said["probe"]), ("pilot", said["pilot"]), ("unread", unread):
        (low, high), median = forecast["ci80"], forecast["gain"]
        of_usual = forecast["usual"] or forecast
        usual_figures = of_usual["ci80"][0], of_usual["gain"], of_usual["ci80"][1]
        row |= {
            who: forecast.get("decision", "unsure"),
            f"{who}_gain": median / effect,
            f"{who}_low": low / effect,
            f"{who}_high": high / effect,
            f"{who}_holds": holds(low, median, high, gain, truth["error"]),
            f"{who}_holds_strictly": low <= gain <= high,
            f"{who}_usual_holds": holds(*usual_figures, usual, truth["usual"]["error"]),
        }
    return row


def table_of(some: list[Case], folder: Path) -> pl.DataFrame:
    """A row for each of the cases that has ended."""
    forecasts, trainings = (records.load(folder, part) for part in ("forecasts", "trainings"))
    ended = [each for each in some if each.name in forecasts and each.name in trainings]
    frame = pl.DataFrame([_row(c, forecasts[c.name], trainings[c.name]) for c in ended])
    parts = frame.partition_by("is_on_success") if ended else [frame]
    return pl.concat(part.with_columns(rule_gain=best_rule(part)) for part in parts)


def best_rule(frame: pl.DataFrame) -> np.ndarray:
    """The gains by the rule that fits these very cases best. They all have the same budget.

    The rules are a fixed gain and, for success, a fixed share of the room or rise in log-odds.
    """
    start, gains = frame["start"].to_numpy(), frame["gain"].to_numpy()
    values = np.linspace(0, 10, 1001)[:, None]
    rules = [values + 0 * start]
    if frame["is_on_success"].all():
        risen = expit(logit(start.clip(1e-3, 1 - 1e-3)) + values)
        rules += [values / 10 * (1 - start) / SUCCESS_EFFECT, (risen - start) / SUCCESS_EFFECT]
    tried = np.concatenate(rules)
    return tried[abs(tried - gains).mean(axis=1).argmin()]


def decided(table: Table, who: str) -> float:
    return np.isin(table[who], ("train", "park")).mean()


def _mean(values: np.ndarray) -> float:
    return values.mean() if len(values) else np.nan


def right_to_train(table: Table, who: str) -> float:
    return _mean(table["gains"][table[who] == "train"])


def right_to_park(table: Table, who: str) -> float:
    return _mean(~table["gains"][table[who] == "park"])


def balanced_accuracy(table: Table, who: str) -> float:
    """`unsure` is wrong on either side."""
    of_gainers, of_the_rest = table[who][table["gains"]], table[who][~table["gains"]]
    return (_mean(of_gainers == "train") + _mean(of_the_rest == "park")) / 2


def coverage(table: Table, who: str) -> float:
    return table[f"{who}_holds"].mean()


def strict_coverage(table: Table, who: str) -> float:
    return table[f"{who}_holds_strictly"].mean()


def usual_coverage(table: Table, who: str) -> float:
    return table[f"{who}_usual_holds"].mean()


def mean_error(table: Table, who: str) -> float:
    return abs(table[f"{who}_gain"] - table["gain"]).mean()


def error_over_the_rules(table: Table, who: str) -> float:
    return mean_error(table, who) / mean_error(table, "rule")


_DECIDERS, _FORECASTERS = ("probe", "pilot"), ("probe", "pilot", "unread")
# Each figure's title, its format, and the advisers that it applies to.
_FIGURES = {
    decided: ("Decided", ".0%", _DECIDERS),
    right_to_train: ("`train` was right", ".0%", _DECIDERS),
    right_to_park: ("`park` was right", ".0%", _DECIDERS),
    balanced_accuracy: ("Balanced accuracy", ".0%", _DECIDERS),
    coverage: ("The 80% interval held", ".0%", _FORECASTERS),
    strict_coverage: ("It held, with the gain taken as exact", ".0%", _FORECASTERS),
    usual_coverage: ("That of the usual evaluation held", ".0%", _FORECASTERS),
    mean_error: ("Mean error", ".2f", _ADVISERS),
    error_over_the_rules: ("That error over the rule's", ".2f", _FORECASTERS),
}


def resampled_by_task(frame: pl.DataFrame, count: int = RESAMPLES) -> list[Table]:
    """The table itself, and then tables of as many tasks, drawn with replacement."""
    table, rng = {each.name: each.to_numpy() for each in frame}, np.random.default_rng(0)
    tasks = [np.flatnonzero(table["task"] == each) for each in np.unique(table["task"])]
    picks = rng.integers(len(tasks), size=(count, len(tasks)))
    rows = (np.concatenate([tasks[n] for n in pick]) for pick in picks)
    return [table, *({name: column[each] for name, column in table.items()} for each in rows)]


def _cell(measure: Callable, style: str, who: str, tables: list[Table]) -> str:
    value, *resampled = (measure(each, who) for each in tables)
    if np.isnan(value):
        return "-"
    low, high = np.nanquantile(resampled, [0.025, 0.975])
    return f"{value:{style}} ({low:{style}} to {high:{style}})"


def print_figures(frame: pl.DataFrame) -> None:
    tables = resampled_by_task(frame)
    print("| |", " | ".join(_ADVISERS.values()), "|\n" + "|---" * (1 + len(_ADVISERS)) + "|")
    for measure, (title, style, whose) in _FIGURES.items():
        cells = (_cell(measure, style, who, tables) if who in whose else "" for who in _ADVISERS)
        print("|", title, "|", " | ".join(cells), "|")


def print_kinds(frame: pl.DataFrame) -> None:
    foreign = frame.filter("is_foreign").with_columns(kind=pl.lit("foreign"))
    errors = {who: (pl.col(f"{who}_gain") - pl.col("gain")).abs().mean() for who in _ADVISERS}
    kinds = pl.concat([frame, foreign]).group_by("kind", maintain_order=True)
    counts = pl.len(), pl.sum("gains", "probe_holds", "pilot_holds")
    figures = kinds.agg(*counts, pl.mean("gain", "probe_gain", "at_our_pace"), **errors)
    print("By kind. The last four columns are mean errors.")
    print(figures.write_csv(float_precision=2))


def records_by_kind(frame: pl.DataFrame, who: str) -> dict[str, Record]:
    found = {}
    for (kind,), part in frame.sort("kind").group_by("kind", maintain_order=True):
        counts = part.group_by(who).agg(pl.len(), pl.sum("gains")).sort(who)
        outcomes = {said: Outcomes(cases=n, gained=gained) for said, n, gained in counts.rows()}
        found[kind] = Record(
            cases=part.height,
            held=part[f"{who}_holds"].sum(),
            by_decision=outcomes if who in _DECIDERS else {},
        )
    return found


def records_by_basis(frame: pl.DataFrame) -> dict[str, dict[str, Record]]:
    advisers = {"room": "unread", "signal": "probe", "pilot": "pilot"}
    return {basis: records_by_kind(frame, who) for basis, who in advisers.items()}


def report(folder: Path) -> None:
    frame, curves = table_of(cases.TEST, folder), curve_scoring.each_suite_left_out()
    print(f"{frame.height} of {len(cases.TEST)} cases have ended; {frame['gains'].sum()} gained.")
    print(f"Their episodes take {frame['calls'].min():.0f} to {frame['calls'].max():.0f} calls.")
    print_figures(frame)
    print_kinds(frame)
    curve_scoring.print_figures(curves)
    if folder == records.PUBLISHED:
        figure.forecast_against_outcome(frame, FIGURES / "validation.png")
        figure.forecast_over_curves(curves, FIGURES / "published.png")
        published = curve_scoring.record_of(curves)
        record = TrackRecord(cases=records_by_basis(frame), published=published)
        write_atomically(RECORD_FILE, record.model_dump_json(indent=2) + "\n")
