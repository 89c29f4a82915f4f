"""Each learnability read against its shuffled null, as seeds are added."""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle

from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FixedLocator

from grpo_probe.charts.figures import BLUE, GREEN, VERMILION, label
from grpo_probe.probe.analysis.analyse import Analysis
from grpo_probe.probe.analysis.results import Learnability
from grpo_probe.probe.analysis.signal.learnability import looks_at
from grpo_probe.probe.methods import METHODS

CAPTION = (
    "The evidence as seeds are added. A real signal climbs out of the grey band, which holds 95% "
    "of the values that shuffled rewards give. Luck stays in or near it. A filled last point is "
    "a read that was found learnable, which takes more than leaving the band."
)
_COLUMNS = 3
_STYLES = dict(zip(METHODS, cycle([(BLUE, "o"), (VERMILION, "s"), (GREEN, "^"), ("black", "D")])))
_NULL_COLOUR = "#DDDDDD"
_LINEAR_UP_TO_Z = 5


def height_inches(cells: Sequence[str]) -> float:
    return 0.9 + (2.4 if len(cells) <= _COLUMNS else 1.8) * math.ceil(len(cells) / _COLUMNS)


def reads_against_null(figure: FigureBase, analysis: Analysis, cells: Sequence[str]) -> None:
    columns, learnability = min(len(cells), _COLUMNS), analysis.reads.advised.learnability
    panels = figure.subplots(math.ceil(len(cells) / columns), columns, sharey=True, squeeze=False)
    for axes in panels.ravel()[len(cells) :]:
        axes.remove()
    for axes, name in zip(panels.flat, cells, strict=False):
        groups, vectors = (
            analysis.evidence.option.measure.groups[name],
            analysis.table.vectors[name],
        )
        looks = {
            method: [*looks_at(analysis.table, groups, vectors[method]), last]
            for method, last in learnability[name].items()
            if last.seeds
        }
        _draw_cell(axes, looks)
        axes.set_title(label(name), loc="left", fontsize=9, fontweight="bold")
    figure.supxlabel("seeds" + " of each task" * bool(analysis.reads.tasks), fontsize=9)
    figure.supylabel(f"z (log scale beyond {_LINEAR_UP_TO_Z})", fontsize=9)
    handles: list[Line2D | Patch] = [
        Line2D([], [], color=colour, marker=marker, markerfacecolor="white", label=method)
        for method, (colour, marker) in _STYLES.items()
        if any(method in learnability[name] for name in cells)
    ]
    handles.append(Patch(color=_NULL_COLOUR, label="shuffled rewards"))
    figure.legend(handles=handles, loc="outside upper right", ncols=4)


def _draw_cell(axes: Axes, looks: Mapping[str, list[Learnability]]) -> None:
    axes.set_xscale("log")
    axes.set_yscale("symlog", linthresh=_LINEAR_UP_TO_Z, linscale=1)
    every_count = sorted({look.seeds for each in looks.values() for look in each})
    for method, reads in looks.items():
        (colour, marker), seeds = _STYLES[method], [read.seeds for read in reads]
        lows, highs = zip(*(read.null_z95 for read in (reads[0], *reads, reads[-1])), strict=True)
        edges = [seeds[0] / 1.2, *seeds, seeds[-1] * 1.2]  # so that a single look has a band too
        axes.fill_between(edges, lows, highs, color=_NULL_COLOUR, lw=0)
        axes.plot(seeds, [read.z for read in reads], marker=marker, color=colour, mfc="white", ms=5)
        if reads[-1].finding == "learnable":
            axes.plot(seeds[-1], reads[-1].z, marker, color=colour, ms=7)
    axes.set_xticks(every_count, map(str, every_count))
    axes.yaxis.set_major_locator(FixedLocator([-5, -2, 0, 2, 5, 10, 20, 50, 100, 200, 500]))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
