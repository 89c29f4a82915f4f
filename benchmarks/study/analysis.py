"""Nominate a read on the design half, and score it once on the held-out half."""

import json
from pathlib import Path

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from scipy import stats

from benchmarks.study.cases import CASES, HERE, TRAINING, splits
from grpo_probe.charts import figures

TABLE = HERE.parent / "validation.csv"
NOMINATION = HERE / "nomination.json"
FIGURE = HERE.parent.parent / "docs/figures/validation.png"
READS = "spread mixed pass_gap headroom anchor_gap over_chaos agreement agreed_spread".split()  # noqa: SIM905
GAINS = pl.col("gain_ci_low") > 0


def write_table(out: Path) -> pl.DataFrame:
    lines = [
        {"case": case.name, "split": splits()[case]}
        | {"training_episodes": TRAINING[case.task, case.kind]["steps"] * 16 * 8}
        | json.loads(path.read_text())
        for case in CASES
        if (path := out / case.name / "case.json").exists()
    ]
    table = pl.DataFrame(lines, infer_schema_length=None)
    table.write_csv(TABLE, float_precision=5)
    return pl.read_csv(TABLE)  # so that every figure follows from the published table


def share(hits: int, count: int) -> str:
    if not count:
        return "0 of 0"
    low, high = stats.binomtest(hits, count).proportion_ci(method="wilson")
    return f"{hits} of {count} ({low:.0%}-{high:.0%})"


def fit(design: pl.DataFrame, read: str) -> dict:
    """The threshold that is right most often, midway between two values; of ties, the middle."""
    values, gains = design[read].to_numpy(), design.select(GAINS).to_series().to_numpy()
    distinct = np.unique(values)
    cuts = np.r_[distinct[0] - 1, (distinct[1:] + distinct[:-1]) / 2, distinct[-1] + 1]
    hits = ((values > cuts[:, None]) == gains).sum(axis=1)
    best = cuts[hits == hits.max()]
    return {"read": read, "threshold": float(best[len(best) // 2])}


def score(cases: pl.DataFrame, read: str, threshold: float) -> tuple[int, float]:
    hits = cases.select(((pl.col(read) > threshold) == GAINS).sum()).item()
    return hits, float(stats.spearmanr(cases[read], cases["gain"]).statistic)


def _fits(table: pl.DataFrame) -> list[dict]:
    design = table.filter(split="design")
    return [fit(design, f"{read}_{seeds}") for read in READS for seeds in (15, 60)]


def nominate(table: pl.DataFrame) -> None:
    """The candidate with the best sum of hit rate and Spearman, among those at 15 seeds.

    Only those can cost under a tenth of a training. A nomination that is on file is never replaced.
    """
    design, merits = table.filter(split="design"), []
    for each in _fits(table):
        hits, spearman = score(design, **each)
        print(f"design: {each['read']} > {each['threshold']:.3g}: {hits} right, {spearman:+.2f}")
        if each["read"].endswith("_15") and not each["read"].startswith("spread"):
            merits.append((hits / design.height + spearman, each))
    if not NOMINATION.exists():
        NOMINATION.write_text(json.dumps(max(merits, key=lambda pair: pair[0])[1]) + "\n")
    print("Nominated:", NOMINATION.read_text())


def evaluate(table: pl.DataFrame) -> None:
    """The nominee beats the spread only if it is right more often and also ranks gains better."""
    nominee, held_out = json.loads(NOMINATION.read_text()), table.filter(split="held-out")
    for each in nominee, {"read": "spread_15", "threshold": 0.25}, *_fits(table):
        hits, spearman = score(held_out, **each)
        rule = f"{each['read']} > {each['threshold']:.3g}"
        print(f"held-out: {rule}: {share(hits, held_out.height)}, {spearman:+.2f}")
    for label, cases in ("held-out", held_out), ("all", table):
        trains, parks = cases.filter(decision="train"), cases.filter(decision="park")
        right = cases.filter((pl.col("decision") == "train") == GAINS).height
        print(
            f"{label}: {share(cases.filter(GAINS).height, cases.height)} gain; the verdict is "
            f"right in {share(right, cases.height)}; false train "
            f"{share(trains.filter(~GAINS).height, trains.height)}; false park "
            f"{share(parks.filter(GAINS).height, parks.height)}"
        )
    spread = fit(table.filter(split="design"), "spread_15")
    ours, theirs = (np.array(score(held_out, **each)) for each in (nominee, spread))
    print("The nominee", "beats" if (ours > theirs).all() else "does not beat", "the spread.")
    _draw(table, nominee)


def _draw(table: pl.DataFrame, nominee: dict) -> None:
    panels = {"spread_15": 0.25, nominee["read"]: nominee["threshold"]}
    with figures.figure_style():
        figure = Figure(figsize=(9, 3.8), layout="constrained")
        for axes, (read, threshold) in zip(
            figure.subplots(1, 2, sharey=True), panels.items(), strict=True
        ):
            for split, marker, colour in (
                ("design", "o", figures.ORANGE),
                ("held-out", "s", figures.BLUE),
            ):
                cases = table.filter(split=split)
                axes.vlines(cases[read], cases["gain_ci_low"], cases["gain_ci_high"], colour, lw=1)
                axes.plot(cases[read], cases["gain"], marker, color=colour, ms=4, label=split)
            axes.axvline(threshold, color=figures.GREY, ls="--", lw=1, label="threshold")
            axes.axhline(0, color="#DDDDDD", zorder=0)
            axes.set_yscale("symlog", linthresh=1)
            axes.set_yticks([0, 0.5, 1, 2, 4, 8])
            axes.yaxis.set_major_formatter("{x:g}")
            axes.set_xlabel(f"{read.removesuffix('_15').replace('_', ' ')}, at 15 seeds")
        figure.axes[0].set_ylabel("held-out gain, in effects (log beyond 1)")
        figure.legend(
            *figure.axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=3
        )
        figure.savefig(FIGURE, dpi=110)
