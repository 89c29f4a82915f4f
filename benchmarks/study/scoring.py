"""Score the table as PROTOCOL.md lays down. Every figure follows from the published table."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl
from scipy import stats

from benchmarks.study import figure
from grpo_probe.probe.analysis.track_record import RECORD_FILE, Outcomes, TrackRecord
from grpo_probe.text import write_atomically

TABLE = Path(__file__).parents[1] / "validation.csv"
FIGURE = Path(__file__).parents[2] / "docs/figures/validation.png"
_RESAMPLES = 5_000
# For each way to decide: its decision, the column that it ranks by, and its pick among rivals.
RULES = {
    "The advice": (pl.col("advice"), "score", "is_first_pick"),
    "The registered rule": (pl.col("decision"), "spread", "is_registered_pick"),
    "Always train": (pl.lit("train"), None, None),
}


def balanced_accuracy(says_train: np.ndarray, gains: np.ndarray) -> float:
    if gains.all() or not gains.any():
        return np.nan
    return (says_train[gains].mean() + (~says_train[~gains]).mean()) / 2


def spearman(scores: np.ndarray, gains: np.ndarray) -> float:
    return stats.spearmanr(scores, gains).statistic


def with_interval(statistic: Callable, cases: pl.DataFrame, *columns) -> tuple[float, float, float]:
    """A 95% bootstrap interval. Subjects are resampled whole, since rivals share a policy."""
    arrays = [cases.with_columns(value=each)["value"].to_numpy() for each in columns]
    rows = cases.with_row_index().group_by("subject", maintain_order=True).agg("index")["index"]
    rows, rng = [each.to_numpy() for each in rows], np.random.default_rng(0)
    values = []
    for chosen in rng.integers(len(rows), size=(_RESAMPLES, len(rows))):
        sample = np.concatenate([rows[number] for number in chosen])
        values.append(statistic(*(array[sample] for array in arrays)))
    return float(statistic(*arrays)), *np.nanquantile(values, [0.025, 0.975]).tolist()


def picks_right(cases: pl.DataFrame, pick: str | None) -> list[float]:
    """For each set of rivals, whether the pick's gain reaches the best rival's interval.

    Picking none is right if none gains. Without `pick`, it is the chance for a random rival.
    """
    found = []
    for rivals in cases.filter(pl.len().over("subject") > 1).partition_by("subject"):
        is_good = rivals["gain"] >= rivals["gain_ci_low"][rivals["gain"].arg_max()]
        chosen = is_good if pick is None else is_good.filter(rivals[pick])
        found.append(float(chosen.mean() if len(chosen) else not rivals["gains"].any()))
    return found


def track_record(table: pl.DataFrame) -> TrackRecord:
    cases = table.filter(split="held-out")

    def outcomes(column: str) -> dict[str, Outcomes]:
        counts = cases.group_by(column).agg(pl.len(), pl.col("gains").sum()).sort(column)
        return {said: Outcomes(cases=n, gained=gained) for said, n, gained in counts.rows()}

    return TrackRecord(learnability=outcomes("advice"), spread=outcomes("decision"))


def report(path: Path) -> None:
    """Print the results. The published table also gives the figure and the product's record."""
    table = pl.read_csv(path, infer_schema_length=None)
    for split in ("held-out", "design"):
        cases = table.filter(split=split)
        print(f"\n{split}: {_share(cases['gains'].sum(), cases.height)} cases gain")
        for name, rule in RULES.items():
            print(f"{name}:", *_scores(cases, *rule), sep="\n  ")
    cases = table.filter(split="held-out")
    for each in cases.partition_by("task"):
        print(f"Spearman within {each['task'][0]}: {spearman(each['score'], each['gain']):.2f}")
    agree = (cases["gains_seed0"] == cases["gains_seed1"]).sum()
    print(f"\nThe two data seeds agree in {_share(agree, cases.height)} held-out cases.")
    probed = cases.unique("subject")["probe_episodes"].sum()
    print(f"The probes took {probed / cases['training_episodes'].sum():.0%} as many episodes as")
    print("one training of each case. The advice missed:")
    for line in cases.filter((pl.col("advice") == "train") != pl.col("gains")).to_dicts():
        print(
            "  {case}: {advice}, z {z:.1f}, gain {gain:+.2f} from {gain_ci_low:+.2f}".format(**line)
        )
    if path.resolve() == TABLE.resolve():
        figure.score_against_gain(table, FIGURE)
        write_atomically(RECORD_FILE, track_record(table).model_dump_json(indent=2))


def _scores(cases: pl.DataFrame, decision: pl.Expr, score: str | None, pick: str | None):
    says_train, gains = decision == "train", pl.col("gains")
    found = with_interval(balanced_accuracy, cases, says_train, gains)
    yield "balanced accuracy {:.0%} ({:.0%}-{:.0%})".format(*found)
    for label, chosen, is_right in ("train", says_train, gains), ("not train", ~says_train, ~gains):
        if (some := cases.filter(chosen)).height:
            yield f"{label} came true in {_share(some.filter(is_right).height, some.height)}"
    if score is not None:
        found = with_interval(spearman, cases, pl.col(score), pl.col("gain"))
        yield "Spearman {:.2f} ({:.2f} to {:.2f})".format(*found)
    if right := picks_right(cases, pick):
        yield f"first pick right in {_share(sum(right), len(right))}"


def _share(hits: float, count: int) -> str:
    low, high = stats.binomtest(round(hits), count).proportion_ci(method="wilson")
    return f"{hits:.3g} of {count}, {hits / count:.0%} ({low:.0%}-{high:.0%})"
