"""The page of an audit: each run's log with its forecast, and the remarks."""

from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from grpo_probe.charts.figures import BLUE, GREY, ORANGE, label
from grpo_probe.charts.page import Chart, drawn, save_asked_page
from grpo_probe.charts.words import log_forecast
from grpo_probe.charts.words.audit_screen import audit_screen, run_screen
from grpo_probe.training.audit.checks import Audit
from grpo_probe.training.audit.curves import Curve
from grpo_probe.training.audit.forecast import LogForecast, Point

_MOST_CHARTS, _MOST_VALUES = 24, 2_000


def save_audit_report(audit: Audit, path: Path) -> None:
    charts = {}
    for number, (name, curve) in enumerate(list(audit.curves.items())[:_MOST_CHARTS]):
        draw = partial(_draw, curve=curve, forecast=audit.forecast.get(name))
        chart = Chart(f"run-{number}", f"{curve.name} by step.", 3.3, draw, 4.3)
        charts[name] = chart, drawn(chart)
    save_asked_page(
        "audit_report.html",
        path,
        audit=audit,
        whole=audit_screen(audit),
        screens={run: run_screen(audit, run) for run in audit.runs},
        charts=charts,
        words=log_forecast,
    )


def _draw(figure: FigureBase, curve: Curve, forecast: LogForecast | None) -> None:
    axes = figure.add_subplot(xlabel="step", ylabel=label(curve.name))
    shown = slice(None, None, -(-len(curve.steps) // _MOST_VALUES))
    axes.plot(curve.steps[shown], curve.values[shown], ".-", color=GREY, lw=0.7, ms=3, label="log")
    if forecast and forecast.probe:
        _band(axes, forecast.probe.curve, ORANGE, "the probe's, 80%")
    if forecast:
        _band(axes, forecast.curve, BLUE, "forecast, 80%")
    if curve.is_success_rate:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.legend(loc="outside lower center", ncols=3, columnspacing=1, handlelength=1.5)


def _band(axes: Axes, points: list[Point], colour: str, name: str) -> None:
    steps, scores, lows, highs = np.array([(p.step, p.score, *p.ci80) for p in points]).T
    axes.plot(steps, scores, color=colour, label=name)
    axes.fill_between(steps, lows, highs, color=colour, alpha=0.18, lw=0)
