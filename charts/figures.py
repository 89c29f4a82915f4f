"""The figures. Colours are Okabe and Ito's, and shape repeats whatever colour says."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.lines import Line2D

from grpo_probe.charts import task_figure
from grpo_probe.probe.analysis.analyse import Analysis
from grpo_probe.probe.analysis.measure.groups import Groups
from grpo_probe.probe.analysis.registered import MIXED_BAR
from grpo_probe.probe.analysis.results import Reads
from grpo_probe.sim.diagnostics import Trace
from grpo_probe.text import shorten

BLUE, ORANGE, GREEN, VERMILION = "#0072B2", "#E69F00", "#009E73", "#D55E00"
GREY = "#666666"
_CELL_COLOURS = (BLUE, VERMILION, GREEN, "#CC79A7", ORANGE, "#56B4E9", "#000000")
_EVENT_STYLES = ((VERMILION, "xx"), (GREEN, "++"), ("#CC79A7", "oo"), ("#56B4E9", "--"))
_CELL_MARKERS = "osD^vPX*"
MOST_CELLS, _MOST_GROUPS, _MOST_DRAWS, _MOST_LETTERS = 12, 30, 64, 40


@contextmanager
def figure_style() -> Iterator[None]:
    # With maths parsing off, a dollar sign in a user's cell name stays a dollar sign.
    with (
        warnings.catch_warnings(),
        matplotlib.rc_context(
            {
                "text.parse_math": False,
                "font.size": 9,
                "svg.fonttype": "none",
                "svg.hashsalt": "grpo-probe",
                "legend.frameon": False,
                "axes.spines.top": False,
                "axes.spines.right": False,
            }
        ),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the SVG still holds the text
        yield


def label(name: object) -> str:
    return shorten(name, _MOST_LETTERS)


def advised_cells(reads: Reads) -> list[str]:
    return [choice.cell for choice in reads.advice.order]


def cells_to_draw(reads: Reads) -> list[str]:
    """The cells in the plan's order; when there are too many, those to train are kept."""
    names = [name for name, cell in reads.cells.items() if cell.groups]
    first = {*reads.verdict.order, *advised_cells(reads)[: MOST_CELLS // 2]}
    kept = sorted(names, key=lambda name: name not in first)[:MOST_CELLS]
    return [name for name in names if name in kept]


def draws_by_seed(figure: FigureBase, analysis: Analysis) -> None:
    """One panel a cell, showing each seed's draws and its anchor."""
    names = cells_to_draw(analysis.reads)
    panels = figure.subplots(len(names), squeeze=False, sharey=True)[:, 0]
    for name, axes in zip(names, panels, strict=True):
        _draw_groups(axes, name, analysis.groups[name])
    panels[-1].set_xlabel("task/seed" if analysis.reads.tasks else "seed")
    figure.supylabel(label(analysis.reads.reward), fontsize=9)
    entries = {
        text: handle
        for axes in panels
        for handle, text in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(entries.values(), entries.keys(), loc="outside upper right", ncols=4)


def _draw_groups(axes: Axes, name: str, groups: Groups) -> None:
    shown = min(len(groups), _MOST_GROUPS)
    draw = np.arange(len(groups.index)) - np.searchsorted(groups.index, groups.index)
    across = (draw + 0.5) / np.minimum(groups.sizes, _MOST_DRAWS)[groups.index] - 0.5
    x, visible = groups.index + 0.6 * across, (groups.index < shown) & (draw < _MOST_DRAWS)
    success = groups.rows["success"]
    for text, chosen, marker, colour in (
        ("success", success.fill_null(False), "o", BLUE),
        ("no success", ~success.fill_null(True), "x", VERMILION),
        ("draw", success.is_null(), "o", GREY),
    ):
        if (rows := visible & chosen.to_numpy()).any():
            axes.plot(x[rows], groups.rewards[rows], marker, color=colour, ms=3.5, label=text)
    if len(groups.costs):
        centres = np.arange(shown)
        anchors = groups.anchor_rewards[:shown]
        axes.hlines(anchors, centres - 0.4, centres + 0.4, color="black", lw=1, label="anchor")
    seeds = [label(seed)[-12:] for seed in groups.keys[:shown]]
    axes.set_xticks(range(shown), seeds, rotation=90 if max(map(len, seeds)) > 3 else 0)
    axes.set_xlim(-0.6, shown - 0.4)
    part = f" (the first {shown} of {len(groups)} groups)" if shown < len(groups) else ""
    axes.set_title(label(name) + part, loc="left", fontsize=9, fontweight="bold")


def spread_against_cost(figure: FigureBase, analysis: Analysis) -> None:
    """Each cell's spread and cost, with the bar and the cost floor."""
    reads, axes = analysis.reads, figure.subplots()
    thresholds, unit = reads.thresholds, reads.unit and f", {reads.unit}"
    handles, texts = [], []
    for index, name in enumerate(cells_to_draw(reads)):
        cell, colour = reads.cells[name], _CELL_COLOURS[index % len(_CELL_COLOURS)]
        height = cell.mixed_fraction if thresholds.two_valued else cell.median_std
        assert height is not None
        cost = None if cell.cost is None or cell.cost.is_control else cell.cost
        if cost is not None:
            axes.hlines(height, *cost.ci95, color=colour)
        if cell.median_std_ci95 and not thresholds.two_valued:
            axes.vlines(cost.mean if cost else 0, *cell.median_std_ci95, color=colour)
        handles += axes.plot(
            cost.mean if cost else 0,
            height,
            _CELL_MARKERS[index % len(_CELL_MARKERS)],
            color=colour,
            markerfacecolor=colour if cost else "none",
            clip_on=False,
        )
        noise_floor = cell.noise_floor_mixed if thresholds.two_valued else cell.noise_floor
        note = "" if noise_floor is None else f" (noise floor {noise_floor:.2g})"
        texts.append(
            label(name) + note + ("" if cost else " (own anchor)" if cell.cost else " (no anchor)")
        )
    lines: dict[str, Line2D] = {}
    if (bar := MIXED_BAR if thresholds.two_valued else thresholds.bar) is not None:
        lines[f"bar, {bar:.3g}"] = axes.axhline(bar, color=GREY, ls="--", lw=1)
    if (cost_floor := thresholds.cost_floor) is not None:
        lines[f"cost floor, {cost_floor:.3g}"] = axes.axvline(
            cost_floor, color=GREY, ls=":", lw=1.5
        )
    axes.axvline(0, color="#DDDDDD", lw=1, zorder=0)
    axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    axes.set_xlabel(
        f"mean reward minus the anchor's{unit}\n(left of 0, sampling does worse than the anchor)"
    )
    axes.set_ylabel("mixed fraction" if thresholds.two_valued else f"spread{unit}")
    figure.legend(
        [*handles, *lines.values()], [*texts, *lines], loc="outside lower center", ncols=2
    )


def variance_sources(figure: FigureBase, analysis: Analysis) -> None:
    """For each cell, a bar of its reward's variance, split by where it comes from."""
    names, axes = cells_with_variance(analysis.reads), figure.subplots()
    parts = [analysis.reads.cells[name].variance for name in names]
    within = np.array([1 - each.between_starts for each in parts if each])
    knows_success = any(each and each.success is not None for each in parts)
    events = (parts[0] and parts[0].model_extra) or {}
    left = np.zeros(len(names))
    for field, text, colour, hatch in (
        *(
            (name, name.replace("_", "-"), *style)
            for name, style in zip(events, cycle(_EVENT_STYLES))
        ),
        ("success", "success against failure", BLUE, ""),
        ("other", "the rest within groups" if knows_success else "within groups", ORANGE, ".."),
        ("between_starts", "between starts (unused by GRPO)", "#CCCCCC", "//"),
    ):
        shares = [dict(each or {})[field] for each in parts]
        if any(share is not None for share in shares):
            widths = np.array([share or 0 for share in shares])
            widths = 100 * widths * (1 if field == "between_starts" else within)
            style = {"color": colour, "hatch": hatch, "edgecolor": "white"}
            axes.barh(range(len(names)), widths, 0.7, left, label=text, **style)  # type: ignore[arg-type]
            left += widths
    axes.set_yticks(range(len(names)), list(map(label, names)))
    axes.set(xlim=(0, 100), xlabel="share of the reward's variance, %")
    axes.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=4)


def cells_with_variance(reads: Reads) -> list[str]:
    return [name for name in cells_to_draw(reads) if reads.cells[name].variance]


def traces(figure: FigureBase, trace: Trace, title: str, rows: list[dict[str, Any]]) -> None:
    """The env's declared trace, for each of one group's rows."""
    axes, lines = figure.subplots(), {}
    for row in rows[:_MOST_DRAWS]:
        values = [*row[trace.column], row[trace.last]]
        seconds = [*range(len(values) - 1), row["ticks"] / trace.ticks_per_second]
        text, colour, style, marker = (
            ("success", BLUE, "-", "o") if row["success"] else ("no success", VERMILION, "--", "x")
        )
        (lines[text],) = axes.plot(
            seconds, values, style, color=colour, lw=1.2, marker=marker, markevery=[-1]
        )
    axes.set(xlabel="time, s", ylabel=shorten(trace.label))
    axes.set_ylim(bottom=min(0, axes.dataLim.ymin))
    axes.set_title(title, loc="left", fontsize=9, fontweight="bold")
    figure.legend(lines.values(), lines.keys(), loc="outside upper right", ncols=2)


def save_overview(analysis: Analysis, path: Path) -> None:
    """The draws by seed, or a suite's tasks, beside spread against cost, if any cell has groups."""
    if not (names := cells_to_draw(reads := analysis.reads)):
        return
    height_inches = task_figure.height_inches(reads) if reads.tasks else 1.5 * len(names)
    with figure_style():
        figure = Figure(figsize=(12, max(4.5, height_inches)), layout="constrained")
        left, right = figure.subfigures(1, 2, width_ratios=(3, 2), squeeze=False)[0]
        if reads.tasks:
            task_figure.tasks_against_cells(left, reads, names)
        else:
            draws_by_seed(left, analysis)
        if reads.tasks and height_inches > 6:
            right = right.subfigures(2, height_ratios=(5, height_inches - 5), squeeze=False)[0, 0]
        spread_against_cost(right, analysis)
        figure.savefig(path, dpi=110)
