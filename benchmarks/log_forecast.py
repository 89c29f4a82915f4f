"""How well `audit` forecasts the end of a training from the first quarter of its log.

The final score is the mean of the last tenth of the values. An effect is 10 points of a rate, and
otherwise a tenth of the run's whole range. `--public` names the folder of clones that
audit_alarms.py lists, with ReinFlow/ReinFlow at 2c7e587 as well.

The wide prior and the allowances for wavering were set on `--design`: the baselines in tdmpc2's
results. For the VLA curves, RLinf's pace is fitted anew with each suite left out.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import polars as pl
import tyro

from benchmarks.forecast.fitting import fit_rlinf
from grpo_probe.probe.trainers import rlinf
from grpo_probe.probe.trainers.rlinf.published import published_curves
from grpo_probe.training.audit.forecast import LogForecast, forecast_of
from grpo_probe.training.audit.metrics import EPISODES
from grpo_probe.training.audit.runs import Run
from grpo_probe.training.audit.score import score_remarks
from grpo_probe.training.audit.settings import AuditSettings

_REINFLOW = "ReinFlow/visualize/Final_experiments/data/finetune/robomimic-img"
_REINFLOW_FILES = (
    "can-img/can_suc_rate.csv",
    "square-img/square-4-methods.csv",
    "transport-img/transport_suc_rate.csv",
)


class Log(NamedTuple):
    metric: str
    steps: np.ndarray
    values: np.ndarray
    batch: int | None = None


def outcome(log: Log, share: float) -> dict:
    seen = log.steps - log.steps[0] <= share * np.ptp(log.steps)
    run = Run("run")
    run.add(log.metric, dict(zip(log.steps[seen].tolist(), log.values[seen].tolist(), strict=True)))
    if log.batch:
        run.add(EPISODES, {0: log.batch})
    is_rate = log.values.min() >= 0 and log.values.max() <= 1
    effect = 0.1 if is_rate else float(np.ptp(log.values)) / 10 or 1.0
    asked = AuditSettings(forecast_step=int(log.steps[-1]), effect=effect)
    forecast = forecast_of(run, score_remarks(run), asked, None)
    if not isinstance(forecast, LogForecast):
        return {"refusal": forecast.code}
    tenth = max(1, len(log.values) // 10)
    final, now = log.values[-tenth:].mean(), log.values[seen][-max(1, tenth // 2) :].mean()
    return {
        "refusal": None,
        "error": abs(forecast.score - final) / effect,
        "bias": (forecast.score - final) / effect,
        "error_of_the_last": abs(log.values[seen][-1] - final) / effect,
        "holds": bool(forecast.ci80[0] <= final <= forecast.ci80[1]),
        "width": np.ptp(forecast.ci80) / effect,
        "stops": forecast.decision == "stop",
        "gains": bool(final - now >= effect),
    }


def print_row(title: str, outcomes: list[dict]) -> None:
    frame = pl.DataFrame(outcomes, infer_schema_length=None)
    made = frame.filter(pl.col("refusal").is_null())
    error, of_the_last = made["error"].mean(), made["error_of_the_last"].mean()
    gainers, others = made.filter("gains"), made.filter(~pl.col("gains"))
    cells = [
        title,
        f"{made.height} of {frame.height}",
        f"{error:.2f} against {of_the_last:.2f}: {error / of_the_last:.2f}",
        f"{made['bias'].mean():+.2f}",
        f"{made['holds'].mean():.0%}",
        f"{made['width'].mean():.1f}",
        f"{gainers['stops'].sum()} of {gainers.height}",
        f"{others['stops'].sum()} of {others.height}",
        str(dict(frame["refusal"].drop_nulls().value_counts().rows())),
    ]
    print("|", " | ".join(cells), "|", flush=True)


def of_vlas(shares: Iterable[float]) -> dict[float, list[dict]]:
    curves, outcomes = published_curves(), {share: [] for share in shares}
    for suite in sorted({curve.suite for curve in curves}):
        with patch.object(rlinf, "PACE", fit_rlinf([c for c in curves if c.suite != suite])):
            for curve in (each for each in curves if each.suite == suite):
                log = Log("env/success_once", curve.iterations, curve.success, curve.batch)
                for share, found in outcomes.items():
                    found.append(outcome(log, share))
    return outcomes


def of_reinflow(folder: Path) -> Iterator[Log]:
    for name in _REINFLOW_FILES:
        table = pl.read_csv(folder / _REINFLOW / name, null_values="")
        for column in (each for each in table.columns if each.endswith("success rate")):
            steps, values = table.select("Step", column).drop_nulls()
            yield Log("eval/success_rate", steps.to_numpy(), values.to_numpy())


def of_tables(paths: Iterable[Path], step: str = "step") -> Iterator[Log]:
    for path in sorted(paths):
        table = pl.read_csv(path, infer_schema_length=None)
        score = next(name for name in ("success", "reward", "episode_reward") if name in table)
        metric = "eval/success_rate" if score == "success" else "eval/reward"
        for run in table.sort(step).partition_by("seed"):
            yield Log(metric, run[step].cast(pl.Int64).to_numpy(), run[score].to_numpy())


def of_consoles(paths: Iterable[Path]) -> Iterator[Log]:
    for path in sorted(paths):
        lines = [line for line in path.read_text("utf-8").split("\n") if "score/mean:" in line]
        scores = [float(line.split("critic/score/mean:")[1].split()[0]) for line in lines]
        if lines:
            yield Log("critic/score/mean", np.arange(1, len(scores) + 1), np.array(scores))


def main(public: Path, design: bool = False, shares: tuple[float, ...] = (0.25, 0.5)) -> None:
    results = public / "tdmpc2/results"
    if design:
        methods = "sac", "dreamerv3", "tdmpc"
        sets = {name: list(of_tables((results / name).glob("*.csv"))) for name in methods}
    else:
        sets = {"ReinFlow": list(of_reinflow(public))}
        sets["Public logs"] = [
            *of_tables((results / "tdmpc2").glob("*.csv")),
            *of_tables((public / "drqv2/curves").glob("*.csv"), "frame"),
            *of_consoles((public / "verl-data/gsm8k").glob("*.log")),
        ]
    print(
        "| Set, and the share seen | Forecasts | Error in effects, against the last value's | Bias "
        "| Held | Width | Stop, of those that gained | Stop, of the rest | No forecast |"
    )
    for title, logs in sets.items():
        for share in shares:
            print_row(f"{title}, {share}", [outcome(log, share) for log in logs])
    for share, outcomes in ({} if design else of_vlas(shares)).items():
        print_row(f"VLAs, {share}", outcomes)


if __name__ == "__main__":
    tyro.cli(main)
