"""The study's figure: each case's score against its gain."""

from pathlib import Path

import polars as pl
from matplotlib.figure import Figure

from benchmarks.study.running import LEAST_GAIN
from grpo_probe.charts.figures import BLUE, GREY, VERMILION, figure_style


def score_against_gain(table: pl.DataFrame, path: Path) -> None:
    with figure_style():
        figure = Figure(figsize=(9, 4.2), layout="constrained")
        panels = figure.subplots(1, 2, sharex=True, sharey=True, width_ratios=(3, 2))
        for axes, split in zip(panels, ("held-out", "design"), strict=True):
            cases = table.filter(split=split)
            for is_train, marker, colour in (True, "o", BLUE), (False, "s", VERMILION):
                some = cases.filter((pl.col("advice") == "train") == is_train)
                axes.vlines(
                    some["score"], some["gain_ci_low"], some["gain_ci_high"], colour, lw=0.6
                )
                label = "advice: train" if is_train else "advice: park or unsure"
                axes.plot(some["score"], some["gain"], marker, color=colour, ms=4, label=label)
            axes.axhline(LEAST_GAIN, color=GREY, ls="--", lw=1, label="least gain that counts")
            axes.axhline(0, color="#DDDDDD", zorder=0)
            axes.set_xscale("symlog", linthresh=0.1)
            axes.set_yscale("symlog", linthresh=1)
            axes.xaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_major_formatter("{x:g}")
            axes.set_title(f"{cases.height} {split} cases", loc="left", fontweight="bold")
            axes.set_xlabel("score, in effects (log scale beyond 0.1)")
        panels[0].set_ylabel("gain, in effects, with its 95% interval (log beyond 1)")
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=3)
        figure.savefig(path, dpi=110)
