"""The study's figures: the forecasts against the test cases, and over the published curves."""

import math
from pathlib import Path

import polars as pl
from matplotlib.figure import Figure

from benchmarks.forecast.curve_scoring import LeftOut
from grpo_probe.charts.figures import BLUE, GREY, ORANGE, VERMILION, figure_style

_DECISIONS = {"train": (BLUE, "o"), "unsure": (ORANGE, "^"), "park": (VERMILION, "s")}
_TITLES = {"probe": "From the probe", "pilot": "After the pilot"}
_COLUMNS = 6


def forecast_over_curves(curves: list[LeftOut], path: Path) -> None:
    rows = math.ceil(len(curves) / _COLUMNS)
    with figure_style():
        figure = Figure(figsize=(11, 1.75 * rows), layout="constrained")
        panels = figure.subplots(rows, _COLUMNS, sharey=True).ravel()
        for axes, each in zip(panels, curves, strict=False):
            curve, thousands = each.curve, each.episodes / 1000
            low, median, high = 100 * (curve.success[0] + each.along)
            axes.plot(thousands, median, color=BLUE, label="forecast")
            axes.fill_between(
                thousands, low, high, color=BLUE, alpha=0.2, lw=0, label="80% interval"
            )
            axes.plot(curve.episodes / 1000, 100 * curve.success, "k.", ms=4, label="published")
            axes.set_title(curve.name.replace(", ", "\n", 1), loc="left", size=8)
            axes.set_ylim(0, 102)
        for axes in panels[len(curves) :]:
            axes.set_axis_off()
        panels[-1].legend(*panels[0].get_legend_handles_labels(), loc="center")
        figure.supxlabel("training episodes, in thousands", fontsize=9)
        figure.supylabel("success, %", fontsize=9)
        figure.savefig(path, dpi=100)


def forecast_against_outcome(frame: pl.DataFrame, path: Path) -> None:
    with figure_style():
        figure = Figure(figsize=(9, 4.6), layout="constrained")
        panels = figure.subplots(1, 2, sharex=True, sharey=True)
        for axes, (who, title) in zip(panels, _TITLES.items(), strict=True):
            _draw(axes, frame, who)
            axes.set_title(title, loc="left", size=10)
        figure.supxlabel(
            "gain under the sampler after training, in effects (log scale beyond 1)", fontsize=9
        )
        figure.supylabel("forecast, with its 80% interval", fontsize=9)
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=5)
        figure.savefig(path, dpi=110)


def _draw(axes, frame: pl.DataFrame, who: str) -> None:
    for decision, (colour, marker) in _DECISIONS.items():
        some = frame.filter(pl.col(who) == decision)
        axes.vlines(some["gain"], some[f"{who}_low"], some[f"{who}_high"], colour, lw=0.6)
        axes.plot(some["gain"], some[f"{who}_gain"], marker, color=colour, ms=4, label=decision)
    axes.plot([0, 15], [0, 15], color=GREY, lw=0.8, zorder=0, label="exact")
    axes.axvline(1, color=GREY, ls=":", lw=1, label="one effect")
    axes.axhline(1, color=GREY, ls=":", lw=1)
    axes.set_xscale("symlog", linthresh=1)
    axes.set_yscale("symlog", linthresh=1)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_major_formatter("{x:g}")
