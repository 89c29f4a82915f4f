"""The parts of the study. Each takes a case, its plan and a folder, and gives its results."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

import grpo_probe
from grpo_probe.probe.analysis.analyse import Analysis, analyse
from grpo_probe.probe.analysis.forecast.inputs import summarise_groups, with_read
from grpo_probe.probe.analysis.measure.statistics import NORMAL_975
from grpo_probe.probe.analysis.signal.learnability import read_learnability
from grpo_probe.probe.plan.collection import FULL_LOOK_SEEDS
from grpo_probe.probe.progress import Progress
from grpo_probe.probe.store.reading import load_runs
from grpo_probe.training.grpo import launch
from grpo_probe.training.grpo.results import Gain, TrainingResult

BATCH = 128
_QUICK = {"eval_every": 0, "skip_anchor": True, "skip_oracles": True}
_PILOT_SHARE = 1 / 8  # of the budget's steps, as the protocol has it
_CURVE_POINTS = 14
_DESIGN_LOOKS = 15, FULL_LOOK_SEEDS


def run_parts(case, parts: dict[str, Callable], out: Path) -> dict[str, dict]:
    plan = case.plan(out / "heads")
    plan["goal"] = plan["reward"]  # the protocol judges a case by its gain in reward
    return {name: part(case, plan, out / case.name) for name, part in parts.items()}


def train(case, plan: dict, folder: Path, **settings) -> TrainingResult:
    """For the whole budget."""
    usual = {"method": case.method, "steps": case.steps, "held_out_seeds": 600, "data_seed": 0}
    return launch.train(None, plan | _QUICK | usual | settings | {"out": folder}, Progress())


def error_of(gain: Gain) -> float:
    return np.ptp(gain.ci95) / 2 / NORMAL_975


def truth(case, plan: dict, folder: Path) -> dict:
    """What the whole budget bought. A reward's luck is left out of the gain."""
    result = train(case, plan, folder / "truth")
    gains = result.held_out[result.cell]
    gain, success = gains["return" if "luck" in case.reward else "reward"], gains.get("success")
    rewards = [line["critic/score/mean"] for line in result.curve]
    parts = np.array_split(rewards, min(_CURVE_POINTS, len(rewards)))
    return {
        "episodes": result.episodes,
        "gain": gain.gain,
        "error": error_of(gain),
        "success": success and [success.before, success.after],
        "training_rewards": [each.mean() for each in parts],
        "alarms": [alarm.code for alarm in result.alarms],
    }


def _pilot(case, probe: Path, cell: str) -> TrainingResult:
    steps = min(20, max(5, int(_PILOT_SHARE * case.steps)))
    settings = _QUICK | {"steps": steps, "groups": BATCH // 8, "data_seed": 1, "workers": 1}
    settings |= {"cell": cell, "method": case.method, "out": probe.with_name("pilot")}
    return launch.train(probe, settings, Progress())


def forecasts(case, plan: dict, folder: Path) -> dict:
    """What the product says of the case, from a probe and then after a pilot."""
    cell, probed = plan["cells"], folder / "probe"
    plan = plan | {"train_episodes": case.steps * BATCH, "skip_oracles": True}
    first = last = _probe(case, plan | {"until_sure": True}, probed)
    # It stopped early, for want of room or on the strength of the cell's other method.
    if first.reads.learnability[cell][case.method].finding == "unsure":
        last = _probe(case, plan | {"seeds": range(FULL_LOOK_SEEDS)}, folder / "whole")
    reads = first.reads
    if first.evidence.unsettled:
        reads, probed = last.reads, folder / "whole"
    forecast, read = reads.forecast[cell][case.method], reads.learnability[cell][case.method]
    probe = _said(reads.advice.decision, forecast) | {"z": read.z, "episodes": read.episodes}
    probe["code"] = next(r.code for r in reads.advice.coded_reasons if r.code != "park")
    is_learnable = last.reads.learnability[cell][case.method].p <= first.reads.learnability_level
    result = _pilot(case, probed, cell)
    is_solved = result.advice.coded_reasons[0].code == "pilot-solved"  # so training has paid
    decision = "train" if is_solved and result.has_gained else result.advice.decision
    pilot = _said(decision, result.forecast.get(cell, {}).get(case.method, forecast))
    return {
        "room": forecast.room,
        "released": "train" if is_learnable else "park",
        "probe": probe,
        "pilot": pilot | {"code": result.advice.coded_reasons[0].code, "episodes": result.episodes},
    }


def _probe(case, plan: dict, out: Path) -> Analysis:
    """A flow cell is read for two methods, and a case is judged by its own alone."""
    grpo_probe.run(**plan, out=out)
    table, cell = load_runs(out), plan["cells"]
    return analyse(replace(table, vectors={cell: {case.method: table.vectors[cell][case.method]}}))


def _said(decision: str, forecast) -> dict:
    return {"decision": decision} | forecast.model_dump(include={"gain", "ci80", "p_gain"})


def design_probe(case, plan: dict, folder: Path) -> dict:
    """What the model would be given, at the first look and at the last."""
    cell, looks = plan["cells"], []
    grpo_probe.run(**plan, seeds=range(FULL_LOOK_SEEDS), skip_oracles=True, out=folder / "probe")
    analysis = analyse(load_runs(folder / "probe"))
    for seeds in _DESIGN_LOOKS:
        groups = analysis.groups[cell].where(pl.col("seed") < seeds)
        read = read_learnability(analysis.table, {cell: groups})[cell][case.method]
        summary = summarise_groups(groups, (0, 1) if plan["reward"] == "success" else None)
        looks.append(with_read(summary, read)._asdict())
    return {"looks": looks}


def design_pilot(case, plan: dict, folder: Path) -> dict:
    result = train(case, plan, folder / "pilot", steps=20, data_seed=1, held_out_seeds=200)
    gain = result.held_out[result.cell]["reward"]
    return {
        "gain": gain.gain,
        "error": error_of(gain),
        "means": [line["critic/score/mean"] for line in result.curve],
        "errors": [line["score_error"] for line in result.curve],
    }
